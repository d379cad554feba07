use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;

use crate::support::*;

const STOPPABLE: &str = "trap 'echo stopped >>log; exit' TERM; echo started >>log; sleep 60 & wait";

#[test]
fn a_cancel_runs_down_a_chain_of_nested_asks() {
    let (sandbox, _broker) = Sandbox::served();
    let _chain = [("a", "$U ask b x"), ("b", "$U ask c x"), ("c", STOPPABLE)]
        .map(|(name, script)| sandbox.serve(name, script));
    for (round, signal) in [Signal::INT, Signal::KILL].into_iter().enumerate() {
        let mut asker = sandbox.start(&["ask", "a", "go"]);
        sandbox.await_lines("log", 2 * round + 1);
        asker.0.signal(signal);
        assert_eq!(asker.0.finish().code(), (signal == Signal::INT).then_some(130));
        assert!(sandbox.await_lines("log", 2 * round + 2).ends_with("started\nstopped\n"));
        sandbox.await_edges(0);
    }
}

#[test]
fn a_handler_ends_with_its_ask_and_one_for_an_ended_ask_never_starts() {
    let (sandbox, _broker) = Sandbox::served();
    let script = format!("case $(cat) in slow) {STOPPABLE};; *) echo ran >>log; echo quick;; esac");
    let _server = sandbox.serve_with("w", &["--timeout", "1h"], &script);
    let first = sandbox.start(&["ask", "--timeout", "8s", "w", "slow"]);
    sandbox.await_lines("log", 1);
    let mut second = sandbox.start(&["ask", "w", "queued behind it"]);
    sandbox.await_edges(2);
    second.0.signal(Signal::TERM);
    first.finish().fails(124, "timed out");
    assert_eq!(sandbox.run(&["ask", "w", "next"]).out, "quick\n");
    assert_eq!(sandbox.await_lines("log", 3), "started\nstopped\nran\n");
}

#[test]
fn a_signal_stops_the_handler_and_wakes_the_asker() {
    let (sandbox, _broker) = Sandbox::served();
    let mut server = sandbox.serve("worker", STOPPABLE);
    let asker = sandbox.start(&["ask", "worker", "go"]);
    sandbox.await_lines("log", 1);
    server.0.signal(Signal::TERM);
    assert_eq!(server.finish().code, 0);
    assert_eq!(sandbox.await_lines("log", 2), "started\nstopped\n");
    asker.finish().fails(5, "worker left");
}

#[test]
fn a_server_under_nohup_outlives_a_hangup_and_tells_what_a_stop_cuts_short() {
    let (sandbox, _broker) = Sandbox::served();
    let mut server = start(
        sandbox
            .command("nohup")
            .args([UNWEDGE, "serve", "--as", "w", "--", "bash", "-c", STOPPABLE]),
    );
    eventually("it serves", || server.printed("err").contains("serving").then_some(()));
    server.0.signal(Signal::HUP);
    sandbox.run(&["send", "--as", "me", "w", "go"]);
    sandbox.await_lines("log", 1);
    server.0.signal(Signal::TERM);
    server.finish().fails(0, "stopped in the middle of a message from me");
}

#[test]
fn a_failed_run_is_a_failed_reply_with_the_reason() {
    let (sandbox, _broker) = Sandbox::served();
    let _hangs =
        sandbox.serve_with("hangs", &["--timeout", "3s"], "printf '\\033[2Jworking' >&2; sleep 60");
    let ran = sandbox.run(&["ask", "hangs", "go"]);
    ran.fails(1, "timed out after 3s");
    assert!(ran.err.contains(&format!("sleep 60{SLEEPING}")), "{ran:?}");
    assert!(ran.err.contains("working") && !ran.err.contains('\x1b'), "{ran:?}");

    let missing = sandbox.start(&["serve", "--as", "missing", "--", "no-such-program"]);
    eventually("it serves", || missing.printed("err").contains("serving").then_some(()));
    sandbox.run(&["ask", "missing", "go"]).fails(1, "no-such-program");
}

#[test]
fn a_reply_too_large_for_a_frame_loses_only_its_middle() {
    let (sandbox, _broker) = Sandbox::served();
    let script = "echo first; yes '\"€' | head -c 1500000; echo last";
    let _server = sandbox.serve_with("big", &["--max-output", "8M"], script);
    let reply = sandbox.run(&["ask", "big", "go"]).out;
    assert!(reply.starts_with("first\n") && reply.ends_with("last\n") && reply.len() > 500_000);
    assert!(reply.contains("truncated") && reply.contains("of 1500011 bytes"));
}

#[test]
fn a_handler_gets_the_brokers_place_and_no_secret() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.unwedge(&["serve", "--as", "w", "--", "env"]);
    let vars = [("SECRET", "hunter2"), ("PI_INTERCOM_SCOPE_ID", "team")];
    let server = start(command.envs(vars));
    eventually("it serves", || server.printed("err").contains("serving").then_some(()));
    sandbox.run(&["ask", "w", ""]).fails(4, "no session");
    let env = sandbox.run(&["ask", "--scope", "team", "w", ""]).out;
    let dir = format!("UNWEDGE_DIR={}\n", sandbox.dir().display());
    assert!(
        env.contains(&dir) && env.contains("UNWEDGE_SCOPE=team\n") && !env.contains("hunter2"),
        "{env}"
    );
}

#[test]
fn a_server_whose_stderr_is_not_read_still_answers_and_stops() {
    let (sandbox, _broker) = Sandbox::served();
    let script = "[[ $(cat) == loud ]] && { seq 200000 >&2; exit 1; }; echo ok";
    let mut command = sandbox.unwedge(&["serve", "--as", "w", "--", "bash", "-c", script]);
    let mut server = Process::spawn(command.stderr(Stdio::piped()));
    let mut stderr = BufReader::new(server.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(stderr.next().unwrap().contains("serving as"));
    let flood = || {
        (0..8).for_each(|_| assert_eq!(sandbox.run(&["send", "w", "loud"]).code, 0));
        assert_eq!(sandbox.run(&["ask", "w", "still there?"]).out, "ok\n");
    };
    flood();

    // Once it is read again, it owns up to what it dropped.
    let reader =
        std::thread::spawn(move || (stderr.any(|line| line.contains("warnings are lost")), stderr));
    eventually("it tells", || {
        reader.is_finished().then_some(()).or_else(|| {
            sandbox.run(&["send", "w", "loud"]);
            sandbox.run(&["ask", "w", "done?"]);
            None
        })
    });
    let (told, _unread) = reader.join().unwrap();
    assert!(told);

    flood();
    server.signal(Signal::TERM);
    assert!(server.finish().success());
}

#[test]
fn sigkill_ends_a_handlers_other_groups_and_daemons() {
    let (sandbox, _broker) = Sandbox::served();
    let script = "set -m; sleep 600 & echo $!,$(setsid sleep 600 >&- 2>&- & echo $!) >pids; wait";
    let mut server = sandbox.serve("spreads", script);
    sandbox.send(&["spreads", "go"]);
    let pids = sandbox.await_lines("pids", 1);
    server.0.signal(Signal::KILL);
    eventually("both have ended", || {
        let ps = sandbox.command("ps").args(["-o", "stat=", "-p", pids.trim()]).output().unwrap();
        String::from_utf8_lossy(&ps.stdout)
            .lines()
            .all(|state| state.starts_with('Z'))
            .then_some(())
    });
}
