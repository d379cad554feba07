//! Delivery statuses that wait for the receipt of a pi session that has promised one.

use serde_json::{Value, json};
use unwedge_protocol::broker::Config;
use unwedge_protocol::frame::Dialect;
use unwedge_verification::broker::{Client, World, register, send};

use crate::{MILLISECOND, Script, ask, send_with};

fn confirming(world: &mut World, id: &str) -> Client {
    let client = world.connect(Dialect::Pi);
    let mut frame = register(id, Dialect::Pi);
    frame["session"]["acknowledgesReceipts"] = true.into();
    world.write_frame(client, &frame);
    client
}

fn confirming_pair() -> (World, Client, Client) {
    let mut world = World::new(Config::default());
    let a = confirming(&mut world, "a");
    let b = confirming(&mut world, "b");
    assert!(!format!("{:?}", world.heard()).contains("acknowledgesReceipts"));
    (world, a, b)
}

fn receipt(id: &str, status: &str) -> Value {
    json!({"type": "message_receipt", "receipt": {"messageId": id, "timestamp": 0, "status": status}})
}

#[test]
fn the_status_comes_with_the_first_receipt_that_confirms_and_later_frames_go_on() {
    let (mut world, a, b) = confirming_pair();
    for status in ["receiver_received", "acknowledged", "queued", "injected"] {
        world.write_frame(a, &send("b", status, ""));
        assert_eq!(world.gists(), [status]);
        assert_eq!(world.status(a, &send("nobody", "x", "")), "E_TARGET_NOT_FOUND");
        world.write_frame(a, &receipt(status, status));
        world.write_frame(b, &receipt(status, "expired"));
        assert_eq!(world.gists(), ["message_receipt"]);
        world.write_frame(b, &receipt(status, status));
        assert_eq!(world.gists(), ["socket_delivered", "message_receipt"]);
    }
    world.assert_nothing_remains();
}

#[test]
fn a_resend_is_delivered_again_only_after_an_unknown_outcome() {
    let (mut world, a, b) = confirming_pair();
    for _ in 0..2 {
        world.write_frame(a, &send("b", "m", ""));
    }
    world.pass(4999 * MILLISECOND);
    assert_eq!(world.gists(), ["m"]);
    world.pass(MILLISECOND);
    let status = json!({
        "type": "delivery_failed", "messageId": "m", "code": "E_RECEIPT_TIMEOUT",
        "reason": "Receiver did not confirm receipt within 5000ms",
        "delivery": "unknown", "retryable": true, "outcomeKnown": false,
    });
    assert_eq!(world.heard(), [(a, status.clone()), (a, status)]);

    world.write_frame(a, &send("b", "m", ""));
    world.close(b);
    assert_eq!(world.gists(), ["m", "E_RECEIVER_DISCONNECTED"]);
    confirming(&mut world, "b");
    assert_eq!(world.gists(), ["registered"], "nothing was queued");
    world.assert_nothing_remains();
}

#[test]
fn an_unconfirmed_ask_loses_its_edge_and_keeps_its_right_to_a_reply() {
    let (mut world, a, b) = confirming_pair();
    world.write_frame(a, &ask("b", "q"));
    assert_eq!(world.status(b, &ask("a", "back")), "E_MUTUAL_ASK");
    world.pass(5000 * MILLISECOND);
    world.heard();
    world.write_frame(b, &ask("a", "again"));
    assert_eq!(world.gists(), ["again"]);
    world.write_frame(b, &send_with("a", "r", "replyTo", "q"));
    assert_eq!(world.heard()[0].1["message"]["replyTo"], "q");
}

#[test]
fn a_reply_ends_its_ask_only_once_it_is_confirmed() {
    let (mut world, a, b) = confirming_pair();
    world.write_frame(a, &ask("b", "q"));
    world.write_frame(b, &receipt("q", "injected"));
    world.write_frame(b, &send_with("a", "r", "replyTo", "q"));
    assert_eq!(world.status(b, &ask("a", "early")), "E_MUTUAL_ASK");
    world.write_frame(a, &receipt("r", "injected"));
    world.heard();
    world.write_frame(b, &ask("a", "in time"));
    assert_eq!(world.gists(), ["in time"]);
}

#[test]
fn mail_waits_for_no_receipt() {
    let (mut world, a, b) = confirming_pair();
    world.close(b);
    assert_eq!(world.status(a, &send("b", "m", "")), "queued");
    let b = confirming(&mut world, "b");
    world.pass(6000 * MILLISECOND);
    world.close(b);
    confirming(&mut world, "b");
    assert_eq!(world.gists(), ["registered", "m", "registered"]);
}
