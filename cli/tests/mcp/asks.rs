//! Asks between servers, commands and handlers.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::client::{Client, Generation};
use crate::common::{Process, Sandbox, UNWEDGE, eventually};
use crate::{has, shell};

pub fn letter(to: &str, message: &str) -> Value {
    json!({"to": to, "message": message})
}

/// Waits until results mention this many unread messages.
#[track_caller]
pub fn await_unread(client: &mut Client, count: usize) {
    eventually("the hint comes", || {
        client.run("sessions").hint.filter(|hint| hint.contains(&format!(" {count} unread")))
    });
}

/// Waits for as many short `wait`s as it takes.
#[track_caller]
pub fn next_news(client: &mut Client) -> String {
    eventually("news comes", || {
        Some(client.run("wait").ok()).filter(|text| !text.starts_with("No messages"))
    })
}

#[test]
fn of_two_crossing_asks_one_is_refused_and_told_what_to_do() {
    let sandbox = Sandbox::new();
    let mut ann = sandbox.agent("ann", &[]);
    let mut bob = sandbox.mcp_speaking(Generation::Inline, &["--as", "bob"]);
    has(&bob.run("sessions").ok(), &["bob (you)", "ann"]);
    let asked = ann.start("ask", letter("Bob", "ready?"));
    sandbox.await_count("edges", 1);
    has(&bob.run("sessions").ok(), &["waiting for bob"]);
    let refusal = bob.call("ask", letter("ann", "and you?")).error();
    assert!(refusal.starts_with("Mutual ask refused"), "{refusal}");
    has(&refusal, &["bob → ann → bob", "`wait`", "`reply`"]);
    has(&bob.run("wait").ok(), &["Ask from ann", "ready?"]);
    has(&bob.call("wait", json!({"seconds": 0})).ok(), &["Still waiting", "ready?"]);
    bob.reply("yes", json!({})).ok();
    assert_eq!(ann.finish(asked).ok(), "yes");
    has(&bob.reply("again", json!({})).error(), &["no ask"]);
    has(&ann.call("ask", letter("bbo", "?")).error(), &["did you mean \"bob\"", "`sessions`"]);
}

#[test]
fn a_slow_ask_releases_its_edge_and_ends_through_wait() {
    let sandbox = Sandbox::new();
    let mut ann = sandbox.agent("ann", &["--block", "200ms"]);
    let mut bob = sandbox.agent("bob", &[]);
    has(&ann.call("ask", letter("bob", "slow one")).ok(), &["through `wait`"]);
    has(&bob.run("wait").ok(), &["slow one"]);
    sandbox.await_count("edges", 0);

    let back = bob.start("ask", letter("ann", "which one?"));
    has(&next_news(&mut ann), &["which one?"]);
    ann.reply("no idea", json!({"failed": true})).ok();
    has(&bob.finish(back).error(), &["ann failed: no idea"]);

    bob.reply("at last", json!({})).ok();
    has(&next_news(&mut ann), &["Answer from bob", "slow one", "at last"]);
    ann.call("ask", letter("bob", "second")).ok();
    has(&bob.run("wait").ok(), &["second"]);
    drop(bob);
    has(&next_news(&mut ann), &["second", "bob left"]);
}

#[test]
fn a_released_ask_reports_its_timeout_and_then_its_late_answer() {
    let sandbox = Sandbox::new();
    let mut ann = sandbox.agent("ann", &["--block", "100ms", "--ask-timeout", "3s"]);
    let mut bob = sandbox.agent("bob", &[]);
    ann.call("ask", letter("bob", "anyone?")).ok();
    has(&next_news(&mut ann), &["anyone?", "timed out"]);
    has(&bob.run("wait").ok(), &["anyone?"]);
    bob.reply("sorry", json!({})).ok();
    has(&next_news(&mut ann), &["Late answer from bob", "anyone?", "sorry"]);
}

#[test]
fn a_cancelled_ask_leaves_no_edge_and_does_not_take_the_next_reply() {
    let sandbox = Sandbox::new();
    let mut ann = sandbox.agent("ann", &[]);
    let mut bob = sandbox.agent("bob", &[]);
    let first = ann.start("ask", letter("bob", "first"));
    bob.run("wait").ok();
    ann.cancel(first);
    sandbox.await_count("edges", 0);
    let second = ann.start("ask", letter("bob", "second"));
    has(&bob.run("wait").ok(), &["second"]);
    bob.reply("two", json!({})).ok();
    assert_eq!(ann.finish(second).ok(), "two");
    has(&bob.reply("one", json!({})).ok(), &["late"]);
    has(&ann.run("wait").ok(), &["Late answer", "first", "one"]);
}

#[test]
fn a_reply_never_guesses_between_open_asks() {
    let sandbox = Sandbox::new();
    let [mut ann, mut bob, mut cy] = ["ann", "bob", "cy"].map(|name| sandbox.agent(name, &[]));
    let first = ann.start("ask", letter("cy", "a1"));
    let read = cy.run("wait").ok();
    let id = read.split("ask_id ").nth(1).unwrap().split(';').next().unwrap();
    let second = ann.start("ask", letter("cy", "a2"));
    let third = bob.start("ask", letter("cy", "b1"));
    await_unread(&mut cy, 2);
    has(&cy.run("wait").ok(), &["a2", "b1"]);
    has(&cy.reply("?", json!({})).error(), &["ask_id", "a1", "a2", "b1"]);
    has(&cy.reply("?", json!({"ask_id": "zzz"})).error(), &["No such ask"]);
    cy.reply("to bob", json!({"to": "BOB"})).ok();
    cy.reply("to a1", json!({"ask_id": id})).ok();
    cy.reply("to a2", json!({"ask_id": null})).ok();
    let answers = [ann.finish(first), ann.finish(second), bob.finish(third)];
    assert_eq!(answers.map(|answer| answer.ok()), ["to a1", "to a2", "to bob"]);
}

#[test]
fn no_message_is_lost_to_a_wait_that_was_given_up() {
    let sandbox = Sandbox::new();
    let mut ann = sandbox.agent("ann", &[]);
    let mut bob = sandbox.agent("bob", &[]);
    let old = bob.start("wait", json!({}));
    let new = bob.start("wait", json!({}));
    has(&bob.finish(old).ok(), &["took over"]);
    ann.call("send", letter("bob", "one")).ok();
    has(&bob.finish(new).ok(), &["Message from ann", "one"]);

    // Wherever the cancel falls, the client drops that result.
    for round in 0..20 {
        let dropped = bob.start("wait", json!({}));
        let text = format!("round {round}");
        let sent = ann.start("send", letter("bob", &text));
        if round % 2 == 0 {
            bob.finish(dropped).ok();
        }
        bob.cancel(dropped);
        ann.finish(sent).ok();
        assert_eq!(bob.run("wait").ok(), format!("Message from ann:\n{text}"));
    }
    has(&bob.call("wait", json!({"seconds": 0.05})).ok(), &["No messages"]);
}

#[test]
fn unread_mail_is_mentioned_beside_a_tools_output_and_outlives_the_server() {
    let sandbox = Sandbox::with_tools(&[shell("data", "echo '{}'")]);
    let mut ann = sandbox.agent("ann", &[]);
    drop(sandbox.agent("bob", &[]));
    sandbox.await_count("sessions", 1);
    has(&ann.call("send", letter("bob", "for later")).ok(), &["queued"]);

    let mut bob = sandbox.agent("bob", &["--tools", "tools"]);
    await_unread(&mut bob, 1);
    let outcome = bob.run("data");
    has(outcome.hint.as_deref().unwrap(), &["1 unread", "`wait`"]);
    assert_eq!(outcome.ok(), "{}");
    drop(bob);
    sandbox.await_count("sessions", 1);

    let outcome = sandbox.agent("bob", &[]).run("wait");
    assert_eq!(outcome.hint, None);
    has(&outcome.ok(), &["for later"]);
}

#[test]
fn a_cycle_through_a_handler_is_refused() {
    let sandbox =
        Sandbox::with_tools(&[shell("consult", &format!("'{UNWEDGE}' ask bob 'from a tool'"))]);
    let mut ann = sandbox.agent("ann", &["--tools", "tools"]);
    let mut bob = sandbox.agent("bob", &[]);
    let running = ann.start("consult", json!({}));
    has(&bob.run("wait").ok(), &["from a tool"]);
    has(&bob.call("ask", letter("ann", "?")).error(), &["Mutual ask refused"]);
    bob.reply("done", json!({})).ok();
    assert_eq!(ann.finish(running).ok(), "done");

    bob.start("ask", letter("ann", "?"));
    ann.run("wait").ok();
    has(&ann.run("consult").error(), &["code 3", "Mutual ask refused"]);
}

#[test]
fn it_asks_a_serve_process() {
    let sandbox = Sandbox::new();
    let mut ann = sandbox.agent("ann", &[]);
    let mut serve = sandbox.unwedge(&["serve", "--as", "shout", "--", "tr", "a-z", "A-Z"]);
    let _serve = Process::spawn(serve.stderr(Stdio::null()));
    sandbox.await_count("sessions", 2);
    assert_eq!(ann.call("ask", letter("shout", "hello")).ok(), "HELLO");
}

#[test]
fn tools_work_without_a_broker_and_asks_start_when_one_comes() {
    let sandbox = Sandbox::with_tools(&[shell("id", "echo $UNWEDGE_SESSION")]);
    let socket = sandbox.socket();
    let mut ann = sandbox.mcp(&["--tools", "tools", "--socket", socket.to_str().unwrap()]);
    let id = ann.run("id").ok();
    has(&ann.call("send", letter("bob", "?")).error(), &["broker cannot be reached"]);
    has(&ann.run("wait").error(), &["broker cannot be reached"]);

    let mut broker = sandbox.broker(&[]);
    sandbox.await_count("sessions", 1);
    assert_eq!(sandbox.graph()["sessions"][0]["id"], id);
    broker.signal(Signal::KILL);
    broker.finish();
    has(&ann.run("sessions").error(), &["broker was lost"]);
    assert_eq!(ann.run("id").ok(), id);

    let _broker = sandbox.broker(&[]);
    sandbox.await_count("sessions", 1);
    assert!(sandbox.unwedge(&["send", &id, "back"]).status().unwrap().success());
    has(&ann.run("wait").ok(), &["back"]);
}
