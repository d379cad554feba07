//! Mail that is saved together.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;
use serde_json::json;

use crate::client::send;
use crate::pattern::DeliveryStatus;
use crate::rig::{Rig, sessions};

/// A broker on which `w` has been sent 500 messages at once, and has acknowledged none.
fn with_a_batch() -> Rig {
    let (rig, [mut a]) = sessions();
    let _w = rig.ours("w", json!({}));
    for answer in a.send_all((0..500).map(|id| send("w", &id.to_string(), json!({})))) {
        answer.delivered();
    }
    rig
}

#[test]
fn one_sync_serves_many_messages_and_each_is_deleted_alone() {
    let mut rig = with_a_batch();
    rig.restart(Signal::KILL);
    // Each file takes one sync.
    let inodes =
        BTreeSet::from_iter(rig.mail_files().iter().map(|it| it.metadata().unwrap().ino()));
    println!("500 messages in {} files", inodes.len());
    assert!(rig.mail_files().len() == 500 && inodes.len() < 250, "{}", inodes.len());

    let mut w = rig.ours("w", json!({}));
    for id in 0..500 {
        let number = w.gets(&id.to_string())["mailId"].take();
        if id % 2 == 0 {
            w.put(json!({"type": "mail_ack", "mailId": number}));
        }
    }
    w.list();
    rig.restart(Signal::TERM);
    let mut w = rig.join("w");
    (1..500).step_by(2).for_each(|id| drop(w.gets(&id.to_string())));
    w.quiet();
}

#[test]
fn a_damaged_pack_costs_only_its_own_messages() {
    let mut rig = with_a_batch();
    rig.stop(Signal::KILL);
    let files = rig.mail_files();
    let links = |file: &&std::path::PathBuf| file.metadata().unwrap().nlink() as usize;
    let torn = files.iter().max_by_key(links).unwrap();
    let lost = links(&torn);
    fs::File::options().write(true).open(torn).unwrap().set_len(1000).unwrap();
    rig.start();
    let mut w = rig.ours("w", json!({}));
    (lost..500).for_each(|_| drop(w.take(&["message"])));
    w.quiet();
    assert_eq!(rig.mail_files().len(), 500 - lost);
}
