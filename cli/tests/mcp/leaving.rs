//! However the client goes, the server leaves nothing behind.

use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;
use serde_json::json;

use crate::client::{Client, GENERATIONS, handshake};
use crate::common::{Process, Sandbox};
use crate::{await_death, shell};

/// The promise is a second. This leaves room for a loaded machine, and still fails on rmcp's 5 s.
const CLIENTS_KILL_AFTER: Duration = Duration::from_secs(4);

fn stubborn() -> Sandbox {
    let code = "trap '' TERM; sleep 600 & echo $$ $! >pids; echo \"$TOOL_INPUT_FILE\" >input; wait";
    Sandbox::with_tools(&[shell("stubborn", code)])
}

#[track_caller]
fn ends_promptly(client: &mut Client, signal: Option<Signal>) {
    let start = Instant::now();
    match signal {
        Some(signal) => client.process.signal(signal),
        None => drop(client.process.stdin.take()),
    }
    assert!(client.process.finish().success(), "{}", client.stderr());
    assert!(start.elapsed() < CLIENTS_KILL_AFTER, "it took {:?}", start.elapsed());
}

#[test]
fn in_the_middle_of_calls_it_leaves_no_child_file_edge_or_session() {
    for (generation, signal) in
        GENERATIONS.into_iter().flat_map(|g| [(g, None), (g, Some(Signal::TERM))])
    {
        let sandbox = stubborn();
        let _bob = sandbox.agent("bob", &[]);
        let mut client = sandbox.mcp_speaking(generation, &["--tools", "tools", "--grace", "5m"]);
        client.start("stubborn", json!({"big": "x".repeat(200_000)}));
        client.start("ask", json!({"to": "bob", "message": "?"}));
        client.start("wait", json!({}));
        let input = std::path::PathBuf::from(sandbox.line_in("input"));
        sandbox.await_count("edges", 1);
        assert!(input.exists());

        ends_promptly(&mut client, signal);
        await_death(&sandbox.line_in("pids"));
        sandbox.await_count("sessions", 1);
        assert_eq!(sandbox.graph()["edges"], json!([]));
        assert!(!input.exists());
    }
}

#[test]
fn a_frozen_broker_holds_up_neither_tools_nor_the_exit() {
    let sandbox = stubborn();
    let mut broker = sandbox.broker(&[]);
    let mut joined = sandbox.agent("ann", &[]);
    broker.signal(Signal::STOP);
    let mut knocking = sandbox.mcp(&["--tools", "tools"]);
    for client in [&mut joined, &mut knocking] {
        client.start("sessions", json!({}));
    }
    knocking.start("stubborn", json!({}));
    let pids = sandbox.line_in("pids");
    ends_promptly(&mut joined, None);
    ends_promptly(&mut knocking, None);
    await_death(&pids);
}

#[test]
fn a_client_that_writes_and_never_reads_is_held_back() {
    const LINES: usize = 200;
    let sandbox = Sandbox::new();
    let mut command = sandbox.unwedge(&["mcp"]);
    let mut server = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut stdin = server.stdin.take().unwrap();
    let opening = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": handshake()});
    writeln!(stdin, "{opening}").unwrap();

    // Each answer repeats the id of 1 MiB.
    let id = "x".repeat(1 << 20);
    let lines =
        (0..LINES).map(|n| format!(r#"{{"jsonrpc":"2.0","id":"{n}{id}","method":"ping"}}"#));
    let flood = lines.collect::<Vec<_>>().join("\n").into_bytes();
    rustix::io::ioctl_fionbio(&stdin, true).unwrap();
    let silence = Timespec { tv_sec: 2, tv_nsec: 0 };
    let mut written = 0;
    while poll(&mut [PollFd::new(&stdin, PollFlags::OUT)], Some(&silence)).unwrap() > 0 {
        written += stdin.write(&flood[written..]).unwrap();
        assert!(written < flood.len() / 2, "the server reads on");
    }

    drop(stdin);
    assert!(server.finish().success());
}

#[test]
fn it_serves_and_ends_though_its_output_is_closed_or_never_read() {
    for closed in [true, false] {
        let sandbox = Sandbox::with_tools(&[shell("loud", "seq 200000; echo >printed")]);
        // More warnings than a pipe holds.
        sandbox.put("broken.json", json!(vec![json!({}); 2000]).to_string());
        let mut command = sandbox.unwedge(&["mcp", "--tools", "tools"]);
        command.stderr(Stdio::piped());
        let mut server = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let _unread = server.stdout.take().filter(|_| !closed);
        let requests = [("initialize", handshake()), ("tools/call", json!({"name": "loud"}))];
        let lines = requests.map(|(method, params)| {
            format!(
                "{}\n",
                json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params})
            )
        });
        server.stdin.as_mut().unwrap().write_all(lines.concat().as_bytes()).unwrap();
        if !closed {
            sandbox.line_in("printed");
            // This warning comes when the pipe is full.
            server.stdin.as_mut().unwrap().write_all(b"junk\n").unwrap();
            server.stdin.take();
        }
        assert!(server.finish().success());
    }
}

#[test]
fn stdin_that_ends_before_any_request_is_no_error() {
    let sandbox = Sandbox::new();
    let _broker = sandbox.broker(&[]);
    let output = sandbox.unwedge(&["mcp"]).output().unwrap();
    assert_eq!(
        (output.status.code(), &*output.stdout, &*output.stderr),
        (Some(0), &[][..], &[][..])
    );
}

#[test]
fn it_leaves_when_its_stdout_is_closed_before_any_request() {
    let sandbox = Sandbox::new();
    let _broker = sandbox.broker(&[]);
    let mut server =
        Process::spawn(sandbox.unwedge(&["mcp"]).stdin(Stdio::piped()).stdout(Stdio::piped()));
    sandbox.await_count("sessions", 1);
    server.stdout.take();
    assert!(server.finish().success());
}

#[test]
fn sigkill_ends_a_tools_other_groups_and_daemons() {
    let code = "set -m; sleep 600 & echo $! $(setsid sleep 600 >&- 2>&- & echo $!) >pids; wait";
    let sandbox = Sandbox::with_tools(&[shell("spreads", code)]);
    let mut client = sandbox.mcp(&["--tools", "tools"]);
    client.start("spreads", json!({}));
    let pids = sandbox.line_in("pids");
    client.process.signal(Signal::KILL);
    await_death(&pids);
}
