//! The tools in `docs/tools` do what they say.

use std::path::Path;
use std::process::Stdio;

use serde_json::json;

use crate::client::Generation;
use crate::common::{Process, Sandbox, UNWEDGE};
use crate::files::{check, column};
use crate::has;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/tools");

#[test]
fn every_example_runs() {
    let sandbox = Sandbox::new();
    let names = ["disk_usage", "query_sqlite", "review_diff", "search"];
    assert_eq!(column(&check(&sandbox, EXAMPLES)["tools"], "name"), names);
    let setup = r#"mkdir project; cd project; git init -q; echo one >'a b.txt'; git add .
        git -c user.name=test -c user.email=test@example.com commit -qm first; echo needle >>'a b.txt'
        python3 -c 'import sqlite3; sqlite3.connect("t.db").execute("create table t as select 7 n")'"#;
    assert!(sandbox.command("bash").args(["-ec", setup]).status().unwrap().success());

    let folder = Path::new(UNWEDGE).parent().unwrap().display();
    let mut command = sandbox.unwedge(&["mcp", "--tools", EXAMPLES]);
    command.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    let mut client = sandbox
        .mcp_from(Generation::Handshake, command.current_dir(sandbox.home().join("project")));
    has(&client.call("disk_usage", json!({"path": "a b.txt"})).ok(), &["\ta b.txt"]);
    assert_eq!(client.call("search", json!({"pattern": "ne+dle"})).ok(), "./a b.txt:2:needle");
    assert_eq!(client.call("search", json!({"pattern": "-absent"})).ok(), "No matches.");
    let mut query =
        |sql: &str| client.call("query_sqlite", json!({"database": "t.db", "sql": sql}));
    assert_eq!(query("select n from t").ok(), r#"{"n": 7}"#);
    has(&query("delete from t").error(), &["not authorized"]);

    let mut serve = sandbox.unwedge(&["serve", "--as", "reviewer", "--", "grep", "^+n"]);
    let _serve = Process::spawn(serve.stderr(Stdio::null()));
    sandbox.await_count("sessions", 2);
    assert_eq!(client.call("review_diff", json!({"reviewer": "reviewer"})).ok(), "+needle");
}
