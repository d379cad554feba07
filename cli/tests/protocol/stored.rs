//! The folders that releases have stored open whole.
//!
//! Never change `golden/folder-v*`: users have such folders. Version 1 is that of 0.1.0 (6cc35c7).
//! Version 2 was written by the broker of 0.1.1 (045e0e6). Their times lie in the year 2200, so
//! that nothing in them expires.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::client::Client;
use crate::common::{Process, Sandbox, eventually};
use crate::extensions::owner;
use crate::golden::golden;
use crate::pattern::DeliveryStatus;
use crate::rig::{Rig, sha256, tree};

/// A home with a copy of this folder. Equal files are the names of one batch file, whose links git
/// drops.
fn copy_of(folder: &str) -> Sandbox {
    let (sandbox, source) = (Sandbox::new(), golden(folder));
    let mut first_names = HashMap::new();
    for path in tree(&source).into_iter().filter(|path| path.is_file()) {
        let copy = sandbox.dir().join(path.strip_prefix(&source).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        let contents = fs::read(&path).unwrap();
        if let Some(first) = first_names.get(&contents) {
            fs::hard_link(first, &copy).unwrap();
        } else {
            fs::write(&copy, &contents).unwrap();
            first_names.insert(contents, copy);
        }
    }
    sandbox
}

/// Checks what every folder holds beside its mail, and that the broker ends without a warning.
fn has_the_sessions_and_the_state(rig: &mut Rig, sender: &mut Client) {
    sender.send("sleeper", "known only from sessions.json").queued();
    owner(rig, "").0.expect(json!({"revision": 2, "payload": {"step": 2}}));
    owner(rig, "team").0.expect(json!({"revision": 1, "payload": ["scoped"]}));
    rig.stop(Signal::TERM);
    assert!(!rig.sandbox.log().contains("WARN"), "{}", rig.sandbox.log());
}

#[test]
fn a_folder_of_version_1_opens_whole() {
    let mut rig = Rig::inside(copy_of("folder-v1"), &[]);
    let mut heir = rig.join_with("heir", json!({"scopeId": "team", "session": {"name": "worker"}}));
    check!(heir.gets("m1"), {
        "from": {"id": "a", "name": "planner", "cwd": "/project"},
        "message": {"content": {"text": "héllo"}, "novel": [1], "brokerReceivedAt": 7_258_118_400_000_u64},
    });
    check!(heir.gets("m2"), {"message": {"lateReplyTo": "q", "replyTo": null}});
    has_the_sessions_and_the_state(&mut rig, &mut heir);
    assert!(tree(&rig.path("pending-asks")).is_empty());
}

const SET_ASIDE: &str = "00004503599627370496.json";

fn worker(rig: &Rig) -> Client {
    rig.ours("b", json!({"scopeId": "team", "session": {"name": "worker"}}))
}

#[test]
fn a_folder_of_version_2_opens_whole() {
    let mut rig = Rig::inside(copy_of("folder-v2"), &[]);
    let mut worker = worker(&rig);
    check!(worker.gets("tried"), {
        "from": {"id": "a", "name": "planner", "cwd": "/project"},
        "message": {"content": {"text": "héllo"}, "novel": [1]},
        "attempts": 2,
    });
    // Part 3 was acknowledged, so it has no name of its own, though its batch file still holds it.
    for part in [1, 2, 4, 5] {
        check!(worker.gets(&format!("p{part}")), {
            "message": {"content": {"text": format!("part {part}")}}, "attempts": null,
        });
    }
    check!(worker.gets("plain"), {"message": {"content": {"text": "not durable"}}});
    check!(worker.gets("late"), {"message": {"lateReplyTo": "q", "replyTo": null}});
    worker.quiet();
    has_the_sessions_and_the_state(&mut rig, &mut worker);
    assert!(rig.path("set-aside").join(SET_ASIDE).is_file());
}

#[test]
fn what_version_2_set_aside_can_be_tried_again() {
    let sandbox = copy_of("folder-v2");
    let [from, to] = ["set-aside", "mail"].map(|it| sandbox.dir().join(it).join(SET_ASIDE));
    fs::rename(from, to).unwrap();
    let rig = Rig::inside(sandbox, &[]);
    check!(worker(&rig).gets("poison"), {"message": {"content": {"text": "never handled"}}});
}

#[test]
fn the_backup_of_each_version_stands_in_for_its_state() {
    for folder in ["folder-v1", "folder-v2"] {
        let sandbox = copy_of(folder);
        let state = format!("extension-state/{}.json", sha256("ns"));
        fs::remove_file(sandbox.dir().join(state)).unwrap();
        let rig = Rig::inside(sandbox, &[]);
        owner(&rig, "").0.expect(json!({"revision": 1, "payload": {"step": 1}}));
    }
}

#[test]
fn mail_follows_the_default_folder_once_pis_exists() {
    let sandbox = copy_of("folder-v2");
    let (former, pis) =
        (sandbox.home().join(".local/state/unwedge"), sandbox.home().join(".pi/agent/intercom"));
    fs::create_dir_all(former.parent().unwrap()).unwrap();
    fs::rename(sandbox.dir(), &former).unwrap();
    let queued_mail = |folder: &Path| {
        let mut broker = sandbox.unwedge(&["broker"]);
        let broker = Process::spawn(broker.env("UNWEDGE_DIR", folder).stderr(Stdio::null()));
        let count = eventually("the broker answers", || {
            let mut status = sandbox.unwedge(&["status", "--json", "--socket"]);
            let status =
                status.arg(folder.join("broker.sock")).env_remove("UNWEDGE_DIR").output().unwrap();
            serde_json::from_slice::<Value>(&status.stdout).ok()?["counters"]["queued_mail"]
                .as_u64()
        });
        (broker, count)
    };

    let (running, count) = queued_mail(&former);
    assert_eq!((count, queued_mail(&pis).1), (7, 0), "a running broker keeps its mail");
    drop(running);
    assert_eq!(queued_mail(&sandbox.home().join("other")).1, 0);
    assert_eq!((queued_mail(&pis).1, queued_mail(&former).1), (7, 0));
}
