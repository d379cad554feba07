//! Frames, and the life of a connection before and after its session.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use crate::client::{bulk, framed, register, send};
use crate::common::eventually;
use crate::pattern::DeliveryStatus;
use crate::rig::{Rig, sessions};
use crate::strict::MAX_FRAME;

#[test]
fn frames_may_be_split_or_joined_anywhere() {
    let (_rig, [mut a, mut b]) = sessions();
    let bytes = ["1", "2"].map(|id| framed(send("b", id, json!({})).to_string())).concat();
    for byte in &bytes {
        a.write(&[*byte]).unwrap();
        b.list();
    }
    a.write(&bytes).unwrap();
    (0..4).for_each(|_| a.delivery_status().delivered());
    b.gets("1");
    b.gets("2");
}

#[test]
fn a_frame_may_have_one_mebibyte_and_no_more() {
    let (_rig, [mut a]) = sessions();
    let list = r#"{"type":"list","requestId":"big"}"#;
    let padded = |length: usize| list.to_owned() + &" ".repeat(length - list.len());
    a.put(padded(MAX_FRAME));
    a.expect(json!({"requestId": "big"}));
    a.put(padded(MAX_FRAME + 1));
    check!(a.closed(), [{"type": "error"}]);
}

#[test]
fn a_request_id_cannot_make_an_answer_outgrow_a_frame() {
    let rig = Rig::new();
    for (kind, field) in
        [("health", "requestId"), ("list", "requestId"), ("cancel_message", "messageId")]
    {
        let a = rig.join("a");
        let room = MAX_FRAME - json!({"type": kind, field: ""}).to_string().len();
        a.put(json!({"type": kind, field: "x".repeat(room)}));
        a.vanish();
    }
    let mut a = rig.join("a");
    let long = "x".repeat(MAX_FRAME - 100);
    for frame in [send(&long, "m", json!({})), send("a", "m", json!({"id": long}))] {
        check!(a.submit(frame), {"type": "delivery_failed"});
    }
}

#[test]
fn a_message_that_would_outgrow_a_frame_is_refused() {
    let (rig, [mut a, mut b]) = sessions();
    rig.join("gone").leave();
    let largest = MAX_FRAME - send("gone", "m", bulk(0)).to_string().len();
    for to in ["b", "gone"] {
        a.send_with(to, "m", bulk(largest)).refused("E_TOO_LARGE", "*1*");
    }
    // Bisect, so that the client sees the largest frame that the broker lets through.
    let (mut fits, mut too_large) = (largest - 1024, largest);
    while too_large - fits > 1 {
        let size = fits.midpoint(too_large);
        if a.send_with("b", &size.to_string(), bulk(size))["type"] == "delivered" {
            b.gets(&size.to_string());
            fits = size;
        } else {
            too_large = size;
        }
    }
    assert!(b.raw.len() > MAX_FRAME - 256, "refused from {} bytes on", b.raw.len());
    b.quiet();
}

#[test]
fn numbers_may_be_fractional() {
    let (rig, [mut a]) = sessions();
    let numbers = json!({"pid": 1.5, "startedAt": 2.5, "lastActivity": 3.5, "contextPct": 0.25});
    let mut b = rig.join_with("b", json!({"session": numbers}));
    b.send_with("a", "m", json!({"timestamp": 1.5, "senderSequence": -2.5})).delivered();
    check!(a.gets("m"), {
        "from": {"pid": 1.5, "startedAt": 2.5, "contextPct": 0.25},
        "message": {"timestamp": 1.5, "senderSequence": -2.5},
    });
}

#[test]
fn unknown_fields_of_a_message_are_relayed_untouched() {
    let (rig, [mut a, mut b]) = sessions();
    rig.join("gone").leave();
    let novel = r#""novel":{"z":null,"a":[12345678901234567890123,1.10,"\u00e9"]}"#;
    let frame = |to: &str| {
        let content = format!(r#"{{"text":"",{novel}}}"#);
        let message = format!(r#"{{"id":"{to}","timestamp":1,"content":{content},{novel}}}"#);
        format!(r#"{{"type":"send","to":"{to}",{novel},"message":{message}}}"#)
    };
    a.submit(frame("b")).delivered();
    a.submit(frame("gone")).queued();
    for (client, id) in [(&mut b, "b"), (&mut rig.join("gone"), "gone")] {
        client.gets(id);
        assert_eq!(client.raw.matches(novel).count(), 2, "{}", client.raw);
    }
}

#[test]
fn half_an_emoji_gets_through() {
    let cut = |frame: serde_json::Value| frame.to_string().replace('%', r"\ud83d");
    let (mut rig, [mut a]) = sessions();
    let mut b = rig.open(cut(register("b", json!({"session": {"name": "b%", "cwd": "/%"}}))));
    b.take(&["registered"]);
    b.tell(cut(json!({"type": "presence", "status": "busy%"})));
    check!(a.list(), [{}, {"name": r"b\ud83d", "status": r"busy\ud83d", "cwd": r"/\ud83d"}]);
    let attachments = json!([{"type": "file", "name": "%", "content": "%"}]);
    let patch = json!({"content": {"text": "cut%", "attachments": attachments}, "%": "%"});
    a.submit(cut(send("b%", "live", patch.clone()))).delivered();
    check!(b.gets("live"), {"message": {"content": {"text": r"cut\ud83d"}}});
    b.leave();
    a.submit(cut(send("b", "mail", patch))).queued();
    rig.restart(Signal::KILL);
    check!(rig.join("b").gets("mail"), {"message": {"content": {"text": r"cut\ud83d"}}});
}

#[test]
fn a_malformed_frame_closes_that_connection_alone() {
    let (rig, [mut a]) = sessions();
    let bad: &[&[u8]] = &[
        b"",
        b"{",
        b"[]",
        b"null",
        b"{}",
        br#"["list","r"]"#,
        br#"{"type":1}"#,
        br#"{"type":"novel"}"#,
        br#"{"type":"list"}"#,
        br#"{"type":"list","requestId":1}"#,
        br#"{"type":"list","requestId":"r"} x"#,
        br#"{"type":"health"}"#,
        br#"{"type":"cancel_ask"}"#,
        br#"{"type":"cancel_message","messageId":1}"#,
        br#"{"type":"presence","name":1}"#,
        br#"{"type":"presence","model":null}"#,
        br#"{"type":"presence","runtimeFallbackAlias":"yes"}"#,
        br#"{"type":"presence","contextPct":"half"}"#,
        br#"{"type":"message_receipt"}"#,
        br#"{"type":"message_receipt","receipt":{"messageId":"m","timestamp":1,"status":"x"}}"#,
        br#"{"type":"message_receipt","receipt":{"messageId":"m","status":"queued"}}"#,
        br#"{"type":"message_receipt","receipt":["m",1,"queued"]}"#,
        b"{\"type\":\"presence\",\"name\":\"\xff\"}",
    ];
    for body in bad {
        println!("{}", String::from_utf8_lossy(body));
        let mut b = rig.join("b");
        b.write(&framed(body)).unwrap();
        check!(b.closed(), []);
        check!(a.news(), [{"type": "session_joined"}, {"type": "session_left"}]);
    }
}

#[test]
fn only_health_and_register_may_come_first() {
    let (rig, [mut a]) = sessions();
    let list = json!({"type": "list", "requestId": "r"});
    let others = ["presence", "unregister"].map(|kind| json!({"type": kind}));
    for frame in [list, send("a", "m", json!({}))].into_iter().chain(others) {
        let mut early = rig.connect();
        early.put_all([frame, register("b", json!({}))]);
        check!(early.closed(), []);
    }
    a.quiet();
}

#[test]
fn a_second_register_closes_the_connection() {
    let (_rig, [mut a, mut b]) = sessions();
    a.put(register("b", json!({})));
    check!(a.closed(), []);
    check!(b.list(), [{"id": "b"}]);
}

#[test]
fn a_closed_connection_is_flushed_and_may_write_for_two_seconds() {
    let (_rig, [mut a, mut b]) = sessions();
    b.send_with("a", "unread", bulk(500_000)).delivered();
    let start = Instant::now();
    a.put("malformed");
    check!(a.closed(), [{"message": {"id": "unread"}}]);
    eventually("the broker stops reading", || a.write(&[0; 50_000]).err());
    assert!(start.elapsed() >= Duration::from_millis(1990), "{:?}", start.elapsed());
}

#[test]
fn a_connection_has_a_second_to_register_and_again_after_unregistering() {
    let (rig, [mut a, mut b]) = sessions();
    let closes_after_a_second = |start: Instant, client: &mut crate::client::Client| {
        check!(client.closed(), []);
        assert!(start.elapsed() >= Duration::from_millis(990), "{:?}", start.elapsed());
    };
    closes_after_a_second(Instant::now(), &mut rig.connect());
    let start = Instant::now();
    a.leave();
    closes_after_a_second(start, &mut a);
    check!(b.list(), [{"id": "b"}]);
}

#[test]
fn a_connection_may_register_again_after_unregistering() {
    let (_rig, [mut a]) = sessions();
    a.leave();
    a.put(register("again", json!({})));
    a.expect(json!({"type": "registered", "sessionId": "again"}));
    check!(a.list(), [{"id": "again"}]);
}

#[test]
fn past_32_unregistered_connections_the_oldest_is_closed() {
    let rig = Rig::new();
    // On a loaded machine, the second to register in can pass first.
    eventually("the oldest is closed early, and alone", || {
        let start = Instant::now();
        let mut silent: Vec<_> = (0..33).map(|_| rig.connect()).collect();
        check!(silent[0].closed(), []);
        silent[1].write(&framed(register("a", json!({})).to_string())).ok()?;
        silent[1].find(|kind| kind == "registered")?;
        (start.elapsed() < Duration::from_secs(1)).then_some(())
    });
}

#[test]
fn a_connection_whose_register_has_arrived_is_never_closed_as_the_oldest() {
    let mut rig = Rig::new();
    rig.broker.signal(Signal::STOP);
    let mut crowd: Vec<_> =
        (0..50).map(|n| rig.open(register(&n.to_string(), json!({})))).collect();
    let _silent: Vec<_> = (0..50).map(|_| rig.connect()).collect();
    rig.broker.signal(Signal::CONT);
    for client in &mut crowd {
        client.expect(json!({"type": "registered"}));
    }
}
