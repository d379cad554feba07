//! However the client or the server goes, nothing is left behind.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;

use super::UNRULY;
use crate::client::{Client, Generation};
use crate::common::{Process, Sandbox, UNWEDGE};
use crate::{await_death, has};

fn stubborn() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run_at_server_start(
        "signal.signal(signal.SIGTERM, signal.SIG_IGN); ignored.add('the end of stdin')",
    );
    sandbox
}

fn breed(sandbox: &Sandbox, client: &mut Client) -> String {
    client.run("breed").ok();
    let brood = sandbox.lines("brood").join(" ");
    assert_eq!(brood.split(' ').count(), 4);
    brood
}

#[test]
fn the_end_of_stdin_or_a_signal_ends_the_servers_whole_tree() {
    for (signal, code) in [(None, 0), (Some(Signal::TERM), 143), (Some(Signal::INT), 130)] {
        let sandbox = stubborn();
        let mut client = sandbox.guard(&["--grace", "200ms"]);
        let hung = client.start("hang", json!({}));
        let brood = breed(&sandbox, &mut client);
        match signal {
            Some(signal) => client.process.signal(signal),
            None => drop(client.process.stdin.take()),
        }
        has(&client.finish(hung).error(), &["was stopped", "exiting"]);
        assert_eq!(client.process.finish().code(), Some(code));
        await_death(&brood);
        assert_eq!(sandbox.lines("starts").len(), 1);
    }
}

#[test]
fn so_does_sigkill_of_the_guard_or_a_crash_of_the_server() {
    for is_killed in [true, false] {
        let sandbox = stubborn();
        let mut client = sandbox.guard(&["--grace", "200ms"]);
        let brood = breed(&sandbox, &mut client);
        match is_killed {
            true => client.process.signal(Signal::KILL),
            false => drop(client.run("crash").error()),
        }
        await_death(&brood);
    }
}

/// Codex sends SIGTERM to the guard's group, and SIGKILL 2 s later.
#[test]
fn the_default_grace_is_shorter_than_codexs_and_nothing_is_left_if_that_is_cut_short() {
    let sandbox = stubborn();
    let mut client = sandbox.guard(&[]);
    let hung = client.start("hang", json!({}));
    sandbox.await_got("tools/call");
    client.process.stdin.take();
    has(&client.finish(hung).error(), &["stopped 1.5s after"]);

    let sandbox = stubborn();
    let mut command = sandbox.guard_command(&["--grace", "1m"]);
    let mut client = sandbox.mcp_from(Generation::Handshake, command.process_group(0));
    let brood = breed(&sandbox, &mut client);
    for signal in [Signal::TERM, Signal::KILL] {
        kill_process_group(Pid::from_child(&client.process), signal).unwrap();
    }
    await_death(&brood);
}

#[test]
fn it_leaves_when_the_client_dies_though_another_holds_both_streams() {
    let sandbox = stubborn();
    let mut parent = sandbox.command("bash");
    let code = r#""$0" guard --grace 200ms -- python3 "$1" <&0 & echo $! >guard; wait"#;
    let mut client =
        sandbox.mcp_from(Generation::Handshake, parent.args(["-c", code, UNWEDGE, UNRULY]));
    let brood = breed(&sandbox, &mut client);
    client.process.signal(Signal::KILL);
    await_death(&format!("{brood} {}", sandbox.line_in("guard")));
}

#[test]
fn the_end_of_stdin_is_seen_behind_more_than_may_wait_for_the_server() {
    let sandbox = Sandbox::new();
    let flags = ["guard", "--grace", "200ms", "--timeout", "none", "--startup-timeout", "none"];
    let mut command = sandbox.unwedge(&flags);
    let mut guard = Process::spawn(command.args(["sleep", "600"]).stdin(Stdio::piped()));
    // The first fills the server's pipe.
    let lines = "x".repeat(1 << 20) + &"\n".repeat(60_000);
    guard.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
    assert!(guard.finish().success());
}

#[test]
fn it_leaves_though_its_stdout_is_closed_or_never_read() {
    for is_closed in [true, false] {
        let sandbox = stubborn();
        let mut command = sandbox.guard_command(&["--grace", "200ms"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut guard = Process::spawn(&mut command);
        for id in 0..3 {
            let params = json!({"name": "huge", "arguments": {"size": 2 << 20}});
            let call =
                json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params});
            writeln!(guard.stdin.as_mut().unwrap(), "{call}").unwrap();
        }
        sandbox.await_got("tools/call");
        match is_closed {
            true => drop(guard.stdout.take()),
            false => drop(guard.stdin.take()),
        }
        assert!(guard.finish().success());
        await_death(&sandbox.lines("starts")[0]);
    }
}
