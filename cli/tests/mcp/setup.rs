//! `unwedge setup`. `.ci/clients` tries two of its configs with the real clients.

use serde_json::Value;

use crate::common::{Sandbox, UNWEDGE};
use crate::has;

fn config(sandbox: &Sandbox, args: &[&str]) -> Value {
    let printed = sandbox.unwedge(&["setup", "--json"]).args(args).output().unwrap().stdout;
    let file = serde_json::from_slice::<Value>(&printed).unwrap()["files"][0].take();
    match (file["path"].as_str().unwrap(), file["content"].as_str().unwrap()) {
        (path, content) if path.ends_with(".toml") => toml::from_str(content).unwrap(),
        (_, content) => serde_json::from_str(content).unwrap(),
    }
}

#[test]
fn each_config_starts_a_server_on_the_same_broker_with_no_variables() {
    let sandbox = Sandbox::new();
    let _broker = sandbox.broker(&[]);
    let places = [
        ("claude", "mcpServers"),
        ("codex", "mcp_servers"),
        ("gemini", "mcpServers"),
        ("opencode", "mcp"),
    ];
    for (client, table) in places {
        let name = format!("{client} \"é\" \\");
        let entry = config(&sandbox, &[client, "--", "--as", &name])[table]["unwedge"].take();
        let words = entry["command"].as_array().cloned().unwrap_or_else(|| {
            [vec![entry["command"].clone()], entry["args"].as_array().unwrap().clone()].concat()
        });
        let mut words = words.iter().map(|word| word.as_str().unwrap());
        let mut command = sandbox.command(words.next().unwrap());
        let _server = sandbox.agent_from("test", command.args(words).env_remove("UNWEDGE_DIR"));
        assert!(
            sandbox.graph()["sessions"].as_array().unwrap().iter().any(|it| it["name"] == name)
        );
    }
    assert_eq!(
        config(&sandbox, &["pi"])["brokerCommand"],
        std::fs::canonicalize(UNWEDGE).unwrap().to_str().unwrap()
    );
}

#[test]
fn it_says_where_each_part_goes_changes_nothing_and_refuses_bad_flags() {
    let sandbox = Sandbox::new();
    let text = sandbox.await_output(&["setup", "claude"], "~/.claude.json");
    has(&text, &["~/.claude/settings.json", "\"mcp__unwedge__wait\"", "alwaysLoad"]);
    assert_eq!(std::fs::read_dir(sandbox.home()).unwrap().count(), 0);
    let flags = ["claude", "--", "--tools", "./t", "--tools=u", "--tools", "~/v", "--scope", "w"];
    let home = sandbox.home().canonicalize().unwrap();
    let words = config(&sandbox, &flags).to_string().replace(home.to_str().unwrap(), "HOME");
    has(&words, &[r#""--tools","HOME/t","--tools=HOME/u","--tools","~/v","--scope","w""#]);
    let refused = sandbox.unwedge(&["setup", "codex", "--", "--blok", "9m"]).output().unwrap();
    assert_eq!((refused.status.code(), &*refused.stdout), (Some(2), &[][..]));
}
