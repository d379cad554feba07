//! Starting, losing and outliving the broker.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn many_clients_that_start_at_once_share_one_broker() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.dir()).unwrap();
    std::fs::write(sandbox.dir().join("broker.pid"), "4194999").unwrap();
    drop(UnixListener::bind(sandbox.socket()).unwrap());
    let servers: Vec<_> =
        (0..16).map(|n| sandbox.start(&["serve", "--as", &n.to_string(), "--", "cat"])).collect();
    eventually("all serve", || {
        servers.iter().all(|server| server.printed("err").contains("serving")).then_some(())
    });
    assert_eq!(sandbox.run(&["list", "--json"]).json()["sessions"].as_array().unwrap().len(), 16);
    let log = std::fs::read_to_string(sandbox.dir().join("broker.log")).unwrap();
    assert_eq!(log.matches("listens").count(), 1, "{log}");
    assert!(!log.contains('\x1b'), "{log:?}");
}

#[test]
fn a_started_broker_is_detached_exits_when_idle_and_remembers_who_left() {
    let sandbox = Sandbox::new();
    // Neither the run's clean-up nor its pipes may hold the broker.
    let ran = sandbox.run(&["run", "--json", "--", UNWEDGE, "status", "--json"]).json();
    let status: Value = serde_json::from_str(ran["stdout"]["text"].as_str().unwrap()).unwrap();
    let server = sandbox.serve("w", "cat");
    assert_eq!(status["pid"], sandbox.broker_pid().unwrap().as_raw_nonzero().get());
    drop(server);
    eventually("the broker exits", || (!sandbox.dir().join("broker.pid").exists()).then_some(()));
    assert!(sandbox.run(&["send", "w", "hello"]).out.contains("queued"));
}

#[test]
fn a_started_broker_does_not_take_its_starters_own_ask_timeout() {
    let timeout_with = |variable, value| {
        let sandbox = Sandbox::new();
        let status = start(sandbox.unwedge(&["status", "--json"]).env(variable, value)).finish();
        status.json()["limits"]["ask_timeout_ms"].clone()
    };
    assert_eq!(timeout_with("UNWEDGE_ASK_TIMEOUT", "5"), 600_000);
    assert_eq!(timeout_with("PI_INTERCOM_ASK_TIMEOUT_MS", "5000"), 5000, "pi's clients share it");
}

#[test]
fn a_killed_broker_fails_asks_plainly_and_loses_neither_servers_nor_mail() {
    let (sandbox, mut broker) = Sandbox::served();
    drop(sandbox.serve("away", "cat"));
    let _slow = sandbox.serve("slow", "[[ $(cat) == quick ]] || sleep 60");
    let before = eventually("one has left", || {
        Some(sandbox.graph()["sessions"].clone()).filter(|all| all[1].is_null())
    });
    assert!(sandbox.run(&["send", "away", "kept\n"]).out.contains("queued"));
    let asker = sandbox.start(&["ask", "slow", "go"]);
    sandbox.await_edges(1);

    broker.signal(Signal::KILL);
    asker.finish().fails(5, "the broker was lost");
    eventually("the server starts a broker", || sandbox.broker_pid());
    eventually("it is back under its id", || (sandbox.graph()["sessions"] == before).then_some(()));
    assert_eq!(
        sandbox.run(&["ask", "--timeout", "30s", "slow", "quick"]).code,
        0,
        "the dead ask is in the way"
    );
    let _back = sandbox.serve("away", "cat >>mail");
    assert_eq!(sandbox.await_lines("mail", 1), "kept\n");
}

#[test]
fn a_frozen_broker_cannot_hold_an_asker_past_its_deadline() {
    let (sandbox, mut broker) = Sandbox::served();
    let _slow = sandbox.serve("slow", "sleep 60");
    let waiting = sandbox.start(&["ask", "--timeout", "6s", "slow", "go"]);
    sandbox.await_edges(1);
    broker.signal(Signal::STOP);
    sandbox
        .run(&["ask", "--timeout", "200ms", "slow", "go"])
        .fails(124, "the broker did not answer");
    waiting.finish().fails(124, "no reply within 6s");
    broker.signal(Signal::CONT);
    sandbox.await_edges(0);
}

#[test]
fn a_broker_that_cannot_start_says_why() {
    let sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.dir().join("broker.lock")).unwrap();
    sandbox.run(&["ask", "--timeout", "9s", "a", "b"]).fails(1, "broker.lock: Is a directory");
}

#[test]
fn a_named_socket_never_starts_a_broker() {
    let sandbox = Sandbox::new();
    let socket = sandbox.socket();
    sandbox.run(&["list", "--socket", socket.to_str().unwrap()]).fails(5, "no broker answers");
    assert!(!sandbox.dir().exists());
    let _broker = sandbox.broker(&[]);
    let status = start(sandbox.unwedge(&["status", "--json"]).env("UNWEDGE_SOCKET", &socket))
        .finish()
        .json();
    assert_eq!(
        (&status["dir"], &status["reason"]),
        (&Value::Null, &json!("UNWEDGE_SOCKET is set"))
    );
}

/// Has only what pi-intercom's broker has, and one session, `pi`. Like that broker, it drops a client
/// that sends a frame that it does not know.
fn stock_broker(listener: &UnixListener) {
    let pi = json!({"id": "pi-id", "name": "pi", "cwd": "/", "model": "m", "pid": 1, "startedAt": 1, "lastActivity": 1});
    let (mut client, mut length) = (listener.accept().unwrap().0, [0; 4]);
    while client.read_exact(&mut length).is_ok() {
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        client.read_exact(&mut frame).unwrap();
        let frame: Value = serde_json::from_slice(&frame).unwrap();
        let id = &frame["message"]["id"];
        let answer = match (
            frame["type"].as_str().unwrap(),
            frame["message"]["content"]["text"].as_str(),
        ) {
            ("register", _) => {
                json!({"type": "registered", "sessionId": "you", "features": ["exact-send-v1"]})
            }
            ("list", _) => {
                json!({"type": "sessions", "requestId": frame["requestId"], "sessions": [pi, {"id": "you"}]})
            }
            ("send", Some("back")) => {
                json!({"type": "delivery_failed", "messageId": id, "code": "E_MUTUAL_ASK", "reason": "Mutual ask refused"})
            }
            ("send", _) => {
                let reply =
                    json!({"id": "r", "timestamp": 1, "replyTo": id, "content": {"text": "pong"}});
                json!({"type": "message", "from": pi, "message": reply})
            }
            ("presence" | "cancel_ask" | "unregister", _) => continue,
            _ => return,
        };
        let answer = answer.to_string();
        client
            .write_all(&[&(answer.len() as u32).to_be_bytes(), answer.as_bytes()].concat())
            .unwrap();
    }
}

#[test]
fn the_commands_work_on_a_stock_broker_with_less() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.dir()).unwrap();
    let listener = UnixListener::bind(sandbox.socket()).unwrap();
    let run = |args: &[&str]| {
        let started = sandbox.start(args);
        stock_broker(&listener);
        started.finish()
    };
    assert_eq!(run(&["ask", "--as", "pi", "pi", "ping"]).out, "pong\n");
    run(&["ask", "--parent", "pi", "pi", "ping"]).fails(0, "--parent is ignored");
    run(&["ask", "--as", "me", "pi", "back"]).fails(3, "me → pi → me");
    assert_eq!(run(&["list", "--json"]).json()["sessions"].as_array().unwrap().len(), 1);
    assert_eq!(run(&["status", "--json"]).json()["broker"], "pi-intercom");
    run(&["graph"]).fails(1, "needs an unwedge broker");
}

#[test]
fn the_log_of_a_started_broker_is_bounded() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.dir()).unwrap();
    let log = sandbox.dir().join("broker.log");
    std::fs::write(&log, "old\n".repeat(200_000)).unwrap();
    let _server = sandbox.serve("w", "cat");
    sandbox.run(&["ask", "--as", "w", "w", "me?"]).fails(3, "w → w");
    let read = || std::fs::read_to_string(&log).ok().filter(|text| text.contains("w → w"));
    assert!(!eventually("the refusal is logged", read).contains("old"));
    assert!(sandbox.dir().join("broker.log.1").exists());
}

#[test]
fn a_broker_that_a_run_started_outlives_it_when_other_daemons_do_not() {
    let sandbox = Sandbox::new();
    let script = r#"(setsid sleep 60 >/dev/null 2>&1 &); "$0" send nobody hi; "$0" status --json"#;
    let flags = ["run", "--json", "--detached", "kill", "--inherit-env"];
    let report = sandbox.run(&[&flags[..], &["--", "bash", "-c", script, UNWEDGE]].concat()).json();
    let inside: Value = serde_json::from_str(report["stdout"]["text"].as_str().unwrap()).unwrap();
    assert!(report["descendants_ended"] == 1 && inside["pid"].is_u64(), "{report}");
    assert_eq!(sandbox.run(&["status", "--json"]).json()["pid"], inside["pid"]);
}
