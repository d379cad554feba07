//! What the guard tells the model reaches it, fits its client, and holds no secret.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::client::{CLAUDE, CODEX, Client, Generation};
use crate::common::{HAS_LINUX_AIDS, Process, Sandbox, eventually};
use crate::has;

/// The result of a call that the server answers with this.
fn result_of(client: &mut Client, tool: &str, result: &Value) -> Value {
    let params = json!({"name": tool, "arguments": {"result": result}});
    client.request("tools/call", params)["result"].take()
}

#[test]
fn quoted_stderr_has_no_secret_and_no_old_line() {
    let sandbox = Sandbox::new();
    sandbox.run_at_server_start("print('an old warning', file=sys.stderr)");
    let mut command = sandbox.guard_command(&["--timeout", "3s"]);
    command.args(["--api-token", "s3cret-flag"]).env("MY_API_KEY", "s3cret-variable");
    let mut client = sandbox.mcp_from(Generation::Handshake, &mut command);
    eventually("it is passed on", || client.stderr().contains("an old warning").then_some(()));
    client.run("count").ok();
    let timed_out = client.run("hang").error();
    assert!(timed_out.ends_with("stderr:\nstill thinking"), "{timed_out}");

    let words =
        "postgres://u:s3cret-url@host Bearer s3cret.token \u{1b}[1ms3cret-variable s3cret-flag";
    // The cut falls within the first of them.
    let words = format!("postgres://u:{}@host {words}", "s3cret".repeat(60)).repeat(9);
    let crashed = client.call("crash", json!({"words": words})).error();
    has(&crashed, &["postgres://u:***@host Bearer *** *** ***"]);
    for unwanted in ["s3cret", "still thinking", "an old warning"] {
        assert!(!crashed.contains(unwanted), "{crashed}");
    }
}

#[test]
fn a_private_key_is_masked_though_it_starts_like_a_flag() {
    let key = |body| format!("-----BEGIN KEY-----\n{body}\n-----END KEY-----");
    let sandbox = Sandbox::new();
    let mut command = sandbox.guard_command(&[]);
    command.args(["--auth", "--verbose", "--private-key", &key("MIIflag")]);
    command.env("TLS_KEY", key("MIIvariable"));
    let mut client = sandbox.mcp_from(Generation::Handshake, &mut command);

    let words = "cannot use MIIflag or MIIvariable; try --verbose";
    let crashed = client.call("crash", json!({"words": words})).error();
    has(&crashed, &["cannot use *** or ***; try --verbose"]);
}

#[test]
fn the_restart_note_is_in_structured_content_unless_the_client_might_reject_that() {
    let result = json!({"content": [], "structuredContent": {"n": 1}});
    for (name, tool, is_inside) in [
        (CLAUDE, "strict", true),
        (CODEX, "strict", true),
        ("test", "give", true),
        ("test", "strict", false),
    ] {
        let sandbox = Sandbox::new();
        let mut client = sandbox.open(Generation::Handshake, name, &mut sandbox.guard_command(&[]));
        assert!(client.tools()[1]["outputSchema"].is_object());
        client.run("crash").error();
        let first = result_of(&mut client, tool, &result);
        let note = &first["content"][0]["text"];
        has(note.as_str().unwrap(), &["state that it held is lost"]);
        let expected = if is_inside { json!({"unwedge": note, "n": 1}) } else { json!({"n": 1}) };
        assert_eq!(first["structuredContent"], expected, "{name} {tool}");
        assert_eq!(result_of(&mut client, tool, &result), result);
    }
}

#[test]
fn the_restart_note_does_not_overwrite_content_that_is_no_array() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&[]);
    client.run("crash").error();
    let invalid = json!({"content": "plain text"});
    assert_eq!(result_of(&mut client, "give", &invalid), invalid);
    has(&client.run("count").more[0], &["restarted"]);
}

#[test]
fn the_restart_note_comes_again_after_a_result_that_a_client_may_cut() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&[]);
    client.run("crash").error();
    has(&client.call("huge", json!({"size": 200_000})).more[0], &["restarted"]);
    has(&client.run("count").more[0], &["restarted"]);
    assert!(client.run("count").more.is_empty());
}

#[test]
fn the_budget_holds_for_structured_content_and_for_a_tasks_result() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&["--result-budget", "2kB"]);
    assert!(client.tools().iter().all(|tool| tool.get("outputSchema").is_none()));
    let rows = json!({"rows": Vec::from_iter(0..40_000)});
    for text in ["40000 rows".into(), rows.to_string()] {
        let whole = json!({"content": [{"type": "text", "text": text}], "structuredContent": rows});
        let task = json!({"taskId": "t", "status": "completed", "result": whole});
        let in_a_task =
            client.request("tasks/get", json!({"result": task}))["result"]["result"].take();
        for result in [result_of(&mut client, "strict", &whole), in_a_task] {
            assert!(result.to_string().len() < 2000 && result.get("structuredContent").is_none());
            let cut = result["content"][0]["text"].as_str().unwrap();
            let file = cut.split_once(" is in ").unwrap().1.split_once(' ').unwrap().0;
            let saved: Value = fs::read_to_string(file).unwrap().parse().unwrap();
            assert_eq!(saved, rows);
        }
    }
}

#[test]
fn an_answer_that_would_overflow_the_client_fails_only_its_call() {
    let big = json!({"size": 11 << 20});
    for (name, flags, passes) in [
        ("opencode", &[][..], false),
        ("opencode", &["--result-budget", "2kB"], true),
        ("opencode", &["--max-answer", "12MiB"], true),
        (CODEX, &[], true),
        ("test", &[], true),
    ] {
        let sandbox = Sandbox::new();
        let mut client =
            sandbox.open(Generation::Handshake, name, &mut sandbox.guard_command(flags));
        let outcome = client.call("huge", big.clone());
        if passes {
            outcome.ok();
        } else {
            has(&outcome.error(), &["--max-answer", "Ask for less"]);
        }
        assert_eq!(client.run("count").ok(), "1");
    }

    // Node gives its children sockets, whatever its client is called.
    let sandbox = Sandbox::new();
    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut guard = Process::spawn(
        sandbox.guard_command(&[]).stdin(Stdio::piped()).stdout(OwnedFd::from(theirs)),
    );
    let params = json!({"name": "huge", "arguments": big});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    writeln!(guard.stdin.as_mut().unwrap(), "{call}").unwrap();
    let answer = BufReader::new(ours).lines().next().unwrap().unwrap();
    assert!(answer.contains("--max-answer"));
}

#[test]
fn a_timeout_says_what_the_server_is_waiting_for() {
    if !HAS_LINUX_AIDS {
        return eprintln!("skipped: only Linux tells what a sleeping process waits for");
    }
    let sandbox = Sandbox::new();
    let lock = fs::File::create(sandbox.home().join("db")).unwrap();
    rustix::fs::flock(&lock, rustix::fs::FlockOperation::LockExclusive).unwrap();
    let held = format!("/db, held by {} (", std::process::id());

    let mut client = sandbox.guard(&["--timeout", "1s"]);
    has(&client.run("locked").error(), &["timed out", "is waiting for a lock on ", &held]);

    sandbox.run_at_server_start("locked(None)");
    let mut command = sandbox.guard_command(&["--startup-timeout", "2s"]);
    let mut server = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    writeln!(
        server.stdin.as_mut().unwrap(),
        r#"{{"jsonrpc":"2.0","id":1,"method":"initialize","params":{{}}}}"#
    )
    .unwrap();
    let answer = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    has(&answer, &["waiting for a lock on ", &held]);
}
