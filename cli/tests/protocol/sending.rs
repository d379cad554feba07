//! Whom a message reaches, and in what form.

use serde_json::{Value, json};

use crate::client::{Client, send};
use crate::pattern::{DeliveryStatus, check, merged};
use crate::rig::sessions;
use crate::roster::assert_recent;

#[test]
fn a_message_arrives_whole_with_its_sender_and_the_brokers_times() {
    let (_rig, [mut a, mut b]) = sessions();
    let attachments = ["file", "snippet", "context"]
        .map(|kind| json!({"type": kind, "name": "n", "content": "c", "language": "rust"}));
    let fields = json!({
        "timestamp": 5, "content": {"text": "é\n\0", "attachments": attachments}, "retryOf": "x",
        "expectsReply": false, "senderSequence": 1, "receiverReceivedAt": 2, "injectedAt": 3,
    });
    let forged = json!({"brokerReceivedAt": 1, "brokerDeliveredAt": 1});
    a.send_with("b", "m", merged(fields.clone(), forged)).delivered();
    let frame = check!(b.gets("m"), {"from": a.list()[0], "message": fields});
    assert_recent(&frame["message"]["brokerReceivedAt"]);
    assert_recent(&frame["message"]["brokerDeliveredAt"]);
}

#[test]
fn a_message_with_a_field_of_the_wrong_type_is_refused() {
    let (_rig, [mut a, mut b]) = sessions();
    let attachment = json!({"type": "file", "name": "n", "content": "c", "language": "l"});
    let good = send("b", "m", json!({"content": {"attachments": [attachment]}}));
    let good = merged(
        good,
        json!({"message": {
            "expectsReply": false, "replyTo": "x", "supersedes": "x", "retryOf": "x",
            "senderSequence": 1, "receiverReceivedAt": 1, "injectedAt": 1,
        }}),
    );
    let paths = " /id /timestamp /content /expectsReply /replyTo /supersedes /retryOf \
        /senderSequence /receiverReceivedAt /injectedAt /content/text /content/attachments \
        /content/attachments/0 /content/attachments/0/type /content/attachments/0/name \
        /content/attachments/0/content /content/attachments/0/language";
    for path in paths.split(' ') {
        let right = good["message"].pointer(path).unwrap();
        let scalar =
            if right.is_string() && !path.ends_with("type") { json!(1) } else { json!("1") };
        for wrong in [Value::Null, json!(["file", "n", "c"]), json!(["text"]), json!({}), scalar] {
            let mut frame = good.clone();
            *frame["message"].pointer_mut(path).unwrap() = wrong;
            println!("{frame}");
            check!(a.submit(frame).refused("E_INVALID_MESSAGE", "*"), {"messageId": "unknown"});
        }
    }
    b.quiet();
}

#[test]
fn a_send_without_a_target_or_a_message_is_refused() {
    let (_rig, [mut a]) = sessions();
    for (patch, id) in
        [(json!({"to": 1}), "m"), (json!({"to": null}), "m"), (json!({"message": null}), "unknown")]
    {
        let answer = a.submit(merged(send("a", "m", json!({})), patch));
        check!(answer.refused("E_INVALID_MESSAGE", "*"), {"messageId": id, "retryable": false});
    }
}

#[test]
fn no_spelling_of_a_field_slips_a_wrong_type_past_the_broker() {
    let (_rig, [mut a, mut b]) = sessions();
    let tricks = [
        r#""repl\u0079To":1"#,
        r#""timestamp":"last wins""#,
        r#""content":{"text":"","text":1}"#,
        r#""brokerReceivedAt":"x""#,
        r#""brokerDeliveredAt":null"#,
        r#""lateReplyTo":1"#,
    ];
    for (id, trick) in tricks.iter().enumerate() {
        let message = format!(r#"{{"id":"{id}","timestamp":1,"content":{{"text":""}},{trick}}}"#);
        // Refusing and repairing are both right: the receiver's checks are the test.
        if a.submit(format!(r#"{{"type":"send","to":"b","message":{message}}}"#))["type"]
            == "delivered"
        {
            b.gets(&id.to_string());
        }
    }
    b.quiet();
}

#[test]
fn to_is_an_id_then_a_name_in_any_case_then_an_id_prefix() {
    let (rig, [mut a]) = sessions();
    let mut by_prefix = rig.named("worker-1", "other");
    a.send("work", "1").delivered();
    by_prefix.gets("1");
    let mut by_name = rig.named("2", "WORK");
    a.send("work", "2").delivered();
    by_name.gets("2");
    let mut by_id = rig.named("work", "third");
    a.send("work", "3").delivered();
    by_id.gets("3");
    a.send("WORKER", "4").refused("E_TARGET_NOT_FOUND", "Session not found");
    let _accented = rig.named("5", "Émile");
    a.send("éMILE", "5").delivered();
}

#[test]
fn connected_sessions_come_first_except_for_an_exact_id() {
    let (rig, [mut a]) = sessions();
    rig.named("gone", "dup").leave();
    for (id, to) in [("1", "gone"), ("2", "DUP"), ("3", "go")] {
        a.send(to, id).queued();
    }
    let mut here = rig.named("dup-here", "gone");
    a.send("dup", "by prefix").delivered();
    a.send("gone", "by id").queued();
    here.gets("by prefix");
    here.quiet();
}

#[test]
fn an_unknown_target_is_reported_before_a_bad_reply() {
    let (_rig, [mut a]) = sessions();
    let answer =
        a.reply("nobody", "m", "no ask").refused("E_TARGET_NOT_FOUND", "Session not found");
    check!(answer, {"retryable": false});
}

#[test]
fn several_matches_are_ambiguous() {
    let (rig, [mut a]) = sessions();
    let twins = [rig.named("id-1", "Twin"), rig.named("id-2", "twin")];
    for to in ["TWIN", "id-"] {
        let reason =
            format!(r#"Multiple sessions named "{to}" are connected. Use the session ID instead."#);
        a.send(to, "m").refused("E_AMBIGUOUS_TARGET", &reason);
    }
    twins.into_iter().for_each(Client::vanish);
    for to in ["TWIN", "id-"] {
        let reason = format!(r#"Multiple disconnected sessions named "{to}"*"#);
        a.send(to, "m").refused("E_AMBIGUOUS_TARGET", &reason);
    }
}

/// A send to the endpoint of `session`, whose `to` names nobody.
pub fn exact(session: &Value, id: &str, patch: Value) -> Value {
    let target = json!({"targetId": session["id"], "targetEpoch": session["endpointEpoch"]});
    merged(send("nobody", id, patch), target)
}

#[test]
fn an_exact_send_overrides_to_and_needs_a_connected_id() {
    let (rig, [mut a]) = sessions();
    let mut b = rig.named("b-id", "b-name");
    let session = a.list()[1].take();
    a.submit(merged(exact(&session, "1", json!({})), json!({"to": "a"}))).delivered();
    b.gets("1");
    for inexact in ["b-name", "b-"] {
        let frame = merged(exact(&session, inexact, json!({})), json!({"targetId": inexact}));
        a.submit(frame).refused("E_TARGET_NOT_FOUND", "Session not found");
    }
    b.leave();
    a.submit(exact(&session, "2", json!({}))).refused("E_TARGET_NOT_FOUND", "Session not found");
    a.quiet();
}

#[test]
fn an_exact_target_is_two_strings() {
    let (_rig, [mut a, _b]) = sessions();
    let session = a.list()[1].take();
    for field in ["targetId", "targetEpoch"] {
        for bad in [json!(null), json!(""), json!(1)] {
            let answer = a.submit(merged(exact(&session, "m", json!({})), json!({field: bad})));
            answer.refused("E_INVALID_TARGET", "Exact target requires an id and endpoint epoch");
        }
    }
}

#[test]
fn after_a_stale_epoch_only_the_same_content_may_be_tried_again() {
    let (rig, [mut a, _old]) = sessions();
    let stale = a.list()[1].take();
    let mut b = rig.join("b");
    let fresh = a.list()[1].take();
    for _ in 0..2 {
        let answer = a.submit(exact(&stale, "m", json!({})));
        check!(answer.refused("E_TARGET_REBOUND", "Target endpoint changed before delivery"), {"retryable": true});
    }
    a.submit(exact(&fresh, "m", json!({"retryOf": "x"}))).refused("E_MESSAGE_ID_REUSE", "*");
    a.submit(exact(&fresh, "m", json!({}))).delivered();
    b.gets("m");
    b.quiet();
}

#[test]
fn a_resend_gets_the_same_verdict_and_is_not_delivered_twice() {
    let (rig, [mut a]) = sessions();
    let mut b = rig.named("b", "bee");
    rig.join("gone").leave();
    let incidental = json!({"timestamp": 9, "senderSequence": 9, "novel": 9});
    for (to, patch) in [("b", json!({})), ("BEE", incidental)] {
        a.send_with(to, "m", patch).delivered();
        a.ask(to, "q").delivered();
        a.send("gone", "mail").queued();
    }
    let respelled = r#"{"timestamp":1,"content":{"text":"\u006d"},"id":"m"}"#;
    a.submit(format!(r#"{{"type":"send","to":"b","message":{respelled}}}"#)).delivered();
    (0..2).for_each(|_| b.reply("a", "r", "q").delivered());
    for (mut client, ids) in [(a, &["r"][..]), (b, &["m", "q"]), (rig.join("gone"), &["mail"])] {
        for id in ids {
            client.gets(id);
        }
        client.quiet();
    }
}

#[test]
fn a_resend_is_known_after_either_side_reconnects() {
    let (rig, [mut a, b]) = sessions();
    a.send("b", "m").delivered();
    a.vanish();
    b.vanish();
    let [mut a, mut b] = ["a", "b"].map(|id| rig.join(id));
    a.send("b", "m").delivered();
    b.quiet();
}

#[test]
fn an_id_cannot_be_reused_with_other_content() {
    let (_rig, [mut a, mut b, mut c]) = sessions();
    let reason = "Message id was reused with different authored content";
    b.ask("a", "q").delivered();
    a.send("b", "earlier").delivered();
    a.send("b", "m").delivered();
    a.send("c", "m").refused("E_MESSAGE_ID_REUSE", reason);
    for patch in [
        json!({"content": {"text": "other"}}),
        json!({"content": {"attachments": [{"type": "file", "name": "n", "content": "c"}]}}),
        json!({"replyTo": "q"}),
        json!({"expectsReply": true}),
        json!({"supersedes": "earlier"}),
        json!({"retryOf": "earlier"}),
    ] {
        a.send_with("b", "m", patch).refused("E_MESSAGE_ID_REUSE", reason);
    }
    c.send("b", "m").delivered();
}

#[test]
fn only_an_exact_sends_refusal_is_remembered() {
    let (rig, [mut a, mut b]) = sessions();
    let session = a.list()[1].take();
    b.leave();
    let refusal = a.submit(exact(&session, "exact", json!({})));
    a.send("c", "loose").refused("E_TARGET_NOT_FOUND", "*");
    let [mut b, mut c] = ["b", "c"].map(|id| rig.join(id));
    let session = a.list()[1].take();
    check(a.submit(exact(&session, "exact", json!({}))), refusal);
    a.send("c", "loose").delivered();
    c.gets("loose");
    b.quiet();
}

#[test]
fn the_last_4096_verdicts_are_kept() {
    let (rig, [mut a]) = sessions();
    let mut b = rig.join("b");
    a.send_all((0..4096).map(|id| send("b", &id.to_string(), json!({}))))
        .for_each(DeliveryStatus::delivered);
    a.send("b", "0").delivered();
    (0..4096).for_each(|id| drop(b.gets(&id.to_string())));
    b.quiet();
}
