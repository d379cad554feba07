//! Mail against SIGKILL, damaged files and a disk that refuses.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::json;

use crate::asks::pending_on;
use crate::client::{Client, bulk, framed, send};
use crate::common::{Sandbox, TEST_TIMEOUT, UNWEDGE, eventually};
use crate::extensions::{commit, owner, result};
use crate::pattern::{DeliveryStatus, merged};
use crate::rig::{Rig, sessions, sessions_on, tree};

/// Sends mail, several at a time, until the broker dies. Returns the ids that it called queued.
fn post_until_killed(mut sender: Client, label: &str, progress: mpsc::Sender<()>) -> Vec<String> {
    let mut queued = Vec::new();
    for n in 0.. {
        let mail = send("box", &format!("{label}/{n:05}"), bulk(n * 7919 % 5000));
        // A failure to write shows below, as the end of the delivery statuses.
        let _ = sender.write(&framed(mail.to_string()));
        if n >= 3 {
            let Some(answer) = sender.find(|kind| kind.starts_with("deliver")) else { break };
            queued.push(answer["messageId"].as_str().unwrap().to_owned());
            answer.queued();
            progress.send(()).unwrap();
        }
    }
    queued
}

#[test]
fn sigkill_at_random_moments_loses_no_queued_mail() {
    let mut seed: u64 = 0x5eed;
    let mut random = |below: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) % below
    };
    let (mut rig, mut queued) = (Rig::new(), Vec::new());
    rig.join("box").leave();
    for round in 0..20 {
        let (progress, answers) = mpsc::channel();
        let senders = ["a", "b", "c"].map(|id| {
            let (sender, progress) = (rig.join(id), progress.clone());
            thread::spawn(move || post_until_killed(sender, &format!("{id}{round:02}"), progress))
        });
        (0..=random(20)).for_each(|_| answers.recv_timeout(TEST_TIMEOUT).unwrap());
        thread::sleep(Duration::from_micros(random(3000)));
        rig.restart(Signal::KILL);
        queued.extend(senders.into_iter().flat_map(|sender| sender.join().unwrap()));
    }

    let (stored, mut owner) = (rig.mail_files().len(), rig.join("box"));
    let mut next = || owner.take(&["message"])["message"]["id"].as_str().unwrap().to_owned();
    let received: Vec<_> = (0..stored).map(|_| next()).collect();
    for sender in ["a", "b", "c"] {
        let own: Vec<_> = received.iter().filter(|id| id.starts_with(sender)).collect();
        assert!(own.is_sorted_by(|x, y| x < y), "repeated or out of order: {own:?}");
    }
    let received = BTreeSet::from_iter(received);
    let lost: Vec<_> = queued.iter().filter(|id| !received.contains(*id)).collect();
    assert!(lost.is_empty() && queued.len() >= 20, "lost {lost:?} of {}", queued.len());
    assert!(!rig.sandbox.log().contains("WARN"), "{}", rig.sandbox.log());
}

#[test]
fn a_damaged_record_costs_only_itself_and_is_reported() {
    let (mut rig, [mut a, mut b]) = sessions();
    b.leave();
    for id in ["first", "torn", "empty", "flipped", "newer", "last"] {
        a.send("b", id).queued();
    }
    rig.stop(Signal::KILL);
    let files = rig.mail_files();
    let text = |index: usize| fs::read_to_string(&files[index]).unwrap();
    let newer = text(4).replace(r#""formatVersion":1"#, r#""formatVersion":2"#);
    fs::write(&files[1], &text(1)[..200]).unwrap();
    fs::write(&files[2], "").unwrap();
    fs::write(&files[3], text(3).replace("flipped", "flopped")).unwrap();
    fs::write(&files[4], &newer).unwrap();
    fs::write(rig.path("sessions.json"), [0xff, 0]).unwrap();
    rig.start();

    let mut b = rig.join("b");
    b.gets("first");
    b.gets("last");
    b.quiet();
    rig.stop(Signal::TERM);
    let log = rig.sandbox.log();
    for (file, why) in files[1..5].iter().zip(["corrupt", "corrupt", "corrupt", "version 2"]) {
        let named = |line: &str| line.contains(file.to_str().unwrap()) && line.contains(why);
        assert!(log.lines().any(named), "{log}");
    }
    assert!(log.contains("sessions.json"), "{log}");
    assert!(files[1..4].iter().all(|file| file.with_extension("json.corrupt").exists()));
    assert_eq!(text(4), newer, "a later release can still deliver it");
}

#[test]
fn a_disk_that_refuses_is_a_refusal_to_the_sender_and_changes_nothing() {
    // Files may have 16 blocks, which is 8 or 16 KiB. The write fails part of the way through.
    let (mut rig, [mut a, mut b, _]) = pending_on(Rig::after("ulimit -f 16", &[]));
    a.leave();
    let large = merged(bulk(50_000), json!({"replyTo": "q"}));
    b.send_with("a", "r", large).refused("E_MAILBOX_FULL", "*disk*");
    assert!(tree(&rig.path("mail")).is_empty());
    b.reply("a", "r", "q").queued();

    let (mut o, epoch) = owner(&rig, "");
    result(&mut o, commit(&epoch, 0, json!("small")));
    let refusal = result(&mut o, commit(&epoch, 1, "x".repeat(50_000).into()));
    check!(refusal, {"committed": false, "revision": 1, "reason": "Failed to persist*"});

    rig.restart(Signal::KILL);
    check!(rig.join("a").gets("r"), {"message": {"replyTo": "q"}});
    owner(&rig, "").0.expect(json!({"revision": 1, "payload": "small"}));
}

#[test]
fn a_write_that_hangs_holds_up_only_its_own_connection() {
    let (rig, [mut a, mut b, mut c]) = sessions();
    rig.join("gone").leave();
    a.send("gone", "makes the folder").queued();
    // Opening a pipe in the draft's place hangs until someone reads it.
    let draft = rig.path("mail/.tmp");
    assert!(rig.sandbox.command("mkfifo").arg(&draft).status().unwrap().success());
    a.put(send("gone", "stuck", json!({})));
    a.put(send("b", "behind it", json!({})));
    let _newcomer = rig.join("d");
    b.ask("c", "q").delivered();
    c.reply("b", "r", "q").delivered();
    b.gets("r");
    b.quiet();
    fs::read(&draft).unwrap();
    check!(a.delivery_status(), {"messageId": "stuck"});
    b.gets("behind it");
    eventually("the draft is gone", || (!draft.exists()).then_some(()));
}

#[test]
fn mail_and_its_name_are_synced_before_it_is_called_queued() {
    let sandbox = Sandbox::new();
    let log = sandbox.home().join("calls");
    let traced = |program: &[&str]| {
        let mut strace = sandbox.command("strace");
        // With -D, the program is our own child.
        strace.args(["-D", "-f", "-y", "-s200", "-e", "trace=fsync,/^rename,sendto", "-o"]);
        strace.arg(&log).args(program);
        strace
    };
    if !traced(&["true"]).output().is_ok_and(|run| run.status.success() && run.stderr.is_empty()) {
        return eprintln!("skipped: strace is missing, or may not trace");
    }
    let broker = sandbox.broker_from(&mut traced(&[UNWEDGE, "broker"]));
    let (_rig, [mut a, mut b]) = sessions_on(Rig { broker, sandbox });
    b.leave();
    a.send("b", "m").queued();
    let calls = eventually("the delivery status is traced", || {
        fs::read_to_string(&log).ok().filter(|calls| calls.contains("queued"))
    });
    let mut lines = calls.lines();
    for words in [
        ["fsync(", "/mail/.tmp>"],
        ["rename", "/mail/0"],
        ["fsync(", "/mail>"],
        ["sendto(", "queued"],
    ] {
        let found = lines.any(|line| words.iter().all(|word| line.contains(word)));
        assert!(found, "{words:?} is missing or out of order in:\n{calls}");
    }
}
