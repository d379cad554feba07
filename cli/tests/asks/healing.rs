//! A broker whose files are deleted under it, or that is frozen.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_broker_puts_back_what_is_deleted_under_it() {
    let (sandbox, broker) = Sandbox::served();
    let _server = sandbox.serve("w", "cat");
    let deletions = [
        "rm broker/broker.sock",
        "rm broker/broker.{lock,pid}",
        "rm -r broker/*",
        "rm -r broker",
        "mv broker moved",
    ];
    for deletion in deletions {
        assert!(sandbox.command("bash").args(["-c", deletion]).status().unwrap().success());
        eventually("it is back", || {
            sandbox.broker_pid().filter(|_| {
                ["broker.lock", "slots"].iter().all(|it| sandbox.dir().join(it).exists())
            })
        });
        assert_eq!(sandbox.run(&["ask", "w", "there?"]).out, "there?\n", "{deletion}");
        sandbox.run(&["broker"]).fails(1, &format!("(pid {})", broker.id()));
    }
}

#[test]
fn a_command_that_finds_no_socket_ends_up_on_the_same_graph() {
    let sandbox = Sandbox::new();
    let _server = sandbox.serve("w", "cat");
    let first = sandbox.broker_pid();
    fs::remove_file(sandbox.socket()).unwrap();
    assert_eq!(sandbox.run(&["ask", "w", "there?"]).out, "there?\n");
    assert_eq!(sandbox.broker_pid(), first);
}

#[test]
fn a_broker_that_has_lost_its_folder_leaves_its_clients_to_the_next() {
    let (sandbox, mut old) = Sandbox::served();
    let mut server = sandbox.serve("w", "echo $(cat) >>log");
    server.0.signal(Signal::STOP);
    for text in ["one", "two"] {
        sandbox.send(&["w", text]);
    }
    old.signal(Signal::STOP);
    fs::remove_dir_all(sandbox.dir()).unwrap();
    let new = sandbox.broker(&[]);
    old.signal(Signal::CONT);
    assert!(old.finish().success());
    server.0.signal(Signal::CONT);
    assert_eq!(sandbox.await_lines("log", 2), "one\ntwo\n");
    sandbox.await_sessions(1);
    assert_eq!(sandbox.broker_pid().unwrap().as_raw_pid() as u32, new.id());
}

#[test]
fn mail_that_is_deleted_under_the_broker_is_reported() {
    let (sandbox, mut broker) = Sandbox::served();
    let (absent, mut paused) = (sandbox.serve("absent", "cat"), sandbox.serve("paused", "cat"));
    drop(absent);
    sandbox.await_sessions(1);
    paused.0.signal(Signal::STOP);
    for to in ["absent", "paused"] {
        sandbox.send(&["--durable", to, "x"]);
    }
    fs::remove_dir_all(sandbox.dir()).unwrap();
    eventually("it is reported", || sandbox.log().contains("→ absent").then_some(()));
    assert!(!sandbox.log().contains("→ paused"), "that one may yet be handled");
    broker.signal(Signal::TERM);
    broker.finish();
    assert!(sandbox.log().contains("→ paused"), "{}", sandbox.log());
}

#[test]
fn the_error_for_a_frozen_broker_names_its_pid() {
    let (sandbox, mut broker) = Sandbox::served();
    let pid = format!("pid {}", broker.id());
    broker.signal(Signal::STOP);
    let commands = [&["list"][..], &["send", "w", "x"], &["serve", "--as", "w", "--", "cat"]];
    let started = commands.map(|args| sandbox.start(args));
    sandbox.run(&["ask", "--timeout", "1s", "w", "x"]).fails(124, &pid);
    fs::remove_file(sandbox.socket()).unwrap();
    sandbox.run(&["list"]).fails(1, &pid);
    for command in started {
        command.finish().fails(5, &pid);
    }
}

#[test]
fn a_broker_keeps_no_pipe_of_its_starter_whatever_its_number() {
    let sandbox = Sandbox::new();
    let script = "ulimit -n 4096; { \"$0\" list 2000>&1 7>&1 >/dev/null; } | cat";
    let starter = start(sandbox.command("bash").args(["-c", script, UNWEDGE]));
    // With a session it never exits, which would close the pipe too.
    eventually("it listens", || sandbox.broker_pid());
    let _server = sandbox.serve("w", "cat");
    assert_eq!(starter.finish().code, 0);
}
