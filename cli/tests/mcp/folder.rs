//! A folder that changes while it is served, by the operator's hand or the model's.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::client::{Client, GENERATIONS, Generation};
use crate::common::{Sandbox, eventually};
use crate::files::column;
use crate::{has, shell, with};

const REGISTER: &[&str] = &["--tools", "tools", "--allow-register"];
const CHANGED: &str = "notifications/tools/list_changed";

#[test]
fn changes_are_announced_and_take_effect() {
    for generation in GENERATIONS {
        let sandbox = Sandbox::new();
        let mut client = sandbox.mcp_speaking(generation, &["--tools", "tools"]);
        if generation == Generation::Inline {
            client.begin(
                "subscriptions/listen",
                json!({"notifications": {"toolsListChanged": true}}),
            );
            client.notice("notifications/subscriptions/acknowledged");
        }
        assert_eq!(client.names(), [""; 0]);
        let path = sandbox
            .put("x.json", json!([shell("zed", "echo 1"), shell("abe", "true")]).to_string());
        client.notice(CHANGED);
        let listed = Value::from(client.tools());
        assert_eq!(
            column(&listed, "name"),
            ["abe", "ask", "reply", "send", "sessions", "wait", "zed"]
        );

        // In place and at the same size, and then as an editor that renames.
        fs::write(&path, fs::read_to_string(&path).unwrap().replace("echo 1", "echo 2")).unwrap();
        assert_eq!(client.run("zed").ok(), "2");
        fs::rename(&path, path.with_extension("json~")).unwrap();
        sandbox.put("x.json", shell("zed", "echo 3").to_string());
        client.notice(CHANGED);
        assert_eq!(client.run("zed").ok(), "3");

        client.seen.clear();
        fs::remove_dir_all(sandbox.home().join("tools")).unwrap();
        client.notice(CHANGED);
        assert_eq!(client.names(), [""; 0]);
    }
}

#[test]
fn a_broken_tool_is_warned_of_once_and_served_when_mended() {
    let script = json!({"handler_type": "script", "handler_path": "late.sh"});
    let sandbox = Sandbox::with_tools(&[with(shell("late", ""), script), shell("sound", "true")]);
    let mut client = sandbox.mcp(&["--tools", "tools"]);
    assert_eq!(client.names(), ["sound"]);
    has(&client.run("late").error(), &["broken", "late.sh is missing"]);
    sandbox.put("late.sh", "echo here");
    client.notice(CHANGED);
    assert_eq!(client.run("late").ok(), "here");
    let warnings =
        eventually("it warns", || Some(client.stderr()).filter(|text| text.ends_with('\n')));
    has(&warnings, &["\"late\"", "all.json", "late.sh is missing"]);
    assert_eq!(warnings.lines().count(), 1, "{warnings}");
}

#[test]
fn registering_needs_the_flag_and_a_folder() {
    let sandbox = Sandbox::with_tools(&[]);
    let mut client = sandbox.mcp(&["--tools", "tools"]);
    assert_eq!(client.names(), [""; 0]);
    let call = json!({"name": "register_tool", "arguments": shell("x", "true")});
    assert_eq!(client.request("tools/call", call)["error"]["code"], -32602);
    for flags in [&["--allow-register"][..], &["--allow-register", "--tools", "tools/all.json"]] {
        let output = sandbox.unwedge(&["mcp"]).args(flags).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        has(&String::from_utf8_lossy(&output.stderr), &["--tools"]);
    }
}

#[test]
fn a_registered_tool_lasts_until_it_is_unregistered() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.mcp(REGISTER);
    has(&client.call("register_tool", shell("greet", "echo old")).ok(), &["Registered greet"]);
    client.notice(CHANGED);
    has(&client.call("register_tool", shell("greet", "cat")).ok(), &["Replaced greet"]);
    has(&client.call("register_tool", shell("../out", "true")).error(), &["name must match"]);
    has(&client.call("register_tool", shell("wait", "true")).error(), &["reserved"]);
    assert_eq!(fs::read_dir(sandbox.home().join("tools")).unwrap().count(), 1);

    let mut client = sandbox.mcp_speaking(Generation::Inline, REGISTER);
    assert_eq!(client.run("greet").ok(), "{}");
    let indirect = json!({"name": "greet", "arguments": {"a": 1}});
    assert_eq!(client.call("run_tool", indirect.clone()).ok(), r#"{"a":1}"#);
    client.call("unregister_tool", json!({"name": "greet"})).ok();
    has(&client.call("run_tool", indirect).error(), &["Unknown tool"]);
    has(&client.call("unregister_tool", json!({"name": "greet"})).error(), &["no such tool"]);
    assert_eq!(fs::read_dir(sandbox.home().join("tools")).unwrap().count(), 0);
}

#[test]
fn edits_spare_other_tools_and_broken_files() {
    let sandbox = Sandbox::with_tools(&["a", "b", "c"].map(|name| shell(name, "echo old")));
    let mixed = json!([shell("neighbour", "true"), shell("empty", "")]).to_string();
    let kept = [("mixed.json", &*mixed), ("torn.json", "{")];
    let paths = kept.map(|(name, text)| sandbox.put(name, text));
    let mut client = sandbox.mcp(REGISTER);
    for name in ["empty", "neighbour", "torn"] {
        has(&client.call("register_tool", shell(name, "true")).error(), &["operator"]);
        client.call("unregister_tool", json!({"name": name})).error();
    }
    assert_eq!(paths.map(|path| fs::read_to_string(path).unwrap()), kept.map(|(_, text)| text));

    client.call("unregister_tool", json!({"name": "a"})).ok();
    client.call("register_tool", shell("c", "echo new")).ok();
    has(&client.call("register_tool", shell("all", "true")).ok(), &["all-2.json"]);
    assert_eq!(["b", "c"].map(|name| client.run(name).ok()), ["old", "new"]);
    let listed: Value = serde_json::from_str(&client.run("list_dynamic_tools").ok()).unwrap();
    assert_eq!(column(&listed["tools"], "name"), ["all", "b", "c", "neighbour"]);
    has(
        &column(&listed["broken"], "reason").join("|"),
        &["handler_code is missing", "invalid JSON"],
    );
}

#[test]
fn two_servers_that_edit_one_file_lose_no_change() {
    let names: Vec<_> = (0..8).map(|number| format!("t{number}")).collect();
    let tools: Vec<_> = names.iter().map(|name| shell(name, "true")).collect();
    let sandbox = Sandbox::with_tools(&tools);
    let mut clients = [(); 2].map(|()| sandbox.mcp(REGISTER));
    let remove =
        |at: usize| (at, clients[at % 2].start("unregister_tool", json!({"name": names[at]})));
    for (at, id) in (1..8).map(remove).collect::<Vec<_>>() {
        clients[at % 2].finish(id).ok();
    }
    assert_eq!(column(&crate::files::check(&sandbox, "tools")["tools"], "name"), ["t0"]);
}

/// Clients' saved prompts and permissions depend on these, so they may only be added to.
#[test]
fn the_built_in_tools_keep_their_names_and_arguments() {
    let tools = Sandbox::with_tools(&[]).mcp(REGISTER).tools();
    let entry =
        |tool: &Value| (tool["name"].as_str().unwrap().to_owned(), tool["inputSchema"].clone());
    let listed: Value = tools.iter().map(entry).collect();
    let golden: Value = serde_json::from_str(include_str!("golden/builtins.json")).unwrap();
    assert_eq!(listed, golden, "now:\n{listed:#}");
}

#[test]
fn a_saved_tool_keeps_its_format() {
    let sandbox = Sandbox::new();
    let golden = include_str!("golden/saved.json");
    let fields: Value = serde_json::from_str(golden).unwrap();
    let backwards: Value = fields.as_object().unwrap().clone().into_iter().rev().collect();
    let mut client = sandbox.mcp(REGISTER);
    sandbox.put("keep", "");
    client.call("register_tool", with(backwards, json!({"handler_path": null, "extra": 1}))).ok();
    assert_eq!(fs::read_to_string(sandbox.home().join("tools/saved.json")).unwrap(), golden);
    assert_eq!(client.call("saved", json!({"text": "é"})).ok(), r#"{"text":"é"}"#);
}

#[test]
fn in_a_large_folder_that_has_been_still_each_change_takes_effect() {
    let sandbox = Sandbox::new();
    let tool = |name: &str, code: &str| shell(name, code).to_string();
    let paths = Vec::from_iter((0..150).map(|number| {
        sandbox.put(&format!("{number}.json"), tool(&format!("t{number}"), "echo old"))
    }));
    let changes: [fn(&mut Client, &Path); 3] = [
        |client, path| {
            fs::write(path, shell("t0", "echo new").to_string()).unwrap();
            assert_eq!(client.run("t0").ok(), "new");
        },
        |client, path| {
            fs::write(path, shell("renamed", "echo new").to_string()).unwrap();
            assert_eq!(client.run("renamed").ok(), "new");
        },
        |client, path| {
            fs::write(path, "broken").unwrap();
            client.notice(CHANGED);
        },
    ];
    let mut newest = &paths[149];
    for (change, path) in changes.into_iter().zip(&paths) {
        // Until then, a server does not trust the file's time, and reads it again and again.
        eventually("the files are old", || {
            (fs::metadata(newest).unwrap().modified().unwrap().elapsed().ok()?.as_secs() > 3)
                .then_some(())
        });
        let mut client = sandbox.mcp(&["--tools", "tools"]);
        assert_eq!(client.run("t149").ok(), "old");
        change(&mut client, path);
        newest = path;
    }
}
