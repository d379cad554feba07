//! A message counts as handled once a result has carried it.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::asks::{await_unread, letter, next_news};
use crate::client::{CLAUDE, CODEX, Client, handshake};
use crate::common::{Process, Sandbox};
use crate::has;

#[test]
fn a_message_outlasts_a_restart_until_wait_has_returned_it() {
    for signal in [Signal::TERM, Signal::KILL] {
        let sandbox = Sandbox::new();
        let mut ann = sandbox.agent("ann", &[]);
        let mut bob = sandbox.agent("bob", &[]);
        ann.call("send", letter("bob", "first")).ok();
        has(&bob.run("wait").ok(), &["first"]);
        has(&ann.call("send", letter("bob", "second")).ok(), &["Delivered"]);
        await_unread(&mut bob, 1);
        bob.process.signal(signal);
        bob.process.finish();
        assert_eq!(sandbox.agent("bob", &[]).run("wait").ok(), "Message from ann:\nsecond");
    }
}

#[test]
fn a_result_that_could_not_be_written_has_carried_nothing() {
    let sandbox = Sandbox::new();
    let mut ann = sandbox.agent("ann", &[]);
    let mut command = sandbox.unwedge(&["mcp", "--as", "bob"]);
    let mut deaf = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    for (id, method, params) in
        [(1, "initialize", handshake()), (2, "tools/call", json!({"name": "wait"}))]
    {
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        writeln!(deaf.stdin.as_ref().unwrap(), "{request}").unwrap();
    }
    sandbox.await_count("sessions", 2);
    // More than the pipe takes.
    let text = "x".repeat(300_000);
    ann.call("send", letter("bob", &text)).ok();
    crate::common::eventually("the result is on its way", || {
        (rustix::io::ioctl_fionread(deaf.stdout.as_ref().unwrap()).unwrap() > 30_000).then_some(())
    });
    deaf.signal(Signal::TERM);
    deaf.finish();
    assert!(sandbox.agent("bob", &[]).run("wait").ok().ends_with(&text));
}

#[test]
fn a_sender_reads_in_wait_that_its_message_was_not_handled() {
    let sandbox = Sandbox::new();
    let mut ann = sandbox.agent("ann", &[]);
    let slow = ["serve", "--as", "bob", "--timeout", "100ms", "--", "sleep", "60"];
    let _bob = Process::spawn(sandbox.unwedge(&slow).stderr(Stdio::null()));
    crate::common::eventually("bob serves", || {
        ann.run("sessions").ok().contains("bob").then_some(())
    });
    ann.call("send", letter("bob", "the plan")).ok();
    has(&next_news(&mut ann), &["bob has not handled your message \"the plan\"", "set-aside"]);
}

fn own_name(client: &mut Client) -> String {
    client.run("sessions").ok().split_once(" (you)").unwrap().0.trim_start_matches("- ").into()
}

#[test]
fn with_no_name_mail_reaches_the_same_client_in_the_same_folder_after_a_restart() {
    let sandbox = Sandbox::new();
    let mut ann = sandbox.agent("ann", &[]);
    let start = |client| sandbox.agent_from(client, &mut sandbox.unwedge(&["mcp"]));
    let mut first = start(CLAUDE);
    let name = own_name(&mut first);
    has(&ann.call("send", letter(&name, "the plan")).ok(), &["Delivered"]);
    first.process.stdin.take();
    first.process.finish();
    sandbox.await_count("sessions", 1);

    assert_ne!(own_name(&mut start(CODEX)), name);
    assert_eq!(start(CLAUDE).run("wait").ok(), "Message from ann:\nthe plan");
}

#[test]
fn windows_that_start_together_get_different_names() {
    let sandbox = Sandbox::new();
    let _broker = sandbox.broker(&[]);
    let start = || sandbox.agent_from(CLAUDE, &mut sandbox.unwedge(&["mcp"]));
    let mut windows = std::thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(start)).map(|thread| thread.join().unwrap())
    });
    assert_eq!(BTreeSet::from_iter(windows.iter_mut().map(own_name)).len(), 6);
}
