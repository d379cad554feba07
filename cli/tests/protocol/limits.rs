//! What a client can grow, and the refusal at each limit.

use serde_json::json;

use crate::client::{Client, bulk, register, send};
use crate::pattern::DeliveryStatus;
use crate::rig::{Rig, sessions};

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

#[test]
fn frames_nest_100_deep() {
    let (_rig, [mut a, mut b]) = sessions();
    let frame = |depth: usize| {
        send("b", "m", json!({"x": "%"})).to_string().replace(r#""%""#, &nested(depth - 2))
    };
    for depth in [101, 500_000] {
        a.submit(frame(depth)).refused("E_TOO_LARGE", "*100*");
    }
    a.submit(frame(100)).delivered();
    a.send_with("b", "brackets", json!({"content": {"text": "\"[".repeat(200)}})).delivered();
    b.gets("m");
    a.put(format!(r#"{{"type":"list","requestId":"r","x":{}}}"#, nested(500_000)));
    check!(a.closed(), [{"type": "error", "error": "*100*"}]);
}

#[test]
fn ids_and_scopes_have_1024_bytes() {
    let rig = Rig::new();
    let (fits, long) = ("x".repeat(1024), "x".repeat(1025));
    let mut a = rig.scoped(&fits, &fits);
    a.send(&fits, &fits).delivered();
    a.send(&fits, &long).refused("E_TOO_LARGE", "*1024*");
    for field in ["sessionId", "scopeId"] {
        let closed = rig.open(register("b", json!({field: long}))).closed();
        check!(closed, [{"type": "error", "error": format!("{field}*1024*")}]);
    }
}

#[test]
fn a_session_has_4096_asks_out() {
    let (_rig, [mut a, mut b, mut c]) = sessions();
    let ask = |id: usize| send("b", &id.to_string(), json!({"expectsReply": true}));
    a.send_all((0..4096).map(ask)).for_each(DeliveryStatus::delivered);
    check!(a.ask("c", "over").refused("E_TARGET_BUSY", "*4096*"), {"retryable": true});
    c.ask("b", "its own limit").delivered();
    b.reply("a", "r", "0").delivered();
    a.ask("c", "over").delivered();
}

#[test]
fn a_scopes_list_never_outgrows_a_frame() {
    let (rig, [mut a]) = sessions();
    let sized = |bytes: usize| json!({"session": {"status": "x".repeat(bytes)}});
    let mut admitted: Vec<Client> = Vec::new();
    // Ever smaller ones, until not even the smallest fits. Ours get no news, which keeps this quick.
    for bytes in [300_000, 100_000, 3000, 0] {
        let refusal = loop {
            let mut frame = register(&admitted.len().to_string(), sized(bytes));
            frame["features"] = json!(["unwedge-v1"]);
            let mut client = rig.open(frame);
            match client.take(&["registered", "error"]) {
                error if error["type"] == "error" => break json!([error, client.closed()]),
                _ => admitted.push(client),
            }
        };
        check!(refusal, [{"error": "*limit*"}, []]);
    }
    a.put(json!({"type": "presence", "status": "x".repeat(3000)}));
    a.expect(json!({"type": "error", "error": "*limit*"}));
    a.put(json!({"type": "list", "requestId": "r".repeat(1024)}));
    let list = a.take(&["sessions"])["sessions"].take();
    assert!(a.raw.len() > 1_000_000 && list.as_array().unwrap().len() == admitted.len() + 1);
    check!(list[0].clone(), {"id": "a", "status": null});

    rig.join_with(
        "own budget",
        json!({"scopeId": "s", "session": {"status": "x".repeat(300_000)}}),
    );
    admitted.swap_remove(0).vanish();
    a.tell(json!({"type": "presence", "status": "x".repeat(3000)}));
    a.quiet();
}

/// macOS refuses connections while 128 wait to be accepted, and these clients do not try again.
#[test]
#[cfg(target_os = "linux")]
fn there_is_room_for_4096_sessions_and_1000_in_a_scope() {
    crate::rig::raise_descriptor_limit();
    let rig = Rig::after("ulimit -S -n 256", &[]);
    let mut first = rig.join("first");
    // Of the size that pi's are.
    let session =
        json!({"cwd": "/home/user/projects/some/long/path".repeat(3), "status": "thinking"});
    let crowd = (0..999).map(|n| (n, json!({"features": ["unwedge-v1"], "session": session})));
    let elsewhere = (1000..4096).map(|n| (n, json!({"scopeId": (n / 4).to_string()})));
    let open = |(n, patch)| rig.open(register(&format!("{n:036}"), patch));
    let mut all: Vec<_> = crowd.chain(elsewhere).map(open).collect();
    for client in &mut all {
        client.take(&["registered"]);
    }
    let count = |list: serde_json::Value| list.as_array().unwrap().len();
    assert_eq!((count(first.news()), count(first.list())), (999, 1000));
    first.send(&format!("{:036}", 998), "m").delivered();
    all[998].gets("m");
    all.last_mut().unwrap().send(&format!("{:036}", 4092), "m").delivered();
}

#[test]
fn a_sender_is_told_of_a_full_backlog_and_nothing_accepted_is_lost() {
    let (_rig, [mut a, mut b]) = sessions();
    let answer = |n: usize| (n, a.send_with("b", &n.to_string(), bulk(500_000)));
    let (accepted, refusal) =
        (0..100).map(answer).find(|(_, it)| it["type"] != "delivered").unwrap();
    check!(refusal.refused("E_TARGET_BUSY", "*33554432 bytes"), {"retryable": true});
    a.ask("b", "q").refused("E_TARGET_BUSY", "*8388608 bytes");
    (0..accepted).for_each(|n| drop(b.gets(&n.to_string())));
    b.ask("a", "no edge was left").delivered();
    a.send("b", &accepted.to_string()).delivered();
}
