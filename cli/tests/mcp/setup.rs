//! What `unwedge setup` prints.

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
            sandbox.graph()["sessions"]
                .as_array()
                .unwrap()
                .iter()
                .any(|session| session["name"] == name)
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

#[test]
fn odd_settings_and_flags_give_a_config_that_works() {
    let sandbox = Sandbox::new();
    let other = sandbox.home().join("other");
    let flags = ["--as", "a\u{7f}b", "--socket", other.to_str().unwrap()];
    for flags in [&flags[..2], &flags, &["--dir", sandbox.dir().to_str().unwrap()], &["--scope=-c"]]
    {
        let mut setup = sandbox.unwedge(&["setup", "--json", "codex", "--"]);
        let printed = setup.args(flags).env("UNWEDGE_SCOPE", "-a-b").output().unwrap().stdout;
        let file = serde_json::from_slice::<Value>(&printed).unwrap()["files"][0].take();
        let config: Value = toml::from_str(file["content"].as_str().unwrap()).unwrap();
        let args = config["mcp_servers"]["unwedge"]["args"].as_array().unwrap();
        let args = Vec::from_iter(args.iter().map(|word| word.as_str().unwrap()));
        assert!(args.ends_with(flags), "{args:?}");
        for flags in [&["--dir", "--socket"][..], &["--scope"]] {
            let is_one = |word: &&&str| flags.iter().any(|flag| word.starts_with(flag));
            assert_eq!(args.iter().filter(is_one).count(), 1, "{args:?}");
        }
        assert_eq!(sandbox.mcp(&args[1..]).tools().len(), 5);
    }
}
