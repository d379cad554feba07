//! Children whose stdin and stdout are the caller's streams.

use std::io::ErrorKind;

use futures_lite::future::{or, zip};

use super::*;

async fn rest(mut stdout: PipedStdout) -> Vec<u8> {
    let mut rest = Vec::new();
    stdout.read_to_end(&mut rest).await.unwrap();
    rest
}

#[test]
fn large_answers_arrive_whole_while_stderr_is_drained_and_capped() {
    let script = "while read n; do seq 99999 >&2; yes $n | head -n 700000 | tr -d '\n'; echo; done";
    block_on(async {
        let command = Command::shell(script).max_output(100);
        let (server, mut stdin, stdout) = command.spawn_piped().unwrap();
        let mut stdout = BufReader::new(stdout);
        for digit in (0..20).map(|round| (round % 10).to_string()) {
            stdin.write_all(format!("{digit}\n").as_bytes()).await.unwrap();
            let mut answer = String::new();
            stdout.read_line(&mut answer).await.unwrap();
            assert!(answer == digit.repeat(700_000) + "\n", "{} bytes", answer.len());
        }
        let report = server.shutdown().await;
        check(&report, Outcome::Exited, "");
        let stderr = report.stderr();
        assert_eq!((stderr.total(), stderr.head().len() + stderr.tail().len()), (20 * 588_888, 100));
    });
}

#[test]
fn any_bytes_pass_through_in_order_after_those_given_at_the_start() {
    let mut bytes = vec![0; 20 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    block_on(async {
        let (first, later) = bytes.split_at(300_000);
        let (cat, mut stdin, stdout) = Command::new("cat").stdin(first).spawn_piped().unwrap();
        let feed = async move { stdin.write_all(later).await.unwrap() };
        assert!(zip(feed, rest(stdout)).await.1 == bytes);
        assert!(cat.wait().await.success());
    });
}

#[test]
fn a_slow_reader_holds_the_child_up_and_that_is_no_silence() {
    let site = Site::new();
    block_on(async {
        let command = site.shell("head -c 3000000 /dev/zero; touch done; sleep 60");
        let (running, _stdin, stdout) = command.idle_timeout(TIMEOUT).spawn_piped().unwrap();
        assert!(running.wait_for(TIMEOUT * 2).await.is_none() && !site.path("done").exists());
        assert_eq!(rest(stdout).await.len(), 3_000_000);
        check(&running.wait().await, Outcome::IdleTimedOut, "");
    });
}

#[test]
fn what_was_written_can_be_read_after_the_report() {
    block_on(async {
        let (running, mut stdin, stdout) = Command::shell("echo last").linger(AGES).spawn_piped().unwrap();
        check(&running.wait().await, Outcome::Exited, "");
        assert_eq!(rest(stdout).await, b"last\n");
        assert_eq!(stdin.write_all(b"?").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    });
}

#[test]
fn a_stdout_that_is_dropped_is_drained_and_capped() {
    block_on(async {
        let (running, ..) = Command::shell("seq 999999").max_output(4).spawn_piped().unwrap();
        check(&running.wait().await, Outcome::Exited, "1\n[truncated: 6888884 of 6888888 bytes omitted]\n9\n");
    });
}

#[test]
fn an_orphan_that_holds_only_stdout_is_ended() {
    let site = Site::new();
    block_on(async {
        let script = "setsid sh -c 'touch left; exec sleep 60' 2>&- & until [ -e left ]; do :; done";
        let (running, _stdin, stdout) = site.shell(script).linger(TIMEOUT).spawn_piped().unwrap();
        assert_eq!((rest(stdout).await.len(), running.wait().await.descendants_ended()), (0, 1));
        site.assert_empty();
    });
}

#[test]
fn both_streams_end_with_the_run_even_if_a_stranger_holds_them() {
    let site = Site::new();
    block_on(async {
        let script = "setsid sh -c 'touch left; exec sleep 60' <&0 & until [ -e left ]; do :; done";
        let (_running, mut stdin, stdout) = site.shell(script).portable().spawn_piped().unwrap();
        let (written, read) = zip(stdin.write_all(&[0; 999_999]), rest(stdout)).await;
        assert_eq!((written.unwrap_err().kind(), read.len()), (ErrorKind::BrokenPipe, 0));
        assert_eq!(site.processes().len(), 1);
    });
}

#[test]
fn a_write_fails_once_the_child_has_closed_its_stdin() {
    block_on(async {
        let (running, mut stdin, _stdout) = Command::shell("exec sleep 60 <&-").spawn_piped().unwrap();
        assert_eq!(stdin.write_all(&[0; 999_999]).await.unwrap_err().kind(), ErrorKind::BrokenPipe);
        assert!(!running.is_finished());
    });
}

#[test]
fn shutting_down_closes_stdin_then_sends_sigterm_then_sigkill() {
    let cases = [
        ("cat; exit 3", Outcome::Exited, Some(3), false),
        ("trap 'exit 4' TERM; cat; sleep 60 & wait", Outcome::Cancelled, Some(4), false),
        ("trap '' TERM; cat; sleep 60", Outcome::Cancelled, None, true),
    ];
    for (script, outcome, code, escalated) in cases {
        let site = Site::new();
        let report = block_on(async {
            let command = site.shell(script).grace(TIMEOUT * 2);
            let (server, mut stdin, mut stdout) = command.spawn_piped().unwrap();
            stdin.write_all(b"?").await.unwrap();
            stdout.read_exact(&mut [0]).await.unwrap();
            server.shutdown().await
        });
        assert_eq!((report.outcome(), report.code(), report.escalated()), (outcome, code, escalated));
        site.assert_empty();
    }
}

#[test]
fn dropping_the_handle_kills_the_tree_and_ends_a_read_that_waits() {
    let site = Site::new();
    block_on(async {
        let (running, _stdin, stdout) = site.shell("setsid sleep 60 & wait").spawn_piped().unwrap();
        let end = async {
            drop(running);
            std::future::pending().await
        };
        assert_eq!(or(rest(stdout), end).await, b"");
    });
    eventually("all are dead", || site.processes().is_empty());
}

#[test]
fn a_filter_that_waits_for_the_reader_outlasts_the_linger() {
    block_on(async {
        let command = Command::shell("exec > >(cat); head -c 120000 /dev/zero").linger(TIMEOUT);
        let (running, _stdin, stdout) = command.spawn_piped().unwrap();
        assert!(running.wait_for(TIMEOUT * 3).await.is_none());
        assert_eq!(rest(stdout).await.len(), 120_000);
        assert_eq!(running.wait().await.descendants_ended(), 0);
    });
}

#[test]
fn it_has_no_time_limit_unless_one_is_set() {
    block_on(async {
        let (unlimited, _stdin, _stdout) = Command::new("cat").spawn_piped().unwrap();
        // A report's `Debug` shows the limits that held, which saves waiting for a minute.
        let report = format!("{:?}", unlimited.shutdown().await);
        assert!(report.contains(&format!(" timeout: {:?},", Duration::MAX)), "{report}");
        let (limited, _stdin, _stdout) = Command::new("cat").timeout(TIMEOUT).spawn_piped().unwrap();
        assert_eq!(limited.wait().await.outcome(), Outcome::TimedOut);
    });
}

#[test]
fn silence_counts_from_the_last_output_that_the_caller_read() {
    block_on(async {
        let command = Command::shell("read; echo late; sleep 60");
        let (server, mut stdin, mut stdout) = command.spawn_piped().unwrap();
        pause(TIMEOUT).await;

        let asked = std::time::Instant::now();
        stdin.write_all(b"\n").await.unwrap();
        stdout.read_exact(&mut [0; 5]).await.unwrap();
        let pause_length = Duration::from_millis(100);
        server.pause().await;
        pause(pause_length).await;

        let silent_for = server.cancel().await.silent_for();
        assert!(silent_for + pause_length <= asked.elapsed(), "silent for {silent_for:?}");
    });
}
