//! What `graph`, `list`, `sessions` and the log show of a stall.

use std::process::Stdio;

use serde_json::json;

use crate::asks::letter;
use crate::common::{Process, Sandbox, eventually};
use crate::{has, with};

#[test]
fn an_ask_that_is_unread_past_the_block_is_shown_everywhere() {
    let sandbox = Sandbox::new();
    let _broker = sandbox.broker(&[]);
    let mut ann = sandbox.agent("ann", &["--block", "100ms"]);
    let mut bob = sandbox.agent("bob", &[]);
    ann.call("ask", with(letter("bob", "the secret text"), json!({"timeout": "2h"}))).ok();
    let await_read = |read: bool| {
        eventually("the graph knows", || {
            Some(sandbox.graph()).filter(|graph| graph["open_asks"][0]["read"] == read)
        })
    };
    let graph = await_read(false);
    let ask = &graph["open_asks"][0];
    let sessions = &graph["sessions"];
    assert_eq!((&ask["from"], &ask["to"]), (&sessions[0]["id"], &sessions[1]["id"]));
    assert!(ask["remaining_ms"].as_u64() > Some(3_600_000));
    sandbox.await_count("edges", 0);
    let tree = sandbox.await_output(&["graph"], "unread");
    assert!(!tree.contains("Nobody is waiting"), "{tree}");
    sandbox.await_output(&["list"], "unread");
    has(&bob.run("sessions").ok(), &["asked by ann", "has an open ask to bob", "unread"]);
    eventually("an empty wait says so", || {
        let text = ann.run("wait").ok();
        (text.contains("Your ask to bob is still open") && text.contains("unread")).then_some(())
    });

    bob.run("wait").ok();
    await_read(true);
    eventually("it has lasted", || {
        (sandbox.graph()["open_asks"][0]["age_ms"].as_u64() > Some(3100)).then_some(())
    });
    bob.reply("the secret answer", json!({})).ok();
    let log =
        eventually("it is logged", || Some(sandbox.log()).filter(|log| log.contains(": replied")));
    assert!(log.contains("long wait: ann asked bob, ") && !log.contains("secret"), "{log}");
    sandbox.await_count("open_asks", 0);
}

#[test]
fn those_who_listen_are_shown_until_they_stop() {
    let sandbox = Sandbox::new();
    let mut ann = sandbox.agent("ann", &[]);
    let mut bob = sandbox.agent("bob", &[]);
    let look = json!({"seconds": 0});
    assert_eq!(
        bob.call("wait", look.clone()).ok(),
        "No messages within 0ms. Call `wait` again to keep listening."
    );
    let listening = ann.start("wait", json!({}));
    sandbox.await_count("listening", 1);
    assert_eq!(sandbox.graph()["listening"][0], sandbox.graph()["sessions"][0]["id"]);
    for command in ["graph", "list"] {
        sandbox.await_output(&[command], "istening");
    }
    has(&bob.run("sessions").ok(), &["listening"]);
    eventually("an empty wait says so", || {
        bob.call("wait", look.clone())
            .ok()
            .contains("Everyone else is listening too (ann)")
            .then_some(())
    });
    ann.cancel(listening);
    sandbox.await_count("listening", 0);
}

#[test]
fn a_bad_timeout_sends_nothing() {
    let sandbox = Sandbox::new();
    let mut ann = sandbox.agent("ann", &[]);
    let mut bob = sandbox.agent("bob", &[]);
    for timeout in [json!("soon"), json!(0), json!(-1), json!([1])] {
        has(
            &ann.call("ask", with(letter("bob", "?"), json!({"timeout": timeout}))).error(),
            &["timeout"],
        );
    }
    assert_eq!(bob.run("sessions").hint, None);
}

#[test]
fn an_empty_wait_names_those_who_listen_beside_a_serve_or_an_agent_at_work() {
    let sandbox = Sandbox::new();
    let mut ann = sandbox.agent("ann", &[]);
    let mut bob = sandbox.agent("bob", &[]);
    let _worker =
        Process::spawn(sandbox.unwedge(&["serve", "--as", "worker", "cat"]).stderr(Stdio::null()));
    ann.start("wait", json!({}));
    sandbox.await_count("sessions", 3);
    sandbox.await_count("listening", 1);
    let look = json!({"seconds": 0});
    has(&bob.call("wait", look.clone()).ok(), &["Everyone else is listening too (ann)"]);
    let _cy = sandbox.agent("cy", &[]);
    has(&bob.call("wait", look).ok(), &["Others are listening too (ann)"]);
}

#[test]
fn two_agents_that_keep_answering_each_other_are_told_so() {
    let sandbox = Sandbox::new();
    let mut ann = sandbox.agent("ann", &[]);
    let mut bob = sandbox.agent("bob", &[]);
    let rounds = [(); 11].map(|()| {
        ann.call("send", letter("bob", "thanks")).ok();
        let bobs = bob.run("wait").more.concat();
        bob.call("send", letter("ann", "thank you")).ok();
        [bobs, ann.run("wait").more.concat()]
    });
    assert_eq!(rounds[..9].concat().concat(), "");
    has(&rounds[10][0], &["You and ann", "back and forth 10 times"]);
    has(&rounds[10][1], &["You and bob", "back and forth 11 times"]);
}
