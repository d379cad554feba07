//! A server that is dead or frozen is replaced.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::TOOLS_CHANGED;
use crate::client::{Client, Generation, handshake};
use crate::common::{Sandbox, eventually};
use crate::{await_death, has};

#[track_caller]
fn is_fresh(client: &mut Client, cause: &str) {
    let first = client.run("count");
    has(first.more.last().unwrap(), &["[unwedge]", "state", "lost", cause]);
    assert_eq!(first.ok(), "1");
    assert_eq!(client.run("count").more, [] as [String; 0]);
}

#[test]
fn after_a_crash_the_handshake_is_replayed_and_no_call_is() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&["--timeout", "3s"]);
    client.run("count").ok();
    // The wait for a restart is not the server's silence.
    sandbox.run_at_server_start("time.sleep(4)");
    let hung = client.start("hang", json!({}));
    has(&client.run("crash").error(), &["exited with code 3", "out of cheese", "being restarted"]);
    has(&client.finish(hung).error(), &["exited with code 3", "not repeated"]);
    is_fresh(&mut client, "exited with code 3");

    let methods =
        Vec::from_iter(client.seen.iter().map(|message| message["method"].as_str().unwrap()));
    assert_eq!(methods, [TOOLS_CHANGED], "its prompts do not declare listChanged");
    let openings = sandbox.got("initialize");
    assert_eq!(openings[0]["params"], openings[1]["params"]);
    let step = |line: &String| {
        let message: Value = line.parse().unwrap();
        message["params"]["name"].as_str().or(message["method"].as_str()).unwrap().to_owned()
    };
    assert_eq!(
        Vec::from_iter(sandbox.lines("got").iter().map(step)).join(" "),
        "initialize notifications/initialized count hang crash \
         initialize notifications/initialized count count"
    );
}

#[test]
fn a_call_that_a_dying_server_has_not_read_goes_to_the_next() {
    let sandbox = Sandbox::new();
    sandbox.run_at_server_start(
        "def handle(message, first=handle): first(message); time.sleep(600 * ('stall' in message))",
    );
    let mut client = sandbox.guard(&[]);
    client.write(json!({"jsonrpc": "2.0", "method": "custom/stall", "stall": true}));
    sandbox.await_got("custom/stall");
    let id = client.start("count", json!({}));
    let server = sandbox.lines("starts")[0].parse().ok().and_then(Pid::from_raw).unwrap();
    kill_process(server, Signal::KILL).unwrap();
    assert_eq!(client.finish(id).ok(), "1");
}

#[test]
fn with_no_handshake_a_subscription_is_told_and_repeated() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard_speaking(Generation::Inline, &[]);
    let id =
        client.begin("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    client.notice("notifications/subscriptions/acknowledged");
    client.run("crash").error();
    let changed = client.expect(|_| true);
    assert_eq!(changed["method"], TOOLS_CHANGED);
    assert_eq!(changed["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"], id);
    is_fresh(&mut client, "code 3");
    let [first, again] = &sandbox.got("subscriptions/listen")[..] else {
        panic!("it is not repeated")
    };
    assert_eq!(first, again);
    assert_eq!((sandbox.got("initialize").len(), client.seen.len()), (0, 0));
}

#[test]
fn the_log_level_and_the_resources_that_are_followed_outlast_a_restart() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&[]);
    for (method, params) in [
        ("logging/setLevel", json!({"level": "info"})),
        ("logging/setLevel", json!({"level": "debug"})),
        ("resources/subscribe", json!({"uri": "a"})),
        ("resources/subscribe", json!({"uri": "b"})),
        ("resources/subscribe", json!({"uri": "bad"})),
        ("resources/unsubscribe", json!({"uri": "a"})),
    ] {
        let id = client.begin(method, params);
        client.expect(|message| message["id"] == id);
    }
    client.run("crash").error();
    assert_eq!(client.notice("notifications/resources/updated")["params"], json!({"uri": "b"}));
    is_fresh(&mut client, "code 3");

    let repeated = |method, before| {
        Vec::from_iter(sandbox.got(method)[before..].iter().map(|got| got["params"].clone()))
    };
    assert_eq!(repeated("logging/setLevel", 2), [json!({"level": "debug"})]);
    assert_eq!(repeated("resources/subscribe", 3), [json!({"uri": "b"})]);
    assert!(client.seen.iter().all(|message| message["id"].is_null()), "{:?}", client.seen);
}

#[test]
fn the_answer_to_a_dead_servers_question_is_not_given_to_the_next() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&[]);
    client.start("elicit", json!({}));
    let old = client.notice("elicitation/create")["id"].take();
    client.run("crash").error();
    assert_eq!(client.notice("notifications/cancelled")["params"]["requestId"], old);
    let id = client.start("elicit", json!({}));
    let new = client.notice("elicitation/create")["id"].take();
    client.write(json!({"jsonrpc": "2.0", "id": old, "result": {"action": "accept"}}));
    client.write(json!({"jsonrpc": "2.0", "id": new, "result": {"action": "decline"}}));
    has(&client.finish(id).ok(), &["decline"]);
}

#[test]
fn a_frozen_server_is_replaced_also_if_the_client_gives_up_first() {
    for cancels in [false, true] {
        let sandbox = Sandbox::new();
        let mut client = sandbox.guard(&["--timeout", "1s"]);
        let start = Instant::now();
        let id = client.start("freeze", json!({}));
        if cancels {
            client.cancel(id);
        } else {
            has(&client.finish(id).error(), &["timed out"]);
        }
        client.notice(TOOLS_CHANGED);
        assert!(start.elapsed() >= Duration::from_secs(3));
        await_death(&sandbox.lines("starts")[0]);
        eventually("it says why", || client.stderr().contains("answered no ping").then_some(()));
    }
}

#[test]
fn a_server_that_closes_its_stdout_or_takes_too_much_memory_is_replaced() {
    let sandbox = Sandbox::new();
    sandbox.run_at_server_start("ignored.add('the end of stdin')");
    let mut client = sandbox.guard(&["--grace", "200ms", "--max-memory", "200MiB"]);
    for (tool, cause) in [("mute", "closed its stdout"), ("hoard", "memory limit of 200MiB")] {
        has(&client.run(tool).error(), &[cause]);
        is_fresh(&mut client, cause);
    }
}

#[test]
fn a_server_that_hangs_as_it_starts_fails_the_handshake_and_is_ended() {
    let sandbox = Sandbox::new();
    let server = "echo $$ >>starts; echo 'Ok to proceed?' >&2; exec sleep 600";
    let mut command =
        sandbox.unwedge(&["guard", "--startup-timeout", "2s", "--", "sh", "-c", server]);
    let mut client = sandbox.start(Generation::Handshake, "test", &mut command);
    let error = client.request("initialize", handshake())["error"].to_string();
    has(&error, &["no answer within 2s (--startup-timeout)", "Ok to proceed?"]);
    await_death(&sandbox.lines("starts")[0]);
}

#[test]
fn a_handshake_that_times_out_is_not_said_to_be_cancelled() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.unwedge(&["guard", "--max-time", "1s", "--", "sleep", "600"]);
    let mut client = sandbox.start(Generation::Handshake, "test", &mut command);
    let error = client.request("initialize", handshake())["error"].to_string();
    has(&error, &["no answer within 1s (--max-time)"]);
    assert!(!error.contains("cancel"), "{error}");
}

#[test]
fn a_slow_first_call_is_no_slow_start() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.guard_command(&["--startup-timeout", "6s", "--max-time", "7s"]);
    let mut client = sandbox.start(Generation::Inline, "test", &mut command);
    has(&client.run("hang").error(), &["--max-time"]);
    assert_eq!(sandbox.lines("starts").len(), 1);
}

#[test]
fn it_backs_off_and_gives_up_on_a_server_that_keeps_crashing() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&[]);
    // Crashes with work between them are not in a row.
    for _ in 0..7 {
        has(&client.run("crash").error(), &["being restarted"]);
        is_fresh(&mut client, "code 3");
    }
    sandbox.run_at_server_start("sys.exit('no API key')");
    let start = Instant::now();
    client.run("crash").error();
    sandbox.await_starts(8 + 5);
    assert!(start.elapsed() >= Duration::from_millis(7500));
    for _ in 0..2 {
        has(&client.run("count").error(), &["6 times in a row", "given up", "no API key"]);
    }
    client.process.stdin.take();
    assert_eq!((client.process.finish().code(), sandbox.lines("starts").len()), (Some(1), 13));
}

#[test]
fn a_program_that_is_missing_ends_the_guard_and_one_that_goes_missing_does_not() {
    let sandbox = Sandbox::new();
    let output = sandbox.unwedge(&["guard", "--", "./server"]).output().unwrap();
    assert_eq!(output.status.code(), Some(127));
    has(&String::from_utf8(output.stderr).unwrap(), &["./server", "not found"]);

    sandbox.script("server", &format!("#!/bin/sh\nexec python3 '{}'", super::UNRULY));
    let mut client =
        sandbox.mcp_from(Generation::Handshake, &mut sandbox.unwedge(&["guard", "./server"]));
    std::fs::remove_file(sandbox.home().join("server")).unwrap();
    client.run("crash").error();
    has(&client.run("count").error(), &["not found", "did not reach it"]);
}
