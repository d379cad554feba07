//! Our added frames and the formats on disk, against the files in `tests/golden`.
//!
//! `UPDATE_GOLDEN=1` rewrites the `.txt` files. Never change those in `released`, which are the
//! frames of 0.1.1 (045e0e6): users have clients that read them.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::client::{Client, register, send};
use crate::extensions::{commit, owner, result};
use crate::pattern::{DeliveryStatus, merged};
use crate::rig::{PI, Rig, read_json, tree};

const VOLATILE: &str = "ageMs remainingMs brokerReceivedAt brokerDeliveredAt endpointEpoch mailId \
    pid uptimeMs version queuedAt leftAt updatedAt createdAt expiresAt payloadSha256 lastActivity";

pub fn golden(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(name)
}

/// Puts the name of its type in place of each value that differs from run to run.
fn steady(value: Value) -> Value {
    let field = |(name, value): (String, Value)| match value {
        Value::Number(_) if VOLATILE.split(' ').any(|it| it == name) => (name, "<number>".into()),
        Value::String(_) if VOLATILE.split(' ').any(|it| it == name) => (name, "<string>".into()),
        value => (name, steady(value)),
    };
    match value {
        Value::Object(fields) => fields.into_iter().map(field).collect(),
        Value::Array(items) => items.into_iter().map(steady).collect(),
        Value::String(id) if id.len() == 36 && id.matches('-').count() == 4 => "<uuid>".into(),
        other => other,
    }
}

#[track_caller]
fn assert_golden(name: &str, text: &str) {
    if env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(golden(name), text).unwrap();
    }
    let wanted = fs::read_to_string(golden(name)).unwrap();
    text.lines().zip(wanted.lines()).for_each(|(line, wanted)| assert_eq!(line, wanted));
    assert_eq!(text, wanted);
}

/// Whether `now` says all that `released` did. It may have more fields, and more features.
fn keeps(now: &Value, released: &Value) -> bool {
    match (now, released) {
        (Value::Object(now), Value::Object(released)) => {
            released.iter().all(|(name, old)| match (now.get(name), old) {
                (Some(Value::Array(new)), Value::Array(old)) if name == "features" => {
                    old.iter().all(|feature| new.contains(feature))
                }
                (Some(new), _) => keeps(new, old),
                (None, _) => false,
            })
        }
        (Value::Array(now), Value::Array(released)) => {
            now.len() == released.len() && now.iter().zip(released).all(|(a, b)| keeps(a, b))
        }
        _ => now == released,
    }
}

/// A transcript's line as who it is from or to, and its frame if it has one.
fn parts(line: &str) -> (&str, Value) {
    match line.find('{') {
        Some(start) => (&line[..start], line[start..].parse().unwrap()),
        None => (line, Value::Null),
    }
}

/// Named connections, and all that was said on them.
#[derive(Default)]
struct Transcript {
    clients: Vec<(&'static str, Client)>,
    text: String,
}

impl Transcript {
    fn join(&mut self, rig: &Rig, who: &'static str, id: &str, patch: Value) {
        let mut client = rig.connect();
        client.opted_in = true;
        self.clients.push((who, client));
        self.write(who, merged(register(id, json!({"features": ["unwedge-v1"]})), patch));
    }

    /// Moves a connection to the front.
    fn turn_to(&mut self, who: &str) -> &mut Client {
        self.clients.sort_by_key(|(name, _)| (*name != who, *name));
        &mut self.clients[0].1
    }

    fn put(&mut self, who: &str, frame: Value) {
        writeln!(self.text, "\n{who} > {}", steady(frame.clone())).unwrap();
        self.turn_to(who).put(frame);
    }

    fn hear(&mut self, who: &str) {
        let frame = steady(self.turn_to(who).expect(json!({})));
        writeln!(self.text, "{who} < {frame}").unwrap();
    }

    /// Sends a frame, and notes what each connection gets for it, the sender's first.
    fn write(&mut self, who: &str, frame: Value) {
        self.put(who, frame);
        self.clients.retain_mut(|(name, client)| {
            client.put(json!({"type": "health", "requestId": "end"}));
            while let Some(frame) = client.find(|_| true) {
                if frame["type"] == "health_ok" {
                    return true;
                }
                writeln!(self.text, "{name} < {}", steady(frame)).unwrap();
            }
            writeln!(self.text, "{name} is closed").unwrap();
            false
        });
    }
}

fn conversation() -> String {
    let (rig, mut talk) = (Rig::new(), Transcript::default());
    let ask =
        |to, id| merged(send(to, id, json!({"expectsReply": true})), json!({"timeoutMs": 900_000}));
    let wait = |id, end: &str, other| json!({"type": "declare_wait", "waitId": id, end: other});
    talk.join(&rig, "a", "alpha", json!({}));
    talk.join(&rig, "b", "beta", json!({}));
    talk.write("a", ask("bet4", "typo"));
    talk.write("a", ask("beta", "q1"));
    talk.write("b", ask("alpha", "cycle"));
    talk.write("a", json!({"type": "release_ask", "messageId": "q1"}));
    talk.write("b", wait("w1", "to", "alpha"));
    talk.write("b", json!({"type": "end_wait", "waitId": "w1"}));
    talk.write("b", send("alpha", "r1", json!({"replyTo": "q1", "failed": true})));
    talk.put("a", merged(ask("beta", "brief"), json!({"timeoutMs": 1})));
    for who in ["a", "a", "b", "b"] {
        talk.hear(who);
    }

    talk.join(
        &rig,
        "c",
        "ignored",
        json!({"oneShot": true, "label": "gamma", "session": {"name": null}}),
    );
    talk.write("c", wait("w2", "from", "alpha"));
    talk.write("c", ask("beta", "q2"));
    talk.write("b", json!({"type": "graph", "requestId": "g"}));
    talk.write("b", wait("w3", "to", "alpha"));
    talk.write("c", json!({"type": "cancel_ask", "messageId": "q2"}));
    talk.write("b", ask("alpha", "q3"));
    talk.write("a", json!({"type": "malformed"}));
    talk.write("b", send("alpha", "mail", json!({})));
    talk.join(&rig, "d", "alpha", json!({}));
    talk.join(&rig, "e", "beta", json!({}));

    talk.write("d", json!({"type": "begin_call", "waitId": "c1", "call": "alpha/1"}));
    talk.write("e", wait("w4", "call", "alpha/1"));
    talk.write("d", json!({"type": "end_wait", "waitId": "c1"}));
    talk.write("e", wait("w5", "call", "alpha/1"));

    talk.write("d", json!({"type": "begin_task", "waitId": "t1", "background": true}));
    talk.write("d", merged(wait("w6", "to", "beta"), json!({"task": "t1"})));
    talk.write("e", json!({"type": "begin_task", "waitId": "t2"}));
    talk.write("e", merged(ask("alpha", "q4"), json!({"task": "t2"})));
    talk.write("d", json!({"type": "graph", "requestId": "g2"}));

    let activity =
        json!({"session": "beta", "kind": "shell", "text": "make is working", "ageMs": 1});
    talk.write("d", merged(json!({"type": "set_activity", "requestId": "a1"}), activity));
    talk.write("d", json!({"type": "cancel_waits", "requestId": "x1", "session": "beta"}));
    talk.write("d", json!({"type": "graph", "requestId": "g3"}));
    talk.text
}

#[test]
fn our_frames_keep_their_shape() {
    assert_golden("frames.txt", &conversation());
}

#[test]
fn every_released_frame_is_still_sent_in_its_order() {
    let text = conversation();
    let mut rest = text.lines().map(parts);
    for line in include_str!("../golden/released/frames.txt").lines() {
        let (who, released) = parts(line);
        let is_sent = rest.any(|(to, frame)| to == who && keeps(&frame, &released));
        assert!(is_sent, "this is gone or changed:\n{line}\nfrom:\n{text}");
    }
}

fn status() -> Value {
    let rig = Rig::new();
    let mut a = rig.ours("a", json!({}));
    a.put(json!({"type": "status", "requestId": "s"}));
    let mut frame = steady(a.take(&["status"]));
    // The connection that found the broker listening may not be gone yet.
    frame["status"]["counters"]["connections"] = "<number>".into();
    frame
}

#[test]
fn status_keeps_its_shape() {
    assert_golden("status.txt", &format!("{:#}\n", status()));
}

#[test]
fn status_has_all_that_the_release_had() {
    let (now, released) = (status(), include_str!("../golden/released/status.txt"));
    assert!(keeps(&now, &released.parse().unwrap()), "released: {released}now: {now:#}");
}

#[test]
fn what_is_written_keeps_its_shape() {
    let mut rig = Rig::with(PI);
    let [mut a, mut b] = ["a", "b"].map(|id| rig.scoped(id, "team"));
    let (mut o, epoch) = owner(&rig, "team");
    result(&mut o, commit(&epoch, 0, json!({"step": 1})));
    result(&mut o, commit(&epoch, 1, json!({"step": 2})));
    a.ask("b", "q").delivered();
    a.leave();
    b.send("a", "m").queued();
    let mut text = String::new();
    let mut note = |folder: &Path, path: &Path| {
        let mut file = steady(read_json(path));
        if let Some(Value::Array(sessions)) = file.pointer_mut("/payload/sessions") {
            sessions.sort_by_key(Value::to_string);
        }
        let mut name = path.strip_prefix(folder).unwrap().display().to_string();
        if name.starts_with("mail/") {
            name = name.replace(|it: char| it.is_ascii_digit(), "N");
        }
        writeln!(text, "{name}\n{file}\n").unwrap();
    };
    for path in
        ["mail", "extension-state", "pending-asks"].iter().flat_map(|it| tree(&rig.path(it)))
    {
        note(&rig.sandbox.dir(), &path);
    }
    rig.stop(Signal::TERM);
    note(&rig.sandbox.dir(), &rig.path("sessions.json"));
    assert_golden("files.txt", &text);
}
