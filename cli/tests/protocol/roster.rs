//! Registering, listing, presence and scopes.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::client::{register, send};
use crate::common::eventually;
use crate::pattern::{DeliveryStatus, check, merged};
use crate::rig::{Rig, sessions};

/// Asserts that `time` is in Unix milliseconds, and within minutes of now.
#[track_caller]
pub fn assert_recent(time: &Value) {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    assert!((time.as_f64().unwrap() / 1000.0 - now).abs() < 600.0, "{time}");
}

#[test]
fn health_is_answered_before_and_after_registering() {
    let (rig, [a]) = sessions();
    for mut client in [a, rig.connect()] {
        client.put(json!({"type": "health", "requestId": "h"}));
        let ok =
            json!({"type": "health_ok", "requestId": "h", "protocol": "pi-intercom", "version": 1});
        client.expect(ok);
    }
}

#[test]
fn register_gives_a_new_uuid_and_lists_the_features() {
    let rig = Rig::new();
    let [first, second] = [(); 2].map(|()| {
        let mut client = rig.open(register("a", json!({"sessionId": null})));
        client.expect(json!({"type": "registered", "sessionId": "*-*-4*-*-*"}))
    });
    assert_ne!(first["sessionId"], second["sessionId"]);
    assert_eq!(first["sessionId"].as_str().unwrap().len(), 36);
    for feature in ["exact-send-v1", "extension-bus-v1"] {
        assert!(first["features"].as_array().unwrap().contains(&json!(feature)), "{first}");
    }
}

#[test]
fn a_session_is_announced_to_the_others_with_every_field() {
    let (rig, [mut a]) = sessions();
    let fields = json!({
        "name": "Bé", "cwd": "/b", "model": "x", "pid": 7, "startedAt": 8, "lastActivity": 9,
        "status": "idle", "tmuxPane": "%1", "runtimeFallbackAlias": true,
        "contextPct": 1, "contextTokens": 2, "contextWindow": 3,
    });
    let mut b = rig.join_with("b", json!({"session": fields}));
    check!(a.news(), [{"type": "session_joined", "session": merged(fields, json!({"id": "b"}))}]);
    check!(b.news(), []);
}

#[test]
fn the_broker_alone_sets_id_epoch_and_trust() {
    let rig = Rig::new();
    let claims = json!({"id": "x", "endpointEpoch": "mine", "trustedLocal": false, "peerUid": 0});
    let [first, second] = [(); 2].map(|()| {
        let list = rig.join_with("a", json!({"session": claims})).list();
        check!(list, [{"id": "a", "trustedLocal": true, "peerUid": null}])[0]["endpointEpoch"]
            .take()
    });
    assert!(first != second && first != "mine", "{first} {second}");
}

#[test]
fn an_invalid_register_closes_its_connection_and_replaces_nobody() {
    let (rig, [mut a]) = sessions();
    let missing =
        ["cwd", "model", "pid", "startedAt", "lastActivity"].map(|name| (name, json!(null)));
    let optional =
        "name status tmuxPane runtimeFallbackAlias contextPct contextTokens contextWindow";
    let mistyped =
        optional.split(' ').chain(["cwd", "pid", "extensions"]).map(|name| (name, json!({})));
    let in_session =
        missing.into_iter().chain(mistyped).map(|(name, bad)| json!({"session": {name: bad}}));
    let others = [
        json!({"session": null}),
        json!({"session": ["/", "m", 1, 1, 1]}),
        json!({"sessionId": ""}),
        json!({"sessionId": " \t"}),
        json!({"sessionId": 1}),
        json!({"scopeId": 1}),
        json!({"session": {"extensions": [{"namespace": "Bad", "ownerEligible": true}]}}),
    ];
    for patch in in_session.chain(others) {
        println!("{patch}");
        let mut client = rig.open(register("a", patch));
        assert_eq!(client.find(|_| true), None);
    }
    check!(a.news(), []);
}

#[test]
fn a_second_connection_with_the_same_id_replaces_the_first() {
    let (rig, [mut old, mut b]) = sessions();
    let mut new = rig.named("a", "new");
    check!(old.closed(), []);
    let last_words = [json!({"type": "presence", "name": "old"}), send("b", "m", json!({}))];
    for frame in last_words.into_iter().chain([json!({"type": "unregister"})]) {
        // It fails only if the broker has stopped listening altogether.
        let _ = old.write(&crate::client::framed(frame.to_string()));
    }
    drop(old);
    b.send("a", "hello").delivered();
    new.gets("hello");
    check!(b.news(), [{"type": "session_joined", "session": {"id": "a", "name": "new"}}]);
    check!(b.list(), [{"id": "a", "name": "new"}, {"id": "b"}]);
    b.quiet();
}

#[test]
fn leaving_either_way_is_announced_once() {
    let (_rig, [mut a, mut b, c]) = sessions();
    b.leave();
    b.vanish();
    c.vanish();
    check!(a.news(), [
        {"type": "session_left", "sessionId": "b"},
        {"type": "session_left", "sessionId": "c"},
    ]);
    check!(a.list(), [{"id": "a"}]);
}

#[test]
fn the_list_has_the_caller_and_is_oldest_first() {
    let rig = Rig::new();
    let [mut z, _m, _a] = ["z", "m", "a"].map(|id| rig.join(id));
    check!(z.list(), [{"id": "z"}, {"id": "m"}, {"id": "a"}]);
    z.leave();
    check!(rig.join("z").list(), [{"id": "m"}, {"id": "a"}, {"id": "z"}]);
}

#[test]
fn presence_updates_the_session_and_tells_the_others() {
    let (_rig, [mut a, mut b]) = sessions();
    let changes = json!({
        "name": "new", "runtimeFallbackAlias": true, "status": "busy", "model": "big",
        "contextPct": 1.5, "contextTokens": 2, "contextWindow": 3,
    });
    for (name, value) in changes.as_object().unwrap() {
        a.tell(json!({"type": "presence", name: value}));
        check!(b.news(), [{"type": "presence_update", "session": {"id": "a", name: value}}]);
    }
    assert_recent(&check(b.list()[0].take(), changes)["lastActivity"]);
    check!(a.news(), []);
    b.send("NEW", "m").delivered();
}

#[test]
fn null_clears_a_context_field() {
    let (rig, [mut a]) = sessions();
    let context = json!({"contextPct": 1, "contextTokens": 2, "contextWindow": 3});
    let mut b = rig.join_with("b", json!({"session": context}));
    b.tell(json!({"type": "presence", "contextPct": null, "contextTokens": null}));
    check!(a.news(), [{}, {"session": {"contextPct": null, "contextTokens": null, "contextWindow": 3}}]);
}

#[test]
fn presence_without_a_change_is_announced_once_a_second() {
    let (rig, [mut a]) = sessions();
    let start = Instant::now();
    let mut b = rig.join("b");
    a.news();
    for seconds in 1..=2 {
        let news = eventually("it is announced", || {
            b.tell(json!({"type": "presence", "name": "b", "contextPct": null}));
            assert_recent(&a.list()[1]["lastActivity"]);
            Some(a.news()).filter(|news| *news != json!([]))
        });
        check!(news, [{"type": "presence_update"}]);
        assert!(start.elapsed() >= Duration::from_millis(990) * seconds);
    }
}

#[test]
fn a_scope_is_trimmed_and_blank_is_none() {
    let (rig, [mut a]) = sessions();
    let _blank = rig.scoped("blank", " \t");
    let _padded = rig.scoped("padded", "\t s\n");
    check!(a.list(), [{"id": "a"}, {"id": "blank"}]);
    check!(rig.scoped("plain", "s").list(), [{"id": "padded"}, {"id": "plain"}]);
}

#[test]
fn a_scope_is_a_wall() {
    let (rig, [mut a, mut b]) = sessions();
    let [mut inner_a, mut inner_c] = ["a", "c"].map(|id| rig.scoped(id, "s"));
    inner_a.tell(json!({"type": "presence", "status": "busy"}));
    inner_a.send("b", "m").refused("E_TARGET_NOT_FOUND", "Session not found");
    inner_c.send("a", "inside").delivered();
    inner_a.gets("inside");
    inner_c.leave();
    a.send("c", "m").refused("E_TARGET_NOT_FOUND", "Session not found");
    inner_a.send("c", "mail").queued();
    check!(a.news(), []);
    rig.join("c").quiet();
    rig.scoped("c", "s").gets("mail");

    // The same ids and message ids mean other things on each side.
    let mut inner_b = rig.scoped("b", "s");
    a.ask("b", "mail").delivered();
    inner_b.reply("a", "r", "mail").refused("E_REPLY_TARGET", "*");
    inner_b.ask("a", "q").delivered();
    b.gets("mail");
    a.quiet();
}
