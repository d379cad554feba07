//! Children with a terminal of their own.

use std::os::unix::process::CommandExt;

use super::*;

fn on_a_terminal(site: &Site, script: &str) -> Command {
    site.shell(script).pty(TerminalSize::default())
}

#[test]
fn it_is_the_childs_controlling_terminal_however_that_is_started() {
    let (site, script) = (Site::new(), "[ -t 0 -a -t 1 -a -t 2 -a \"$TERM\" ] && echo yes >/dev/tty");
    let mut own = std::process::Command::new("bash");
    own.args(["-c", script]).process_group(0);
    for command in [site.shell(script), own.into(), site.shell(script).detached(Detached::Kill)] {
        check(&run(command.pty(TerminalSize::default())), Outcome::Exited, "yes\r\n");
    }
}

#[test]
fn its_size_can_change() {
    let site = Site::new();
    block_on(async {
        let script = "trap 'stty size; exit' WINCH; stty size; sleep 60 & wait";
        let running = when_ready(on_a_terminal(&site, script)).await;
        running.resize(TerminalSize { rows: 50, columns: 132 });
        check(&running.wait().await, Outcome::Exited, "24 80\r\n50 132\r\n");
    });
}

#[test]
fn output_is_capped_and_its_end_is_not_lost() {
    let site = Site::new();
    let report = run(on_a_terminal(&site, "seq 99999").max_output(6).linger(Duration::ZERO));
    check(&report, Outcome::Exited, "1\r\n[truncated: 688881 of 688887 bytes omitted]\n9\r\n");
}

#[test]
fn with_nobody_to_type_every_read_meets_the_end() {
    let site = Site::new();
    check(&run(on_a_terminal(&site, "cat; cat; read x </dev/tty; echo $?")), Outcome::Exited, "1\r\n");
}

#[test]
fn input_that_is_given_at_the_start_is_neither_echoed_nor_edited() {
    let site = Site::new();
    let command = on_a_terminal(&site, "echo $(wc -c)").stdin("\x03".repeat(9999));
    check(&run(command), Outcome::Exited, "9999\r\n");
}

#[test]
fn a_long_typed_line_arrives_whole() {
    let site = Site::new();
    // Some lengths end right at the end of a piece.
    let text: String = [100_000, 1000, 4000, 4001, 0].map(|length| "x".repeat(length) + "\n").concat();
    block_on(async {
        let running = when_ready(on_a_terminal(&site, "stty -echo; echo ready; cat >typed")).await;
        running.write(text.clone()).unwrap();
        running.close_stdin();
        check(&running.wait().await, Outcome::Exited, "ready\r\n");
    });
    let typed = std::fs::read_to_string(site.path("typed")).unwrap();
    assert!(typed == text, "{} of {} bytes", typed.len(), text.len());
}

#[test]
fn a_prompt_meets_the_idle_timeout() {
    let site = Site::new();
    let command = on_a_terminal(&site, "read -sp 'Password: '").idle_timeout(TIMEOUT);
    let report = block_on(async { command.spawn().unwrap().wait().await });
    check(&report, Outcome::IdleTimedOut, "Password: ");
}

#[test]
fn jobs_and_orphans_that_hold_it_are_ended() {
    let site = Site::new();
    let script = "trap '' HUP; set -m; sleep 60 & (setsid sh -c 'echo ready; exec sleep 60' &); wait";
    let command = on_a_terminal(&site, script);
    let report = block_on(async { when_ready(command).await.cancel().await });
    assert!(report.descendants_ended() >= 2 && report.survivors().is_empty(), "{report:?}");
    site.assert_empty();
}

/// macOS takes a terminal from everyone when the leader of its Unix session exits.
#[test]
#[cfg(target_os = "linux")]
fn a_kept_leftover_can_go_on_printing() {
    let site = Site::new();
    let script = "trap '' HUP; (until [ -e go ]; do sleep 0.02; done; seq 99999 && touch alive) &";
    let command = on_a_terminal(&site, script).background(Background::Keep).linger(Duration::ZERO);
    check(&run(command), Outcome::Exited, "");
    std::fs::write(site.path("go"), "").unwrap();
    eventually("it has printed more than a terminal holds", || site.path("alive").exists());
}

#[test]
fn an_interrupt_reaches_only_the_foreground_job_and_a_raw_reader_gets_the_key() {
    let site = Site::new();
    block_on(async {
        let script = "set -m; trap 'echo shell' INT
            perl -le '$SIG{INT} = sub { exit }; print q(job); sleep 1 for 1..60'
            stty raw -echo; echo raw; echo $(head -c 1 | od -An -tu1)";
        let running = on_a_terminal(&site, script).spawn().unwrap();
        let mut output = running.chunks();
        for awaited in ["job", "raw"] {
            output.read_until(awaited, AGES).await.unwrap();
            running.interrupt();
        }
        check(&running.wait().await, Outcome::Exited, "job\r\nraw\n3\n");
    });
}

#[test]
fn it_can_be_a_lossless_stream() {
    let site = Site::new();
    block_on(async {
        let command = on_a_terminal(&site, "read n; seq $n").max_output(0);
        let (running, mut stdin, mut stdout) = command.spawn_piped().unwrap();
        stdin.write_all(b"99999\n").await.unwrap();
        let mut all = Vec::new();
        stdout.read_to_end(&mut all).await.unwrap();
        assert_eq!((all.len(), running.wait().await.success()), (7 + 688_887, true));
    });
}

#[test]
fn a_job_of_a_shell_is_a_leftover() {
    let site = Site::new();
    let command = on_a_terminal(&site, "set -m; sleep 60 </dev/null >/dev/null 2>&1 &");
    assert_eq!(run(command.linger(Duration::from_millis(50))).descendants_ended(), 1);
    site.assert_empty();
}

#[test]
fn a_program_that_answers_each_key_still_becomes_idle() {
    let site = Site::new();
    let command = on_a_terminal(&site, "stty raw; exec perl -e 'syswrite STDOUT, ord while sysread STDIN, $_, 1'").idle_timeout(TIMEOUT);
    assert_eq!(run(command).outcome(), Outcome::IdleTimedOut);
}

#[test]
fn it_can_be_opened_again_after_all_streams_were_closed() {
    let site = Site::new();
    let command = on_a_terminal(&site, "exec <&- >&- 2>&-; sleep 0.1; echo late >/dev/tty");
    check(&run(command), Outcome::Exited, "late\r\n");
}

#[test]
fn an_interrupt_drops_what_was_typed_ahead() {
    let site = Site::new();
    block_on(async {
        let script = "trap 'read x; echo read $x; exit' INT; (echo ready; exec sleep 60) & wait";
        let running = when_ready(on_a_terminal(&site, script)).await;
        running.write("old\n".repeat(99_999)).unwrap();
        running.interrupt();
        running.write("new\n").unwrap();
        assert!(running.wait().await.stdout().text().ends_with("read new\r\n"));
    });
}
