//! Messages to sessions that have left.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::client::{Client, send};
use crate::common::eventually;
use crate::pattern::DeliveryStatus;
use crate::rig::{Rig, sessions};
use crate::roster::assert_recent;

/// A broker that holds the mail `m` from `a`, for a session `b` with these fields.
fn waiting(fields: Value) -> (Rig, Client) {
    let (rig, [mut a]) = sessions();
    rig.join_with("b", json!({"session": fields})).leave();
    a.send("b", "m").queued();
    (rig, a)
}

#[test]
fn mail_follows_registered_in_order_and_comes_once() {
    let (rig, mut a) = waiting(json!({}));
    a.send("b", "n").queued();
    let sender = a.list()[0].take();
    a.leave();
    let mut b = rig.join_with("b", json!({"session": {"name": "renamed", "cwd": "/moved"}}));
    let frame =
        check!(b.gets("m"), {"from": {"id": "a", "endpointEpoch": sender["endpointEpoch"]}});
    assert_recent(&frame["message"]["brokerReceivedAt"]);
    assert_recent(&frame["message"]["brokerDeliveredAt"]);
    b.gets("n");
    b.leave();
    rig.join("b").quiet();
}

#[test]
fn mail_goes_to_a_namesake_in_the_same_folder() {
    let (rig, mut a) = waiting(json!({"name": "Worker"}));
    rig.join_with("elsewhere", json!({"session": {"name": "Worker", "cwd": "/other"}})).quiet();
    rig.named("stranger", "other").quiet();
    let mut heir = rig.named("heir", "wORKER");
    heir.gets("m");
    a.send("b", "at once").delivered();
    heir.gets("at once");
    rig.join("b").quiet();
}

#[test]
fn folders_are_compared_once_resolved() {
    let (rig, [mut a]) = sessions();
    let home = rig.sandbox.home().to_str().unwrap();
    fs::create_dir_all(format!("{home}/real/sub")).unwrap();
    std::os::unix::fs::symlink("real", format!("{home}/link")).unwrap();
    let existing = ["real/", "./real/.", "real/sub/..", "link", "link//"].map(|it| ("real", it));
    for (index, (old, new)) in existing.into_iter().chain([("none", "none/x/.././")]).enumerate() {
        let id = format!("id{index}");
        let place = |folder| json!({"session": {"name": id, "cwd": format!("{home}/{folder}")}});
        rig.join_with(&id, place(old)).leave();
        a.send(&id, new).queued();
        rig.join_with(&format!("heir{index}"), place(new)).gets(new);
    }
}

#[test]
fn mail_waits_while_there_are_two_namesakes() {
    let (rig, [mut a, mut b]) = sessions();
    let mut twins = [rig.named("x", "b"), rig.named("y", "b")];
    b.leave();
    a.send("b", "m").queued();
    rig.named("z", "b").quiet();
    twins.iter_mut().for_each(Client::quiet);
    rig.join("b").gets("m");
}

#[test]
fn a_generated_or_missing_name_takes_no_mail_and_gives_none() {
    let (generated, chosen) =
        (json!({"name": "n", "runtimeFallbackAlias": true}), json!({"name": "n"}));
    let (missing, empty) = (json!({"name": null}), json!({"name": ""}));
    for (old, new) in
        [(&generated, &chosen), (&chosen, &generated), (&missing, &missing), (&empty, &empty)]
    {
        let (rig, mut a) = waiting(old.clone());
        let mut heir = rig.join_with("heir", json!({"session": new}));
        a.send("b", "n").queued();
        heir.quiet();
        rig.join("b").gets("m");
    }
}

#[test]
fn mail_never_goes_back_to_its_sender_by_name() {
    let (rig, mut a) = waiting(json!({"name": "a"}));
    a.quiet();
    a.leave();
    // Neither under its id, nor as a new session of its name and folder.
    for id in ["a", "a-again"] {
        let mut same_name = rig.named(id, "A");
        same_name.quiet();
        same_name.leave();
    }
    rig.join("b").gets("m");

    let (rig, mut a) = waiting(json!({"name": "taken"}));
    a.leave();
    rig.named("a", "taken").quiet();
}

#[test]
fn a_clean_exit_remembers_what_was_delivered() {
    let (mut rig, mut a) = waiting(json!({}));
    rig.join("c").leave();
    a.send("c", "kept").queued();
    rig.join("b").gets("m");
    rig.restart(Signal::TERM);
    rig.join("b").quiet();
    rig.join("c").gets("kept");
}

#[test]
fn after_a_crash_mail_keeps_its_address_its_scope_and_its_verdict() {
    let (mut rig, _a) = waiting(json!({"name": "worker"}));
    rig.restart(Signal::KILL);
    rig.scoped("b", "other").quiet();
    let mut a = rig.join("a");
    a.send("b", "m").queued();
    a.send("worker", "n").queued();
    let mut heir = rig.named("heir", "worker");
    heir.gets("m");
    heir.gets("n");
    heir.quiet();
}

#[test]
fn after_a_crash_mail_goes_by_the_name_that_it_was_sent_to() {
    let (mut rig, [_a, _b]) = sessions();
    rig.restart(Signal::TERM);
    rig.named("b", "renamed").leave();
    rig.join("a").send("renamed", "m").queued();
    rig.restart(Signal::KILL);
    rig.named("stranger", "b").quiet();
    rig.named("heir", "renamed").gets("m");
}

#[test]
fn hundreds_of_messages_arrive_though_their_sender_closed_without_reading() {
    let (rig, [a, mut b]) = sessions();
    b.leave();
    a.put_all((0..300).map(|id| send("b", &id.to_string(), json!({}))));
    drop(a);
    eventually("it is all on disk", || (rig.mail_files().len() == 300).then_some(()));
    let mut b = rig.join("b");
    (0..300).for_each(|id| drop(b.gets(&id.to_string())));
}
