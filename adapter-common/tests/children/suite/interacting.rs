//! Writing to a child and reading from it, through pipes and through a terminal.

use std::pin::pin;

use futures_lite::future::poll_once;

use super::*;

fn both_ways(command: impl Fn() -> Command) -> [Command; 2] {
    [command().open_stdin(), command().pty(TerminalSize::default())].map(Command::clean)
}

#[test]
fn python_is_interrupted_and_goes_on() {
    let site = Site::new();
    let python = || Command::new("python3").args(["-qiu"]).env("HOME", site.path("")).env("TERM", "dumb");
    for command in both_ways(python) {
        block_on(async {
            let python = command.grace(AGES).spawn().unwrap();
            let mut output = python.chunks();
            let mut enter = async |line: &str, awaited| {
                python.write(line).unwrap();
                output.read_until(awaited, AGES).await.unwrap().to_string()
            };
            enter("", ">>> ").await;
            enter("x = 6\n", ">>> ").await;
            enter("exec('print(x * 111)\\nwhile True: pass')\n", "666").await;
            python.interrupt();
            assert!(enter("", ">>> ").await.contains("KeyboardInterrupt"));
            enter("x * 7\n", "42\n").await;
            assert!(python.shutdown().await.success());
        });
    }
}

#[test]
fn closing_ends_the_input_after_what_was_written() {
    for command in both_ways(|| Command::shell("echo $(wc -c); echo $(wc -c)").timeout(AGES)) {
        block_on(async {
            let running = command.spawn().unwrap();
            running.write("line\n".repeat(30_000) + "unfinished").unwrap();
            running.close_stdin();
            assert_eq!(running.write("more"), Err(WriteError::Closed));
            let report = running.wait().await;
            assert!(report.success() && report.stdout().text().ends_with("150010\n0\n"), "{report}");
        });
    }
}

#[test]
fn a_child_that_does_not_read_holds_up_neither_a_write_nor_an_interrupt() {
    for command in both_ways(|| Command::new("sleep").arg("60")) {
        block_on(async {
            let running = command.spawn().unwrap();
            running.write("line\n".repeat(999_999)).unwrap();
            assert_eq!(running.write("more"), Err(WriteError::Full));
            running.interrupt();
            assert_eq!(running.wait_for(AGES).await.unwrap().signal(), Some(2));
            assert_eq!(running.write("more"), Err(WriteError::Closed));
        });
    }
}

#[test]
fn stdin_is_open_only_where_someone_can_write_to_it() {
    check(&run(Command::new("cat").open_stdin().timeout(AGES)), Outcome::Exited, "");
    let refused = block_on(async { Command::new("sleep").arg("60").spawn().unwrap().write("?") });
    assert_eq!(refused, Err(WriteError::NotOpen));
}

#[test]
fn a_read_ends_at_its_size_at_its_time_or_with_the_run() {
    block_on(async {
        let running = Command::shell("printf 'abc€def'; read; echo end").open_stdin().spawn().unwrap();
        let (mut output, start) = (running.chunks(), std::time::Instant::now());
        assert_eq!(output.read(AGES, 5).await.text(), "abc");
        assert_eq!(output.read(Duration::from_millis(50), 99).await.text(), "€def");
        assert_eq!(output.read(Duration::ZERO, 99).await.text(), "");
        running.write("\n").unwrap();
        assert_eq!(output.read(AGES, 99).await.text(), "end\n");
        assert!(start.elapsed() < AGES && running.is_finished());
    });
}

#[test]
fn read_some_returns_at_the_first_output() {
    let script = "read; printf 'abc€def'; read";
    for command in [Command::shell(script), Command::shell(script).clean()] {
        block_on(async {
            let running = command.open_stdin().spawn().unwrap();
            let mut output = running.chunks();
            assert_eq!(output.read_some(Duration::from_millis(20), 99).await.text(), "");

            running.write("\n").unwrap();
            assert_eq!(output.read_some(None, 5).await.text(), "abc");
            assert_eq!(output.read_some(None, 99).await.text(), "€def");
            assert!(!running.is_finished());

            running.close_stdin();
            assert_eq!(output.read_some(None, 99).await.text(), "");
            assert!(running.is_finished());
        });
    }
}

#[test]
fn a_wait_that_fails_has_the_end_of_the_unread_output() {
    block_on(async {
        let script = "echo first; seq 9999; printf 'Password: '; read";
        let running = Command::shell(script).open_stdin().clean().spawn().unwrap();
        running.chunks().read_until("Password: ", AGES).await.unwrap();
        let mut output = running.chunks();
        let error = output.read_until("$ ", Duration::ZERO).await.unwrap_err();
        assert_eq!(error.latest_output().len(), 4096);
        assert!(error.latest_output().ends_with("9999\nPassword: "));

        assert!(output.read_until("9998\n", AGES).await.unwrap().text().starts_with("first\n"));
        let error = output.read_until("$ ", Duration::ZERO).await.unwrap_err();
        assert_eq!(error.latest_output(), "9999\nPassword: ");
    });
}

#[test]
fn a_wait_that_fails_or_is_dropped_reads_nothing() {
    block_on(async {
        let running = when_ready(Command::shell("echo starting; read; echo broken").open_stdin()).await;
        let mut output = running.chunks();
        assert!(poll_once(output.read(AGES, 99)).await.is_none());
        assert!(poll_once(output.read_until("ready", AGES)).await.is_none());
        let late = output.read_until("ready", Duration::from_millis(20)).await.unwrap_err();
        assert_eq!(late.to_string(), r#""ready" did not appear within 20ms"#);
        running.close_stdin();
        assert!(matches!(output.read_until("ready", AGES).await, Err(ReadError::Ended { .. })));
        assert_eq!(output.read(AGES, 99).await.text(), "starting\nbroken\n");
    });
}

#[test]
fn a_text_is_found_after_a_flood_and_the_gap_is_told() {
    block_on(async {
        let server = Command::shell("seq 999999; echo ready; sleep 60").max_output(16).spawn().unwrap();
        let excerpt = server.chunks().read_until("ready", AGES).await.unwrap();
        assert_eq!(excerpt.text(), "1\n2\n3\n4\n[truncated: 6888878 bytes omitted]\n9\nready");
        assert_eq!(excerpt.missed(), 6_888_878);
    });
}

/// Prints nothing until its input ends, and then `READY` between two floods.
fn floods() -> Command {
    let script = "read; seq 200000; printf REA; printf 'DY\n'; seq 200000";
    Command::shell(script).open_stdin().max_output(30_000).timeout(AGES)
}

#[test]
fn searches_that_wait_see_what_falls_to_the_cap() {
    for keep in [Keep::Ends, Keep::Head, Keep::Tail] {
        for command in [floods(), floods().clean(), floods().pty(TerminalSize::default())] {
            block_on(async {
                let running = command.keep(keep).spawn().unwrap();
                let mut first = running.chunks();
                let mut second = running.chunks();
                let mut ready = pin!(first.read_until("READY", AGES));
                let mut number = pin!(second.read_until("123456", AGES));
                assert!(poll_once(&mut ready).await.is_none());
                assert!(poll_once(&mut number).await.is_none());

                // Neither is polled again until all is over, as on a busy machine.
                running.close_stdin();
                running.wait().await;
                assert!(ready.await.unwrap().text().ends_with(" bytes omitted]\nREADY"));
                assert!(number.await.unwrap().text().ends_with(" bytes omitted]\n123456"));
            });
        }
    }
}

#[test]
fn a_search_that_begins_too_late_says_what_it_missed() {
    block_on(async {
        let script = "seq 9999; echo READY; seq 9999; echo flooded; read";
        let running = Command::shell(script).open_stdin().max_output(100).spawn().unwrap();
        running.chunks().read_until("flooded\n", AGES).await.unwrap();
        let mut output = running.chunks();
        let missed = "but 97690 bytes of output were missed because of the cap";

        let late = output.read_until("READY", Duration::from_millis(20)).await.unwrap_err();
        assert_eq!(late.to_string(), format!(r#""READY" was not seen within 20ms, {missed}"#));
        running.close_stdin();
        let ended = output.read_until("READY", AGES).await.unwrap_err();
        assert_eq!(ended.to_string(), format!(r#""READY" was not seen before the run ended, {missed}"#));
    });
}

#[test]
fn a_search_that_waits_sees_clean_text_that_is_overwritten_at_once() {
    block_on(async {
        let command = Command::shell(r"read; printf 'READY\r\033[Kserving\n'");
        let running = command.open_stdin().clean().spawn().unwrap();
        let mut output = running.chunks();
        let mut ready = pin!(output.read_until("READY", AGES));
        assert!(poll_once(&mut ready).await.is_none());
        running.close_stdin();
        assert_eq!(ready.await.unwrap().text(), "READY");
        check(&running.wait().await, Outcome::Exited, "READY\nserving\n");
    });
}

#[test]
fn a_search_that_is_dropped_leaves_nothing_behind() {
    block_on(async {
        let running = Command::shell(r"read; printf '1\r2'").open_stdin().clean().spawn().unwrap();
        assert!(poll_once(running.chunks().read_until("1", AGES)).await.is_none());
        running.close_stdin();
        // A search that still waited would have kept its text from being overwritten.
        assert_eq!(running.wait().await.stdout().bytes(), b"2");
    });
}
