//! The extension bus and its state.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::client::Client;
use crate::pattern::merged;
use crate::rig::{Rig, read_json, sessions, sha256};
use crate::roster::assert_recent;

const NOT_ADVERTISED: &str = "Session has not advertised extension capability";
const NOT_A_MEMBER: &str = "Sender does not have capability for this namespace";
const NO_OWNER: &str = "No owner for this namespace";
const NOT_THE_OWNER: &str = "Owner validation failed";

fn listing(eligible: bool) -> Value {
    json!([{"namespace": "ns", "ownerEligible": eligible}])
}

fn update(extensions: Value) -> Value {
    json!({"type": "extension_capabilities_update", "extensions": extensions})
}

/// Reads the next frame, which must name this owner of `ns`, and returns the epoch.
#[track_caller]
fn owner_is(client: &mut Client, id: Option<&str>) -> Value {
    let pattern = json!({"type": "extension_owner", "namespace": "ns", "ownerId": id});
    client.expect(pattern)["ownerEpoch"].take()
}

fn member(rig: &Rig, id: &str, eligible: bool) -> Client {
    rig.join_with(id, json!({"session": {"extensions": listing(eligible)}}))
}

/// The session `o` as the owner of `ns` in `scope`, and its epoch.
pub fn owner(rig: &Rig, scope: &str) -> (Client, Value) {
    let patch = json!({"scopeId": scope, "session": {"extensions": listing(true)}});
    let mut client = rig.join_with("o", patch);
    let epoch = owner_is(&mut client, Some("o"));
    (client, epoch)
}

/// A broker with the owner of `ns`, another member and an outsider, and the epoch.
fn bus() -> (Rig, [Client; 3], Value) {
    let (rig, [outsider]) = sessions();
    let (owner, epoch) = owner(&rig, "");
    let mut member = member(&rig, "m", true);
    assert_eq!(owner_is(&mut member, Some("o")), epoch);
    (rig, [owner, member, outsider], epoch)
}

fn publish(patch: Value) -> Value {
    let frame = json!({"type": "extension_publish", "namespace": "ns", "audience": "capable", "payload": 1});
    merged(frame, patch)
}

pub fn commit(epoch: &Value, revision: u64, payload: Value) -> Value {
    json!({
        "type": "extension_state_commit", "namespace": "ns", "ownerEpoch": epoch,
        "expectedRevision": revision, "payload": payload,
    })
}

#[track_caller]
pub fn result(client: &mut Client, frame: impl ToString) -> Value {
    client.put(frame);
    client.take(&["extension_state_result"])
}

/// A payload of this many bytes as JSON.
fn sized(bytes: usize) -> Value {
    "x".repeat(bytes - 2).into()
}

#[test]
fn a_list_has_up_to_32_valid_namespaces() {
    let rig = Rig::new();
    let entry = |namespace: &str| json!({"namespace": namespace, "ownerEligible": true});
    let many =
        |count| (0..count).map(|n| entry(&format!("{n:02}._/-{}", "z".repeat(58)))).collect();
    let mut a = rig.join("a");
    a.put(update(many(32)));
    (0..32).for_each(|_| drop(a.expect(json!({"type": "extension_owner", "ownerId": "a"}))));
    let names =
        ["", "Upper", "-x", "a b", "é", "x\n", &"x".repeat(65)].map(|it| json!([entry(it)]));
    let shapes =
        [many(33), json!(null), json!({}), json!([{"namespace": "x"}]), json!([["x", true]])];
    for bad in names.into_iter().chain(shapes) {
        println!("{bad}");
        let mut b = rig.join("b");
        b.put(update(bad));
        check!(b.closed(), []);
    }
}

#[test]
fn the_owner_is_the_eligible_member_that_registered_first() {
    let (rig, [a, mut outsider]) = sessions();
    let mut watcher = member(&rig, "w", false);
    owner_is(&mut watcher, None);
    let mut late = member(&rig, "late", true);
    let first = owner_is(&mut watcher, Some("late"));
    assert_eq!(owner_is(&mut late, Some("late")), first);
    a.put(update(listing(true)));
    assert_ne!(owner_is(&mut watcher, Some("a")), first);
    a.put(update(json!([])));
    assert_ne!(owner_is(&mut watcher, Some("late")), first);
    late.vanish();
    owner_is(&mut watcher, None);
    outsider.quiet();
}

#[test]
fn a_replacing_connection_keeps_its_place_under_a_new_epoch() {
    let (rig, [_old, mut m, _], old_epoch) = bus();
    let (mut new, epoch) = owner(&rig, "");
    assert_ne!(epoch, old_epoch);
    assert_eq!(owner_is(&mut m, Some("o")), epoch);
    check!(result(&mut new, commit(&old_epoch, 0, json!(1))), {"reason": NOT_THE_OWNER});
    // Another member's return is no change.
    assert_eq!(owner_is(&mut member(&rig, "m", true), Some("o")), epoch);
    let _without_the_extension = rig.join("o");
    owner_is(&mut member(&rig, "m", true), Some("m"));
}

#[test]
fn a_publication_reaches_the_owner_or_all_members() {
    let (rig, [mut o, mut m, mut outsider], epoch) = bus();
    let (mut other_scope, _) = owner(&rig, "s");
    let heard = |from: &str, payload: Value| {
        json!({
            "type": "extension_message", "namespace": "ns", "fromSessionId": from,
            "ownerId": "o", "ownerEpoch": epoch, "payload": payload,
        })
    };
    m.put(publish(json!({"audience": "owner"})));
    m.put(publish(json!({"payload": sized(16 << 10)})));
    o.expect(heard("m", json!(1)));
    for client in [&mut o, &mut m] {
        client.expect(heard("m", sized(16 << 10)));
    }
    o.put(publish(json!({"ownerOnly": true, "ownerEpoch": epoch})));
    m.expect(heard("o", json!(1)));
    outsider.quiet();
    other_scope.quiet();
}

#[test]
fn members_can_talk_without_an_owner() {
    let rig = Rig::new();
    let mut m = member(&rig, "m", false);
    owner_is(&mut m, None);
    m.put(r#"{"type":"extension_publish","namespace":"ns","audience":"capable","payload":null}"#);
    m.expect(json!({"type": "extension_message", "ownerId": null}));
}

#[test]
fn a_publications_faults_are_reported_in_order() {
    let (rig, [mut a]) = sessions();
    let mut frame = publish(json!({
        "namespace": "Bad", "audience": "all", "payload": sized((16 << 10) + 1), "ownerOnly": true,
    }));
    let mut fails = |client: &mut Client, repair: Value, error: &str| {
        frame = merged(frame.take(), repair);
        client.put(&frame);
        check!(client.take(&["error"]), {"error": error});
    };
    fails(&mut a, json!({}), NOT_ADVERTISED);
    a.put(update(listing(false)));
    fails(&mut a, json!({}), "Invalid namespace");
    fails(&mut a, json!({"namespace": "other"}), "Invalid audience");
    let bad_payload = "Invalid extension payload or payload exceeds 16 KiB limit";
    fails(&mut a, json!({"audience": "owner"}), bad_payload);
    fails(&mut a, json!({"payload": null}), bad_payload);
    fails(&mut a, json!({"payload": 1}), NOT_A_MEMBER);
    fails(&mut a, json!({"namespace": "ns"}), NO_OWNER);
    fails(&mut a, json!({"audience": "capable"}), NO_OWNER);
    let (mut o, epoch) = owner(&rig, "");
    fails(&mut a, json!({}), "ownerEpoch required for owner-only messages");
    fails(&mut a, json!({"ownerEpoch": epoch}), NOT_THE_OWNER);
    fails(&mut o, json!({"ownerEpoch": "stale"}), NOT_THE_OWNER);
    o.quiet();
}

#[test]
fn a_commits_faults_are_reported_in_order() {
    let (rig, [mut a]) = sessions();
    let mut frame = commit(&json!(1), 0, sized((64 << 10) + 1));
    let mut fails = |client: &mut Client, repair: Value, reason: &str| {
        frame = merged(frame.take(), repair);
        check!(result(client, &frame), {"committed": false, "revision": 0, "reason": reason});
    };
    fails(&mut a, json!({"namespace": 1, "expectedRevision": -1}), NOT_ADVERTISED);
    a.put(update(listing(false)));
    fails(&mut a, json!({}), "Invalid namespace");
    fails(&mut a, json!({"namespace": "other"}), "Invalid ownerEpoch");
    fails(&mut a, json!({"ownerEpoch": "stale"}), "Invalid expectedRevision");
    fails(&mut a, json!({"expectedRevision": 0.5}), "Invalid expectedRevision");
    let bad_payload = "Invalid extension state or payload exceeds 64 KiB limit";
    fails(&mut a, json!({"expectedRevision": 7.0}), bad_payload);
    fails(&mut a, json!({"payload": 1}), NOT_A_MEMBER);
    fails(&mut a, json!({"namespace": "ns"}), NO_OWNER);
    let (mut o, epoch) = owner(&rig, "");
    fails(&mut o, json!({}), NOT_THE_OWNER);
    fails(&mut a, json!({"ownerEpoch": epoch}), NOT_THE_OWNER);
    fails(&mut o, json!({}), "Revision mismatch");
}

#[test]
fn a_commit_is_compare_and_swap_and_reaches_all_members() {
    let (rig, [mut o, mut m, mut outsider], epoch) = bus();
    let payload = sized(64 << 10);
    // The second is sent before the first is on disk.
    o.put(commit(&epoch, 0, payload.clone()));
    o.put(commit(&epoch, 0, json!("loses")));
    let state =
        json!({"type": "extension_state", "namespace": "ns", "revision": 1, "payload": payload});
    o.expect(json!({"namespace": "ns", "committed": true, "revision": 1, "reason": null}));
    o.expect(state.clone());
    o.expect(json!({"committed": false, "revision": 1, "reason": "Revision mismatch"}));
    m.expect(state.clone());
    outsider.quiet();

    outsider.put(update(listing(false)));
    for mut newcomer in [outsider, member(&rig, "new", false)] {
        owner_is(&mut newcomer, Some("o"));
        newcomer.expect(state.clone());
    }
    owner(&rig, "s").0.quiet();
}

#[test]
fn state_is_on_disk_before_the_answer_in_the_clients_own_bytes() {
    let scoped = json!(["scope", sha256("s"), "ns"]).to_string();
    for (scope, key) in [("", "ns"), (" s ", &scoped)] {
        let mut rig = Rig::new();
        let (mut o, epoch) = owner(&rig, scope);
        let payload = r#"{"z":1e+21,"a":[0.1,"é\ud83d"]}"#;
        let frame = commit(&epoch, 0, json!("%")).to_string().replace(r#""%""#, payload);
        check!(result(&mut o, frame), {"committed": true});
        rig.restart(Signal::KILL);
        let text = fs::read_to_string(rig.path(&format!("extension-state/{}.json", sha256(key))));
        let file = check!(crate::strict::parse(&text.unwrap()), {
            "formatVersion": 1, "namespace": key, "revision": 1, "payloadSha256": sha256(payload),
        });
        assert_recent(&file["updatedAt"]);
        let (mut o, _) = owner(&rig, scope);
        o.expect(json!({"type": "extension_state", "revision": 1}));
        assert!(o.raw.contains(payload), "{}", o.raw);
    }
}

#[test]
fn the_previous_good_state_stands_in_for_a_bad_file() {
    let damages: [fn(String) -> String; 4] = [
        |_| String::new(),
        |text| text[..text.len() / 2].into(),
        |text| text.replace("second", "forged"),
        |text| text.replace(r#""ns""#, r#""other""#),
    ];
    for damage in damages {
        let mut rig = Rig::new();
        let main = rig.path(&format!("extension-state/{}.json", sha256("ns")));
        let (mut o, epoch) = owner(&rig, "");
        result(&mut o, commit(&epoch, 0, json!("first")));
        result(&mut o, commit(&epoch, 1, json!("second")));
        rig.stop(Signal::KILL);
        fs::write(&main, damage(fs::read_to_string(&main).unwrap())).unwrap();
        rig.start();
        let (mut o, epoch) = owner(&rig, "");
        o.expect(json!({"revision": 1, "payload": "first"}));
        check!(result(&mut o, commit(&epoch, 1, json!("third"))), {"committed": true, "revision": 2});
        check!(read_json(&main), {"payload": "third"});
        check!(read_json(&main.with_extension("json.bak")), {"payload": "first"});
    }
}

#[test]
fn a_payload_is_measured_and_hashed_without_its_white_space() {
    let mut rig = Rig::new();
    let main = rig.path(&format!("extension-state/{}.json", sha256("ns")));
    let payload = json!({"a b": ["\" \\", 1], "pad": vec![0; 30_000]});
    let (mut o, epoch) = owner(&rig, "");
    check!(result(&mut o, format!("{:#}", commit(&epoch, 0, payload.clone()))), {"committed": true});
    let file = check!(read_json(&main), {"payloadSha256": sha256(&payload.to_string())});
    rig.stop(Signal::KILL);
    fs::write(&main, format!("{file:#}")).unwrap();
    rig.start();
    owner(&rig, "").0.expect(json!({"revision": 1, "payload": payload}));
}
