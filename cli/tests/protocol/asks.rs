//! Asks and replies, and what becomes of them when a session leaves.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::client::{Client, bulk, send};
use crate::common::eventually;
use crate::pattern::{DeliveryStatus, merged};
use crate::rig::{Rig, sessions, sessions_on};
use crate::strict::MAX_FRAME;

const NO_ASK: &str = "Reply target does not match a pending ask";

/// A broker on which `a` waits for `b`, which has read the ask `q`.
fn pending() -> (Rig, [Client; 3]) {
    pending_on(Rig::new())
}

pub fn pending_on(rig: Rig) -> (Rig, [Client; 3]) {
    let (rig, [mut a, mut b, c]) = sessions_on(rig);
    a.ask("b", "q").delivered();
    check!(b.gets("q"), {"message": {"expectsReply": true}});
    (rig, [a, b, c])
}

#[track_caller]
fn deadlocks(answer: Value) {
    answer.refused("E_MUTUAL_ASK", "Mutual ask refused*");
}

#[track_caller]
fn gets_notice(asker: &mut Client) -> Value {
    let content = json!({"text": "[broker notice] NOT an answer or approval:*b*"});
    let message = json!({"replyTo": "q", "expectsReply": null, "content": content});
    asker.expect(json!({"type": "message", "from": {"id": "b"}, "message": message}))
}

#[track_caller]
fn gets_reply(asker: &mut Client, id: &str) {
    check!(asker.gets(id), {"message": {"replyTo": "q", "lateReplyTo": null}});
}

#[track_caller]
fn gets_late_reply(asker: &mut Client, id: &str) {
    check!(asker.gets(id), {"message": {"replyTo": null, "lateReplyTo": "q"}});
}

#[test]
fn a_reply_ends_the_wait_and_a_second_one_is_late() {
    let (_rig, [mut a, mut b, _]) = pending();
    deadlocks(b.ask("a", "back"));
    b.reply("a", "first", "q").delivered();
    b.reply("a", "second", "q").delivered();
    b.ask("a", "back").delivered();
    gets_reply(&mut a, "first");
    gets_late_reply(&mut a, "second");
}

#[test]
fn a_cycle_of_any_length_is_refused() {
    let (_rig, mut ring) = sessions::<8>();
    for (client, next) in ring.iter_mut().zip("bcdefgha".chars()) {
        deadlocks(client.ask("a", "closes"));
        if next != 'a' {
            client.ask(&next.to_string(), "q").delivered();
        }
    }
    ring[0].quiet();
    ring[7].send("a", "a plain message is no wait").delivered();
}

#[test]
fn only_the_target_may_reply_and_only_to_the_asker() {
    let (_rig, [mut a, mut b, mut c]) = pending();
    a.send("b", "plain").delivered();
    c.reply("a", "r", "q").refused("E_REPLY_TARGET", NO_ASK);
    a.reply("b", "r", "q").refused("E_REPLY_TARGET", NO_ASK);
    for (to, ask) in [("c", "q"), ("a", "unknown"), ("a", "plain")] {
        b.reply(to, "r", ask).refused("E_REPLY_TARGET", NO_ASK);
    }
    b.reply("a", "r", "q").delivered();
    gets_reply(&mut a, "r");
}

#[test]
fn a_reply_that_fails_leaves_its_ask_pending() {
    let (_rig, [mut a, mut b, _]) = pending();
    let too_large = merged(bulk(MAX_FRAME - 120), json!({"replyTo": "q"}));
    b.send_with("a", "r", too_large).refused("E_TOO_LARGE", "*");
    b.send_with("a", "r", json!({"replyTo": "q", "supersedes": "x"}))
        .refused("E_SUPERSEDE_TARGET", "*");
    deadlocks(b.ask("a", "back"));
    b.reply("a", "r", "q").delivered();
    gets_reply(&mut a, "r");
}

#[test]
fn a_reply_that_asks_turns_the_edge_round_or_does_nothing() {
    let (_rig, [mut a, mut b, _]) = pending();
    let both = json!({"replyTo": "q", "expectsReply": true});
    a.ask("b", "q2").delivered();
    deadlocks(b.send_with("a", "r", both.clone()));
    b.reply("a", "r2", "q2").delivered();
    deadlocks(b.ask("a", "back"));
    b.send_with("a", "r", both).delivered();
    a.gets("r2");
    gets_reply(&mut a, "r");
    deadlocks(a.ask("b", "q3"));
    a.reply("b", "done", "r").delivered();
}

#[test]
fn asks_of_two_sessions_may_share_an_id() {
    let (_rig, [mut a, mut b, mut c]) = pending();
    c.ask("b", "q").delivered();
    b.reply("c", "for c", "q").delivered();
    gets_reply(&mut c, "for c");
    deadlocks(b.ask("a", "back"));
    b.reply("a", "for a", "q").delivered();
    gets_reply(&mut a, "for a");
}

#[test]
fn cancel_ask_ends_only_the_senders_own_ask_and_has_no_answer() {
    let (_rig, [mut a, mut b, mut c]) = pending();
    let cancel = json!({"type": "cancel_ask", "messageId": "q"});
    b.tell(&cancel);
    c.tell(&cancel);
    deadlocks(b.ask("a", "back"));
    a.tell(&cancel);
    [&mut a, &mut b, &mut c].into_iter().for_each(Client::quiet);
    b.reply("a", "r", "q").delivered();
    gets_late_reply(&mut a, "r");
    b.ask("a", "back").delivered();
}

#[test]
fn cancelling_or_superseding_an_ask_ends_its_edge() {
    let cancel = json!({"type": "cancel_message", "messageId": "q"});
    for frame in [cancel, send("b", "new", json!({"supersedes": "q"}))] {
        let (_rig, [mut a, mut b, _]) = pending();
        check!(a.submit(frame), {"type": "delivered"});
        b.ask("a", "back").delivered();
        b.reply("a", "r", "q").delivered();
        a.gets("back");
        gets_late_reply(&mut a, "r");
    }
}

#[test]
fn a_timeout_ends_the_edge_in_silence_and_makes_the_reply_late() {
    let start = Instant::now();
    let (_rig, [mut a, mut b, _]) = pending_on(Rig::with(&["--ask-timeout", "1s"]));
    eventually("the edge ends", || (b.ask("a", "back")["type"] == "delivered").then_some(()));
    assert!(start.elapsed() >= Duration::from_secs(1));
    b.reply("a", "r", "q").delivered();
    a.gets("back");
    gets_late_reply(&mut a, "r");
}

#[test]
fn an_ask_to_one_who_left_is_not_queued() {
    let (rig, [mut a, mut b]) = sessions();
    b.leave();
    let reason = "*not currently connected*blocking asks are not queued*";
    a.ask("b", "q").refused("E_TARGET_DISCONNECTED", reason);
    rig.join("b").quiet();
}

#[test]
fn the_asker_wakes_when_its_target_unregisters_and_still_gets_the_answer() {
    let (rig, [mut a, mut b, _]) = pending();
    let session = a.list()[1].take();
    b.leave();
    // Had the broker waited, the answer to this would come first.
    a.put(json!({"type": "list", "requestId": "after"}));
    let notice = gets_notice(&mut a);
    assert_eq!(notice["from"], session);
    assert_ne!(notice["message"]["id"], "q");
    a.take(&["sessions"]);
    let mut b = rig.join("b");
    b.ask("a", "back").delivered();
    a.gets("back");
    b.reply("a", "first", "q").delivered();
    b.reply("a", "second", "q").delivered();
    gets_reply(&mut a, "first");
    gets_late_reply(&mut a, "second");
}

#[test]
fn only_the_asks_to_the_one_who_left_end() {
    let (_rig, [mut a, mut b, mut c]) = pending();
    a.ask("c", "other").delivered();
    a.ask("b", "again").delivered();
    b.leave();
    let first = gets_notice(&mut a);
    let second = a.expect(json!({"message": {"replyTo": "again"}}));
    assert_ne!(first["message"]["id"], second["message"]["id"]);
    deadlocks(c.ask("a", "back"));
    a.quiet();
}

#[test]
fn a_dropped_target_is_given_three_seconds() {
    let (_rig, [mut a, b, _]) = pending();
    let start = Instant::now();
    b.vanish();
    gets_notice(&mut a);
    assert!(start.elapsed() >= Duration::from_millis(2990), "{:?}", start.elapsed());
}

#[test]
fn the_wait_goes_on_if_the_target_returns_in_time() {
    let (rig, [mut a, b, mut c]) = pending();
    // The notice about `clock` shows that more than the three seconds have passed for `b`.
    let clock = rig.join("clock");
    c.ask("clock", "tick").delivered();
    b.vanish();
    let mut b = rig.join("b");
    clock.vanish();
    c.expect(json!({"message": {"replyTo": "tick"}}));
    deadlocks(b.ask("a", "back"));
    b.reply("a", "r", "q").delivered();
    gets_reply(&mut a, "r");
}

#[test]
fn an_askers_edge_ends_as_it_leaves_and_the_reply_is_queued() {
    for leave in [Client::vanish, |mut client: Client| client.leave()] {
        let (rig, [a, mut b, _]) = pending();
        leave(a);
        b.reply("a", "first", "q").queued();
        b.reply("a", "second", "q").queued();
        b.reply("a", "stray", "unknown").refused("E_REPLY_TARGET", NO_ASK);
        let mut a = rig.join("a");
        gets_reply(&mut a, "first");
        gets_late_reply(&mut a, "second");

        a.ask("b", "q2").delivered();
        leave(a);
        let _a = rig.join("a");
        b.ask("a", "back").delivered();
    }
}

#[test]
fn a_reply_goes_to_the_askers_namesake() {
    let (rig, [mut a, mut b, _]) = pending();
    a.leave();
    let mut heir = rig.named("heir", "a");
    b.reply("a", "r", "q").delivered();
    gets_reply(&mut heir, "r");
}

#[test]
fn a_replaced_connections_waits_end_but_its_replies_arrive() {
    let (rig, [_old, mut b, _]) = pending();
    let mut a = rig.join("a");
    b.ask("a", "back").delivered();
    b.reply("a", "r", "q").delivered();
    a.gets("back");
    gets_reply(&mut a, "r");
}

#[test]
fn an_asker_is_told_when_its_target_is_replaced_and_still_gets_the_answer() {
    let (rig, [mut a, _old, _]) = pending();
    let mut b = rig.join("b");
    gets_notice(&mut a);
    b.reply("a", "r", "q").delivered();
    gets_reply(&mut a, "r");
}

#[test]
fn an_asker_is_told_when_its_target_returns_as_another_process() {
    let (rig, [mut a, b, _]) = pending();
    b.vanish();
    let _b = rig.join_with("b", json!({"session": {"pid": 77}}));
    gets_notice(&mut a);
}

#[test]
fn our_asker_fails_at_once_when_its_target_returns_from_a_cut_that_the_broker_did_not_see() {
    let rig = Rig::new();
    let [mut a, _old] = ["a", "b"].map(|id| rig.ours(id, json!({})));
    a.ask("b", "q").delivered();
    let _b = rig.ours("b", json!({}));
    a.expect(json!({"type": "ask_ended", "messageId": "q", "reason": "target_left"}));
}

#[test]
fn a_shutdown_sends_no_notice() {
    let (mut rig, [mut a, mut b, _c]) = pending();
    b.ask("c", "q").delivered();
    rig.stop(Signal::TERM);
    check!(a.closed(), []);
    check!(b.closed(), []);
}
