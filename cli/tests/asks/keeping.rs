//! No message is lost when `serve` or the broker stops, fails or dies.

use rustix::process::Signal;

use crate::support::*;

const RECORD: &str = r#"echo "$(head -n1) $UNWEDGE_ATTEMPT" >>log"#;

fn stop(sandbox: &Sandbox, mut server: Started, signal: Signal) {
    server.0.signal(signal);
    server.0.finish();
    sandbox.await_sessions(0);
}

fn first_attempts(count: usize) -> String {
    (0..count).map(|number| format!("{number} 1\n")).collect()
}

#[test]
fn a_handler_that_cannot_be_started_consumes_nothing() {
    let (sandbox, _broker) = Sandbox::served();
    stop(&sandbox, sandbox.serve("w", ":"), Signal::TERM);
    (0..20).for_each(|number| assert_eq!(sandbox.send(&["w", &number.to_string()]), "queued"));
    std::fs::write(sandbox.home().join("plain"), "").unwrap();
    // More often than a message may be attempted.
    for _ in 0..2 {
        sandbox.run(&["serve", "--as", "w", "--", "./typo"]).fails(127, "./typo");
        sandbox.run(&["serve", "--as", "w", "--", "./plain"]).fails(126, "stay queued");
        sandbox.run(&["serve", "--as", "w", "--cwd", "nowhere", "--", "cat"]).fails(125, "nowhere");
    }
    let _server = sandbox.serve("w", RECORD);
    assert_eq!(sandbox.await_lines("log", 20), first_attempts(20));
}

#[test]
fn a_typo_behind_env_or_a_shell_consumes_nothing_unless_the_handler_has_worked_before() {
    let (sandbox, _broker) = Sandbox::served();
    stop(&sandbox, sandbox.serve("w", ":"), Signal::TERM);
    for text in ["true", "typo", "echo last >>log"] {
        sandbox.send(&["w", text]);
    }
    sandbox.run(&["serve", "--as", "w", "--", "env", "pyhton3"]).fails(127, "pyhton3");
    let _server = sandbox.serve("w", "echo $UNWEDGE_ATTEMPT >>log; bash");
    assert_eq!(sandbox.await_lines("log", 4), "2\n1\n1\nlast\n");
}

#[test]
fn a_message_comes_again_after_a_kill_and_a_stop_is_no_attempt() {
    let (sandbox, _broker) = Sandbox::served();
    let slow = format!("{RECORD}; sleep 60");
    stop(&sandbox, sandbox.serve("w", ":"), Signal::TERM);
    assert_eq!(sandbox.send(&["w", "job"]), "queued");
    for (round, signal) in [Signal::KILL, Signal::TERM, Signal::KILL].into_iter().enumerate() {
        let server = sandbox.serve("w", &slow);
        sandbox.await_lines("log", round + 1);
        stop(&sandbox, server, signal);
    }
    // A handler that fails has run all the same.
    let server = sandbox.serve("w", &format!("{RECORD}; exit 1"));
    sandbox.run(&["ask", "w", "ask"]).fails(1, "exited with code 1");
    stop(&sandbox, server, Signal::KILL);
    let _server = sandbox.serve("w", RECORD);
    sandbox.send(&["w", "last"]);
    assert_eq!(sandbox.await_lines("log", 6), "job 1\njob 2\njob 2\njob 3\nask 1\nlast 1\n");
}

#[test]
fn a_message_that_keeps_killing_its_receiver_is_set_aside() {
    let (sandbox, mut broker) = Sandbox::served();
    let script = format!("{RECORD}; ! tail -n1 log | grep poison || sleep 60");
    for attempt in 1..=5 {
        let server = sandbox.serve("w", &script);
        if attempt == 1 {
            for text in ["poison", "next"] {
                sandbox.send(&["w", text]);
            }
        }
        assert!(sandbox.await_lines("log", attempt).ends_with(&format!("poison {attempt}\n")));
        stop(&sandbox, server, Signal::KILL);
        broker.signal(Signal::TERM);
        broker.finish();
        broker = sandbox.broker(&[]);
    }
    let server = sandbox.serve("w", &script);
    assert!(sandbox.await_lines("log", 6).ends_with("poison 5\nnext 1\n"));
    assert!(server.printed("err").contains("set-aside"), "{}", server.printed("err"));
    eventually("it is kept and logged", || {
        let file = std::fs::read_dir(sandbox.dir().join("set-aside")).ok()?.next()?.ok()?;
        let kept = std::fs::read_to_string(file.path()).ok()?.contains("poison");
        (kept && sandbox.log().contains("message not handled")).then_some(())
    });
}

#[test]
fn what_a_paused_server_has_not_read_survives_a_restart_in_order() {
    for signal in [Signal::TERM, Signal::KILL] {
        let (sandbox, mut broker) = Sandbox::served();
        let mut server = sandbox.serve("w", RECORD);
        server.0.signal(Signal::STOP);
        for number in 0..100 {
            let text = format!("{number}\n{}", "x".repeat(20_000));
            assert_eq!(sandbox.send(&["w", &text]), "delivered");
        }
        broker.signal(signal);
        broker.finish();
        let _broker = sandbox.broker(&[]);
        server.0.signal(Signal::CONT);
        sandbox.await_lines("log", 100);
        sandbox.run(&["ask", "w", "100"]);
        assert_eq!(sandbox.await_lines("log", 101), first_attempts(101));
    }
}

#[test]
fn what_a_busy_server_was_sent_survives_the_death_of_both() {
    let (sandbox, mut broker) = Sandbox::served();
    let mut server = sandbox.serve("w", "sleep 60");
    for number in 0..200 {
        assert_eq!(sandbox.send(&["w", &number.to_string()]), "delivered");
    }
    broker.signal(Signal::KILL);
    broker.finish();
    server.0.signal(Signal::KILL);
    server.0.finish();
    let _broker = sandbox.broker(&[]);
    let _server = sandbox.serve("w", RECORD);
    assert_eq!(sandbox.await_lines("log", 200), first_attempts(200));
}

#[test]
fn a_send_that_the_disk_will_not_take_is_refused() {
    let (sandbox, _broker) = Sandbox::served();
    let _server = sandbox.serve("w", RECORD);
    // Unlike permissions, this stops root too.
    std::fs::write(sandbox.dir().join("mail"), "").unwrap();
    sandbox.run(&["send", "w", "lost"]).fails(1, "cannot store mail on its disk");
    std::fs::remove_file(sandbox.dir().join("mail")).unwrap();
    sandbox.send(&["w", "kept"]);
    assert_eq!(sandbox.await_lines("log", 1), "kept 1\n");
}

#[test]
fn a_handler_that_runs_out_of_time_names_the_flag() {
    let (sandbox, _broker) = Sandbox::served();
    let _server = sandbox.serve_with("w", &["--timeout", "100ms"], "sleep 70");
    sandbox.run(&["ask", "--timeout", "10m", "w", "go"]).fails(1, "`serve --timeout`");
}

#[test]
fn a_message_whose_handler_is_killed_is_set_aside_at_once() {
    let (sandbox, _broker) = Sandbox::served();
    let script = "text=$(cat); echo $text >>log; eval $text";
    let _server = sandbox.serve_with("w", &["--idle-timeout", "2s"], script);
    for text in ["sleep 70", "kill -KILL $$", "exit 3", "true"] {
        sandbox.send(&["w", text]);
    }
    assert_eq!(sandbox.await_lines("log", 4).lines().count(), 4);
    eventually("two are kept and counted", || {
        let counters = sandbox.run(&["status", "--json"]).json()["counters"].take();
        let kept = std::fs::read_dir(sandbox.dir().join("set-aside")).ok()?.count();
        (kept == 2 && counters["messages_lost"] == 2 && counters["queued_mail"] == 0).then_some(())
    });
}

#[test]
#[cfg(target_os = "linux")]
fn mail_stays_if_its_result_cannot_be_printed() {
    let (sandbox, _broker) = Sandbox::served();
    stop(&sandbox, sandbox.serve("w", ":"), Signal::TERM);
    sandbox.send(&["w", "job"]);
    let full = "exec $0 serve --as w -- cat >/dev/full";
    start(sandbox.command("bash").args(["-c", full, UNWEDGE])).finish().fails(1, "No space left");
    let _server = sandbox.serve("w", RECORD);
    assert_eq!(sandbox.await_lines("log", 1), "job 1\n");
}

#[test]
fn a_server_waits_for_the_reader_of_its_results() {
    use std::io::Read;

    let (sandbox, _broker) = Sandbox::served();
    stop(&sandbox, sandbox.serve("w", ":"), Signal::TERM);
    for _ in 0..3 {
        sandbox.send(&["w", "job"]);
    }
    let mut command =
        sandbox.unwedge(&["serve", "--as", "w", "--", "head", "-c", "100000", "/dev/zero"]);
    let mut server = Process::spawn(command.stdout(std::process::Stdio::piped()));
    // The pause is the input here: no result may be dropped, however long it lasts.
    std::thread::sleep(std::time::Duration::from_secs(7));
    assert_eq!(sandbox.run(&["status", "--json"]).json()["counters"]["queued_mail"], 3);
    server.stdout.take().unwrap().read_exact(&mut vec![0; 300_000]).unwrap();
}
