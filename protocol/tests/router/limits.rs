//! The limits that are too large to reach through real sockets in a test.
//!
//! Those that take minutes without optimisation run under `cargo test --release`.

use std::time::Duration;

use serde_json::{Value, json};
use unwedge_protocol::broker::Config;
use unwedge_protocol::frame::Dialect;
use unwedge_protocol::limits;
use unwedge_verification::broker::{Client, World, framed, register, send};

use crate::{MILLISECOND, Script, alone, ask, gist, pair};

/// Registers one of our clients, which nobody hears about, and returns the broker's answer.
fn enter(world: &mut World, id: usize, change: impl FnOnce(&mut Value)) -> (Client, Value) {
    let client = world.connect(Dialect::Unwedge);
    let mut frame = register(&id.to_string(), Dialect::Unwedge);
    change(&mut frame);
    (client, world.answer(client, &frame))
}

/// Says frames until one is refused, and returns how many were not, and the refusal.
fn until_refused(world: &mut World, next: impl Fn(usize) -> (Client, Value)) -> (usize, String) {
    let answers = (0..).map(next).map(|(client, frame)| world.answer(client, &frame));
    let (count, refusal) =
        answers.enumerate().find(|(_, answer)| answer["reason"].is_string()).unwrap();
    (count, format!("{}: {}", gist(&refusal), refusal["reason"].as_str().unwrap()))
}

fn full(whose: &str, limit: &str) -> String {
    format!("E_MAILBOX_FULL: Mailbox is full: the limit for {whose} is {limit}")
}

#[test]
fn past_the_session_limit_only_a_replacement_gets_in() {
    let mut world = World::new(Config::default());
    let mut join = |id: usize| {
        enter(&mut world, id, |frame| frame["scopeId"] = (id / 1000).to_string().into())
    };
    for id in 0..limits::SESSIONS {
        assert_eq!(join(id).1["type"], "registered");
    }
    assert_eq!(join(0).1["type"], "registered");
    let (late, refusal) = join(limits::SESSIONS);
    assert_eq!(refusal["error"], "Too many sessions: the limit is 16384");
    assert!(!world.is_open(late));
}

#[test]
fn a_full_mailbox_refuses_new_mail_and_evicts_none() {
    let (mut world, a) = alone();
    let c = world.join("c");
    world.close(c);
    let (count, refusal) = until_refused(&mut world, |n| (a, send("b", &n.to_string(), "")));
    assert_eq!(refusal, full("a session", "4096 messages"));
    assert_eq!(world.status(a, &send("c", "its own limit", "")), "queued");
    let b = world.join("b");
    assert_eq!(world.gists()[1..], Vec::from_iter((0..limits::MAILBOX).map(|n| n.to_string())));
    world.close(b);
    assert_eq!(world.status(a, &send("b", &count.to_string(), "")), "queued");
}

#[test]
fn the_longest_gone_are_forgotten_first_unless_they_have_mail() {
    let (mut world, a) = alone();
    world.write_frame(a, &send("b", "m", ""));
    for id in 10_000..=10_000 + limits::DISCONNECTED_SESSIONS {
        world.advance(MILLISECOND);
        let (client, _) = enter(&mut world, id, |_| ());
        world.close(client);
    }
    let statuses = ["b", "10000", "10001"].map(|to| world.status(a, &send(to, to, "")));
    assert_eq!(statuses, ["queued", "E_TARGET_NOT_FOUND", "queued"]);
}

#[test]
fn the_oldest_statuses_are_forgotten_first_and_open_asks_never() {
    let (mut world, a, _) = pair(Config::default());
    world.write_frame(a, &ask("b", "q"));
    for id in 0..=limits::HISTORY {
        world.answer(a, &send("b", &id.to_string(), ""));
    }
    let statuses = ["q", "2", "0"].map(|id| world.status(a, &send("b", id, "other")));
    assert_eq!(statuses, ["E_MESSAGE_ID_REUSE", "E_MESSAGE_ID_REUSE", "socket_delivered"]);
}

#[test]
fn only_so_many_namespaces_have_state() {
    let (mut world, a) = alone();
    let mut commit = |name: usize, revision: u64| {
        let extensions = json!([{"namespace": name.to_string(), "ownerEligible": true}]);
        world.write_frame(
            a,
            &json!({"type": "extension_capabilities_update", "extensions": extensions}),
        );
        let epoch = world.heard().remove(0).1["ownerEpoch"].take();
        world.write_frame(a, &json!({
            "type": "extension_state_commit", "namespace": name.to_string(), "ownerEpoch": epoch,
            "expectedRevision": revision, "payload": 1,
        }));
        world.heard().remove(0).1["reason"].take()
    };
    for name in 0..limits::STATES {
        assert_eq!(commit(name, 0), Value::Null);
    }
    assert!(commit(limits::STATES, 0).as_str().unwrap().starts_with("Too many namespaces"));
    assert_eq!(commit(0, 1), Value::Null);
}

#[test]
fn an_unregistered_connection_that_never_reads_is_still_closed() {
    let mut world = World::new(Config::default());
    let deaf = world.connect(Dialect::Pi);
    world.stall(deaf);
    let health = json!({"type": "health", "requestId": "x".repeat(1000)}).to_string();
    let count = (limits::BACKLOG + limits::OVERFLOW_PAUSE) / 1000;
    world.write(deaf, &framed(health.as_bytes()).repeat(count));
    world.pass(Duration::from_secs(1));
    world.pass(Duration::from_secs(2));
    assert!(!world.is_open(deaf));
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow without optimisation")]
fn many_stalled_readers_share_one_allowance() {
    let (mut world, a, _) = pair(Config::default());
    let text = "x".repeat(1_000_000);
    let accepted = [1, 2, 3, 4, 5, 6].map(|id| {
        let (reader, _) = enter(&mut world, id, |_| ());
        world.stall(reader);
        until_refused(&mut world, |n| (a, send(&id.to_string(), &format!("{id}/{n}"), &text))).0
    });
    assert_eq!(accepted, [9, 9, 9, 7, 1, 1]);
    assert_eq!(world.status(a, &send("b", "a reader that keeps up", &text)), "socket_delivered");
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow without optimisation")]
fn mail_is_limited_in_bytes_and_in_all() {
    for (boxes, size, least, refusal) in [
        (1, 200_000, limits::MAILBOX_FLOOR, full("a session", "33554432 bytes")),
        (32, 0, limits::ALL_MAIL, full("the broker", "65536 messages")),
        (32, 1_000_000, 536, full("the broker", "536870912 bytes")),
    ] {
        let (mut world, a) = alone();
        for id in 0..boxes {
            let (client, _) = enter(&mut world, id, |_| ());
            world.close(client);
        }
        let text = "x".repeat(size);
        let mail = |n: usize| (a, send(&(n % boxes).to_string(), &n.to_string(), &text));
        assert_eq!(until_refused(&mut world, mail), (least, refusal));
    }
}

#[test]
#[cfg_attr(debug_assertions, ignore = "slow without optimisation")]
fn asks_are_limited_in_all() {
    let (mut world, _, _) = pair(Config::default());
    let askers: Vec<_> = (0..100).map(|id| enter(&mut world, id, |_| ()).0).collect();
    let (count, refusal) =
        until_refused(&mut world, |n| (askers[n % 100], ask("b", &n.to_string())));
    assert_eq!(count, limits::ALL_WAITS);
    assert_eq!(refusal, "E_TARGET_BUSY: Too many pending asks: the limit for the broker is 262144");
}
