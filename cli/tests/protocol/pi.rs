//! `unwedge broker --pi`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::asks::pending_on;
use crate::client::{Client, framed};
use crate::common::{Process, Sandbox, eventually};
use crate::control::receipt;
use crate::pattern::DeliveryStatus;
use crate::rig::{PI, Rig, read_json, sessions, sessions_on, sha256, tree};
use crate::roster::assert_recent;

fn lists(count: usize) -> Vec<u8> {
    framed(r#"{"type":"list","requestId":"r"}"#).repeat(count)
}

#[test]
fn it_listens_in_pis_folder_once_it_has_said_so() {
    for (agent_dir, folder) in [(None, ".pi/agent/intercom"), (Some("custom"), "custom/intercom")] {
        let sandbox = Sandbox::new();
        let mut command = sandbox.unwedge(&["broker", "--pi", "/no/such/broker.ts"]);
        command.env_remove("UNWEDGE_DIR");
        command.envs(agent_dir.map(|dir| ("PI_CODING_AGENT_DIR", sandbox.home().join(dir))));
        let mut broker = Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::null()));
        let line = BufReader::new(broker.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        assert_eq!(line, format!("Intercom broker started (pid: {})", broker.id()));
        let folder = sandbox.home().join(folder);
        Client::connect(&folder.join("broker.sock")).tell(crate::client::register("a", json!({})));
        let pid = fs::read_to_string(folder.join("broker.pid")).unwrap();
        assert_eq!(pid.trim(), broker.id().to_string());
    }
}

#[test]
fn it_exits_five_seconds_after_the_last_session_leaves() {
    let (mut rig, [a, mut b]) = sessions_on(Rig::with(&["--pi"]));
    a.vanish();
    // The close comes a second later, which shows a timer that began too early.
    check!(rig.connect().closed(), []);
    let start = Instant::now();
    b.leave();
    assert!(rig.broker.finish().success());
    assert!(start.elapsed() >= Duration::from_millis(4990), "{:?}", start.elapsed());
    assert!(!rig.sandbox.socket().exists() && !rig.path("broker.pid").exists());
}

#[test]
fn a_connection_may_burst_240_frames_and_sustain_120_a_second() {
    let (rig, [mut bystander]) = sessions_on(Rig::with(PI));
    let start = Instant::now();
    let mut fast = rig.join("fast");
    fast.write(&lists(239)).unwrap();
    (0..239).for_each(|_| drop(fast.take(&["sessions"])));
    std::thread::sleep(Duration::from_millis(500));
    fast.write(&lists(20_000)).unwrap();
    let frames = fast.closed();
    let (last, answers) = frames.as_array().unwrap().split_last().unwrap();
    check!(last.clone(), {"type": "error"});
    let most = start.elapsed().as_secs_f64() * 120.0 + 1.0;
    assert!((59.0..=most).contains(&(answers.len() as f64)), "{} of {most}", answers.len());
    bystander.quiet();
}

#[test]
fn only_receipts_for_delivered_messages_are_free() {
    let (_rig, [mut a, mut b]) = sessions_on(Rig::with(PI));
    let ids: Vec<_> = (0..200).map(|id| id.to_string()).collect();
    for id in &ids {
        a.send("b", id).delivered();
    }
    for status in ["receiver_received", "queued", "injected"] {
        for id in &ids {
            b.put(receipt(id, status));
        }
    }
    (0..600).for_each(|_| drop(a.expect(json!({"type": "message_receipt"}))));
    b.write(&framed(receipt("unknown", "queued").to_string()).repeat(20_000)).unwrap();
    b.take(&["error"]);
}

#[test]
fn without_pi_a_fast_client_is_served_and_no_ask_has_a_file() {
    let (rig, [mut a, _b]) = sessions();
    a.write(&lists(2000)).unwrap();
    (0..2000).for_each(|_| drop(a.expect(json!({"type": "sessions"}))));
    a.ask("b", "q").delivered();
    assert!(tree(&rig.path("pending-asks")).is_empty());
}

#[test]
fn any_positive_ask_timeout_counts_and_expiry_removes_the_file() {
    let (rig, [mut a, mut b, _]) =
        pending_on(Rig::after("export PI_INTERCOM_ASK_TIMEOUT_MS=50", PI));
    eventually("the file is gone", || tree(&rig.path("pending-asks")).is_empty().then_some(()));
    b.reply("a", "r", "q").delivered();
    check!(a.gets("r"), {"message": {"lateReplyTo": "q"}});
}

#[test]
fn an_ask_has_a_file_from_before_its_verdict_until_before_its_replys() {
    let rig = Rig::with(PI);
    let (id, encoded) = ("../é %!~*'()_-:", "..%2F%C3%A9%20%25!~*'()_-%3A");
    for (scope, prefix) in [("", String::new()), ("s", sha256("s") + "-")] {
        let mut a = rig.join_with("a", json!({"scopeId": scope, "session": {"name": null}}));
        let mut b = rig.scoped("b", scope);
        let path = rig.path(&format!("pending-asks/{prefix}{encoded}.json"));
        a.send_with("b", id, json!({"expectsReply": true, "content": {"text": "why?"}}))
            .delivered();
        let file = read_json(&path);
        let created = file["createdAt"].as_u64().unwrap();
        assert_recent(&file["createdAt"]);
        assert_eq!(
            file,
            json!({
                "askId": id, "messageId": id, "question": "why?",
                "asker": {"sessionId": "a", "name": null}, "target": {"sessionId": "b", "name": "b"},
                "createdAt": created, "expiresAt": created + 600_000,
            })
        );
        b.reply("a", "r", id).delivered();
        assert!(!path.exists());
    }
}

#[test]
fn cancelling_an_ask_removes_its_file() {
    let [ask, message] =
        ["cancel_ask", "cancel_message"].map(|it| json!({"type": it, "messageId": "q"}));
    for frame in [ask, message, crate::client::send("b", "new", json!({"supersedes": "q"}))] {
        let (rig, [mut a, _b, _]) = pending_on(Rig::with(PI));
        assert!(rig.path("pending-asks/q.json").exists());
        a.tell(frame);
        assert!(!rig.path("pending-asks/q.json").exists());
    }
}

#[test]
fn an_ask_keeps_its_file_while_it_may_be_answered() {
    let (rig, [mut a, mut b, _]) = pending_on(Rig::with(PI));
    b.leave();
    a.leave();
    let mut b = rig.join("b");
    assert!(rig.path("pending-asks/q.json").exists());
    b.reply("a", "r", "q").queued();
    assert!(!rig.path("pending-asks/q.json").exists());
}

#[test]
fn a_new_broker_leaves_no_file_for_asks_that_it_does_not_know() {
    let (mut rig, _clients) = pending_on(Rig::with(PI));
    rig.stop(rustix::process::Signal::KILL);
    let (rig, [_a]) = sessions_on(Rig::inside(rig.sandbox, PI));
    assert!(tree(&rig.path("pending-asks")).is_empty());
}

#[test]
fn a_file_that_cannot_be_written_does_not_fail_the_ask() {
    let (rig, [mut a, mut b]) = sessions_on(Rig::with(PI));
    a.ask("b", &"too long for a file name".repeat(20)).delivered();
    let _ = fs::remove_dir_all(rig.path("pending-asks"));
    fs::write(rig.path("pending-asks"), "in the way").unwrap();
    a.ask("b", "q").delivered();
    b.reply("a", "r", "q").delivered();
}
