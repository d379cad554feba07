//! Commands whose stderr is a full pipe that nobody reads, or that have no thread to write it.

use std::io::{PipeReader, Read, Write, pipe};

use rustix::io::ioctl_fionbio;
use rustix::process::Signal;

use crate::support::*;

/// Its stdout goes to the file `out`.
fn start_stuck(sandbox: &Sandbox, args: &[&str]) -> (Process, PipeReader) {
    let (reader, mut writer) = pipe().unwrap();
    ioctl_fionbio(&writer, true).unwrap();
    while writer.write(&[b'.'; 4096]).is_ok() {}
    ioctl_fionbio(&writer, false).unwrap();
    let out = std::fs::File::create(sandbox.home().join("out")).unwrap();
    (Process::spawn(sandbox.unwedge(args).stdout(out).stderr(writer)), reader)
}

#[test]
fn serve_and_ask_work_and_stop() {
    let (sandbox, _broker) = Sandbox::served();
    let script = "[[ $(cat) == slow ]] && sleep 60; echo ok";
    let (mut server, _pipe) =
        start_stuck(&sandbox, &["serve", "--as", "w", "--", "bash", "-c", script]);
    sandbox.await_sessions(1);
    assert_eq!(sandbox.run(&["ask", "w", "quick"]).out, "ok\n");
    let (mut asker, _pipe) = start_stuck(&sandbox, &["ask", "w", "slow"]);
    sandbox.await_edges(1);
    for (process, code) in [(&mut asker, 143), (&mut server, 0)] {
        process.signal(Signal::TERM);
        assert_eq!(process.finish().code(), Some(code));
    }
}

#[test]
fn failures_keep_their_exit_codes() {
    let (sandbox, _broker) = Sandbox::served();
    let cases: [(&[&str], i32); 6] = [
        (&["run", "--timeout", "5s", "--", "bash", "-c", "echo x >&2; exit 7"], 7),
        (&["ask", "nobody", "x"], 4),
        (&["--no-such-flag"], 2),
        (&["broker"], 1),
        (&["run", "--", "./typo"], 127),
        (&["run", "--timeout", "10ms", "--", "sleep", "60"], 124),
    ];
    for (mut started, code) in cases.map(|(args, code)| (start_stuck(&sandbox, args), code)) {
        assert_eq!(started.0.finish().code(), Some(code));
    }
}

#[test]
fn run_passes_stdout_on_and_stops() {
    let sandbox = Sandbox::new();
    let script = "seq 100000 >&2; echo out; sleep 60";
    let (mut run, _pipe) = start_stuck(&sandbox, &["run", "--", "bash", "-c", script]);
    assert_eq!(sandbox.await_lines("out", 1), "out\n");
    run.signal(Signal::TERM);
    assert_eq!(run.finish().code(), Some(143));
}

#[test]
fn a_programs_stderr_is_whole_for_a_caller_that_reads_stdout_first() {
    let sandbox = Sandbox::new();
    let ((mut stdout, stdout_end), (mut stderr, stderr_end)) = (pipe().unwrap(), pipe().unwrap());
    let mut command =
        sandbox.unwedge(&["run", "--timeout", "10s", "--", "bash", "-c", "seq 50000 >&2"]);
    let mut run = Process::spawn(command.stdout(stdout_end).stderr(stderr_end));
    drop(command);
    let mut text = String::new();
    stdout.read_to_string(&mut text).unwrap();
    stderr.read_to_string(&mut text).unwrap();
    assert!(run.finish().success() && text.lines().count() == 50_000);
}

#[test]
fn a_programs_stderr_waits_for_a_reader_that_is_behind_from_the_start() {
    let sandbox = Sandbox::new();
    let script = "echo late >&2; echo out";
    let (mut run, mut stderr) = start_stuck(&sandbox, &["run", "--", "bash", "-c", script]);
    sandbox.await_lines("out", 1);
    // Longer than a command waits for the reader of its own warnings.
    std::thread::sleep(std::time::Duration::from_secs(3));
    let mut text = String::new();
    stderr.read_to_string(&mut text).unwrap();
    assert!(run.finish().success() && text.ends_with(".late\n"));
}

#[test]
fn a_reader_of_a_programs_stderr_may_pause() {
    for shares_stdout in [false, true] {
        let (sandbox, (mut reader, writer)) = (Sandbox::new(), pipe().unwrap());
        let mut command = sandbox.unwedge(&["run", "--", "bash", "-c", "seq 50000 >&2"]);
        if shares_stdout {
            command.stdout(writer.try_clone().unwrap());
        }
        let mut run = Process::spawn(command.stderr(writer));
        drop(command);
        std::thread::sleep(std::time::Duration::from_secs(3));
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        assert!(run.finish().success() && text.lines().count() == 50_000);
    }
}

#[test]
fn an_error_is_shown_even_if_no_thread_can_start() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.unwedge(&["--no-such-flag"]);
    start(command.env("RUST_MIN_STACK", IMPOSSIBLE_STACK)).finish().fails(2, "--no-such-flag");
}
