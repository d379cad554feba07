//! The tool files of each release are served whole.
//!
//! Never change `golden/tools-v*`: users have such files. Version 1 has the examples of 0.1.0
//! (6cc35c7), a tool as it saved them, and an exported table. Version 2 was written by
//! `register_tool` of 0.1.1 (045e0e6), and has each field that this added.

use std::fs;

use serde_json::json;

use crate::client::Client;
use crate::common::Sandbox;
use crate::files::{check, column};
use crate::has;

/// A server on a copy of this folder, which must hold these tools and give no warning.
#[track_caller]
fn serve(sandbox: &Sandbox, folder: &str, names: &[&str]) -> Client {
    let source = format!("{}/tests/mcp/golden/{folder}", env!("CARGO_MANIFEST_DIR"));
    assert!(sandbox.command("cp").args(["-R", &source, "tools"]).status().unwrap().success());
    let report = check(sandbox, "tools");
    assert_eq!(report["broken"], json!([]));
    for tool in report["tools"].as_array().unwrap() {
        assert!(tool["warnings"].is_null(), "{tool}");
    }
    assert_eq!(column(&report["tools"], "name"), names);
    let mut client = sandbox.mcp(&["--tools", "tools"]);
    assert_eq!(client.names(), names);
    client
}

#[test]
fn tools_of_version_1_are_served_whole() {
    let sandbox = Sandbox::new();
    let names = [
        "disk_usage",
        "exported",
        "exported_too",
        "query_sqlite",
        "review_diff",
        "saved",
        "search",
    ];
    let mut client = serve(&sandbox, "tools-v1", &names);

    // No field has lost its meaning: the only unused ones are the table's own columns.
    let table = sandbox.await_output(&["tools", "check", "tools"], "7 ok");
    assert_eq!(table.matches("unused fields").count(), 2, "{table}");
    assert_eq!(table.matches("unused fields: created_at, registered_by)").count(), 2, "{table}");

    fs::write(sandbox.home().join("note"), "needle\n").unwrap();
    // An empty file is an empty database.
    fs::write(sandbox.home().join("db"), "").unwrap();
    has(&client.call("disk_usage", json!({"path": "note"})).ok(), &["\tnote"]);
    assert_eq!(client.call("exported", json!({"n": 7})).ok(), r#"{"n":7}"#);
    has(&client.call("exported", json!({"n": "seven"})).error(), &["number"]);
    assert_eq!(client.run("exported_too").ok(), "second");
    let query = json!({"database": "db", "sql": "select 7 n"});
    assert_eq!(client.call("query_sqlite", query).ok(), r#"{"n": 7}"#);
    has(&client.run("review_diff").error(), &["reviewer", "required"]);
    assert_eq!(client.call("saved", json!({"text": "é"})).ok(), r#"{"text":"é"}"#);
    assert_eq!(client.call("search", json!({"pattern": "ne+d", "path": "note"})).ok(), "1:needle");
}

#[test]
fn tools_of_version_2_are_served_whole() {
    let sandbox = Sandbox::new();
    let names = ["hoard", "leave_behind", "no_stdin", "on_terminal"];
    let mut client = serve(&sandbox, "tools-v2", &names);
    has(&client.run("hoard").error(), &["memory limit"]);
    assert_eq!(client.run("leave_behind").ok(), "started");
    fs::write(sandbox.home().join("go"), "").unwrap();
    assert_eq!(sandbox.line_in("left"), "alive");
    assert_eq!(client.call("no_stdin", json!({"text": "unseen"})).ok().trim(), "0");
    assert_eq!(client.run("on_terminal").ok(), "terminal");
}
