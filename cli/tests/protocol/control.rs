//! What happens to a message after it is sent: receipts, cancelling and superseding.

use serde_json::{Value, json};

use crate::pattern::{DeliveryStatus, merged};
use crate::rig::sessions;
use crate::roster::assert_recent;
use crate::strict::RECEIPT_STATUSES;

const NOT_CANCELLABLE: &str = "Message cannot be cancelled by this session";

pub fn receipt(id: &str, status: &str) -> Value {
    let receipt = json!({"messageId": id, "timestamp": 1.5, "status": status});
    json!({"type": "message_receipt", "receipt": receipt})
}

#[test]
fn every_receipt_goes_from_the_receiver_to_the_sender() {
    let (_rig, [mut a, b]) = sessions();
    a.send("b", "m").delivered();
    for status in RECEIPT_STATUSES {
        let frame = merged(receipt("m", status), json!({"receipt": {"detail": "why"}}));
        b.put(&frame);
        a.expect(merged(frame, json!({"from": {"id": "b"}})));
    }
}

#[test]
fn other_receipts_are_ignored() {
    let (_rig, [mut a, mut b, mut c]) = sessions();
    a.send("b", "m").delivered();
    b.gets("m");
    a.tell(receipt("m", "injected"));
    b.tell(receipt("unknown", "injected"));
    c.tell(receipt("m", "injected"));
    for client in &mut [a, b, c] {
        client.quiet();
    }
}

#[test]
fn a_receipt_with_a_null_detail_never_reaches_the_sender() {
    let (_rig, [mut a, mut b]) = sessions();
    a.send("b", "m").delivered();
    b.gets("m");
    let mut frame = receipt("m", "injected");
    frame["receipt"]["detail"] = Value::Null;
    b.put(frame);
    check!(b.closed(), []);
    a.quiet();
}

#[test]
fn who_sent_what_is_forgotten_when_either_leaves() {
    for leaver in 0..2 {
        let (rig, mut pair) = sessions::<2>();
        pair[0].send("b", "m").delivered();
        pair[leaver].leave();
        pair[leaver] = rig.join(["a", "b"][leaver]);
        let [a, b] = &mut pair;
        b.tell(receipt("m", "injected"));
        check!(a.cancel("m"), {"reason": NOT_CANCELLABLE});
        a.quiet();
    }
}

#[test]
fn delivered_mail_takes_receipts_and_cancels() {
    let (rig, [mut a, mut b]) = sessions();
    b.leave();
    a.send("b", "m").queued();
    let mut heir = rig.named("heir", "b");
    heir.gets("m");
    heir.put(receipt("m", "injected"));
    a.expect(json!({"type": "message_receipt", "from": {"id": "heir"}}));
    check!(a.cancel("m"), {"type": "delivered"});
    heir.expect(json!({"control": {"action": "cancel"}}));
}

#[test]
fn cancelling_a_delivered_message_tells_its_receiver() {
    let (_rig, [mut a, mut b]) = sessions();
    a.send("b", "m").delivered();
    b.gets("m");
    check!(a.cancel("m"), {"type": "delivered", "messageId": "m"});
    let control = json!({"action": "cancel", "messageId": "m"});
    let frame =
        b.expect(json!({"type": "message_control", "from": {"id": "a"}, "control": control}));
    assert_recent(&frame["control"]["timestamp"]);
    a.send("b", "m").refused("E_DELIVERY_CANCELLED", "*");
    b.quiet();
}

#[test]
fn cancelling_queued_mail_removes_it_for_good() {
    let (mut rig, [mut a, mut b]) = sessions();
    b.leave();
    for id in ["1", "2", "3"] {
        a.send("b", id).queued();
    }
    check!(a.cancel("2"), {"type": "delivered", "messageId": "2"});
    a.send("b", "2").refused("E_DELIVERY_CANCELLED", "*");
    rig.restart(rustix::process::Signal::KILL);
    check!(rig.join("a").cancel("1"), {"type": "delivered"});
    let mut b = rig.join("b");
    b.gets("3");
    b.quiet();
}

#[test]
fn only_its_sender_may_cancel_a_message() {
    let (rig, [mut a, mut b, mut c]) = sessions();
    c.leave();
    a.send("b", "live").delivered();
    a.send("c", "mail").queued();
    for id in ["live", "mail", "unknown"] {
        check!(b.cancel(id), {"type": "delivery_failed", "messageId": id, "reason": NOT_CANCELLABLE});
    }
    rig.join("c").gets("mail");
}

#[test]
fn the_receiver_hears_of_a_supersede_before_the_new_message() {
    let (_rig, [mut a, mut b]) = sessions();
    a.send("b", "old").delivered();
    a.send_with("b", "new", json!({"supersedes": "old"})).delivered();
    b.gets("old");
    let control = json!({"action": "supersede", "messageId": "old", "supersededBy": "new"});
    b.expect(json!({"type": "message_control", "from": {"id": "a"}, "control": control}));
    check!(b.gets("new"), {"message": {"supersedes": "old"}});
    a.send("b", "old").refused("E_DELIVERY_SUPERSEDED", "*");
    a.send_with("b", "new", json!({"supersedes": "old"})).delivered();
    b.quiet();
}

#[test]
fn only_a_message_from_this_sender_to_this_connected_receiver_is_superseded() {
    let (_rig, [mut a, mut b, mut c]) = sessions();
    a.send("c", "to another").delivered();
    c.send("b", "from another").delivered();
    for old in ["to another", "from another", "unknown", "new"] {
        a.send_with("b", "new", json!({"supersedes": old})).refused(
            "E_SUPERSEDE_TARGET",
            "Supersede target does not match a previous message from this sender to this receiver",
        );
    }
    b.gets("from another");
    b.quiet();
    c.leave();
    let answer = a.send_with("c", "new", json!({"supersedes": "to another"}));
    answer.refused("E_SUPERSEDE_TARGET", "Supersede target is not connected");
}

#[test]
fn a_refused_send_supersedes_nothing() {
    let (_rig, [mut a, mut b]) = sessions();
    a.send("b", "old").delivered();
    b.ask("a", "q").delivered();
    let patch = json!({"supersedes": "old", "expectsReply": true});
    a.send_with("b", "new", patch).refused("E_MUTUAL_ASK", "*");
    a.send("b", "old").delivered();
    b.gets("old");
    b.quiet();
}
