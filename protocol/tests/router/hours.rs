//! What the broker forgets, to the millisecond.

use serde_json::json;
use unwedge_protocol::broker::Config;
use unwedge_verification::broker::send;

use crate::{HOUR, MILLISECOND, Script, alone, ask, pair, send_with};

#[test]
fn mail_waits_for_24_hours_also_across_a_crash() {
    for crash in [false, true] {
        let (mut world, a) = alone();
        world.write_frame(a, &send("b", "old", ""));
        world.pass(MILLISECOND);
        world.write_frame(a, &send("b", "young", ""));
        world.pass(24 * HOUR - MILLISECOND);
        if crash {
            world.crash();
        }
        world.join("b");
        let gists = world.gists();
        assert!(gists[2].starts_with("broker-notice"), "{gists:?}");
        assert_eq!(gists[3..], ["registered", "young"]);
        world.assert_nothing_remains();
    }
}

#[test]
fn a_session_that_left_is_known_for_24_hours() {
    let (mut world, a) = alone();
    world.pass(24 * HOUR - MILLISECOND);
    assert_eq!(world.status(a, &send("b", "in time", "")), "queued");
    world.pass(MILLISECOND);
    assert_eq!(world.status(a, &send("b", "too late", "")), "E_TARGET_NOT_FOUND");
    // Its mail has a day of its own.
    world.pass(23 * HOUR);
    world.join("b");
    assert_eq!(world.gists(), ["registered", "in time"]);
}

#[test]
fn a_status_and_a_route_are_kept_for_an_hour() {
    let (mut world, a, b) = pair(Config::default());
    let receipt = json!({"messageId": "m", "timestamp": 0, "status": "injected"});
    let receipt = json!({"type": "message_receipt", "receipt": receipt});
    world.answer(a, &send("b", "m", ""));
    world.pass(HOUR - MILLISECOND);
    world.write_frame(b, &receipt);
    world.write_frame(a, &send("b", "m", "other"));
    assert_eq!(world.gists(), ["message_receipt", "E_MESSAGE_ID_REUSE"]);
    world.pass(MILLISECOND);
    world.write_frame(b, &receipt);
    world.write_frame(a, &send("b", "m", "other"));
    assert_eq!(world.gists(), ["m", "socket_delivered"]);
}

#[test]
fn an_ask_lasts_ten_minutes_and_takes_late_replies_for_an_hour_more() {
    let (mut world, a, b) = pair(Config::default());
    world.answer(a, &ask("b", "q"));
    world.pass(HOUR / 6 - MILLISECOND);
    assert_eq!(world.status(b, &ask("a", "back")), "E_MUTUAL_ASK");
    // The timer is late, and that must not cause a refusal.
    world.advance(MILLISECOND);
    assert_eq!(world.status(b, &ask("a", "back")), "socket_delivered");
    world.pass(HOUR - MILLISECOND);
    assert_eq!(world.status(b, &send_with("a", "1", "replyTo", "q")), "socket_delivered");
    world.pass(MILLISECOND);
    assert_eq!(world.status(b, &send_with("a", "2", "replyTo", "q")), "E_REPLY_TARGET");
}

#[test]
fn the_right_to_reply_outlives_the_edge_until_the_deadline() {
    for (wait, field) in [(HOUR / 6 - MILLISECOND, "replyTo"), (HOUR / 6, "lateReplyTo")] {
        let (mut world, a, b) = pair(Config::default());
        world.write_frame(a, &ask("b", "q"));
        world.close(a);
        world.pass(wait);
        assert_eq!(world.status(b, &send_with("a", "r", "replyTo", "q")), "queued");
        // Mail keeps the form that it was accepted in.
        world.pass(2 * HOUR);
        world.join("a");
        let (_, reply) =
            world.heard().into_iter().find(|(_, frame)| frame["type"] == "message").unwrap();
        assert_eq!(reply["message"][field], "q", "{reply}");
    }
}

#[test]
fn a_session_that_is_silent_for_days_stays_registered() {
    let (mut world, a, _) = pair(Config { pi: true, idle_exit: Some(HOUR), ..Config::default() });
    assert_eq!(world.router.poll_timeout(), None, "an idle broker has nothing to wake for");
    world.pass(100 * HOUR);
    assert_eq!(world.status(a, &send("b", "m", "")), "socket_delivered");
}

#[test]
fn pis_rate_limit_is_240_at_once_and_120_a_second() {
    let (mut world, a, _) = pair(Config { pi: true, ..Config::default() });
    let list = json!({"type": "list", "requestId": "r"});
    for (pause, allowed) in [(HOUR, 240), (1000 * MILLISECOND, 120), (500 * MILLISECOND, 60)] {
        world.pass(pause);
        for _ in 0..allowed {
            assert_eq!(world.status(a, &list), "sessions");
        }
    }
    assert_eq!(world.status(a, &list), "error");
    assert!(!world.is_open(a));
}
