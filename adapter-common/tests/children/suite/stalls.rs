//! A true outcome, whatever holds up the host and whoever else reaps its children.

use futures_lite::future::poll_once;
use rustix::process::{Pid, Signal, WaitOptions, wait};

use super::detached::DAEMON;
use super::*;

/// Starts a run, and then blocks its thread until the child has made the file `done` and `span` is
/// over. The runtime gets no turn meanwhile.
async fn stalled(site: &Site, command: Command, span: Duration) -> Report {
    let mut run = Box::pin(command.run());
    assert!(poll_once(&mut run).await.is_none());
    std::thread::sleep(span);
    eventually("the child is done", || site.path("done").exists());
    run.await.unwrap()
}

#[test]
fn a_child_that_exited_during_a_stall_keeps_its_outcome_and_its_daemon() {
    let site = Site::new();
    let script = format!("{DAEMON}; daemon; echo ok; (while kill -0 $$ && ! ps -o stat= -p $$ | grep -q Z; do :; done; touch done) >&- 2>&- & exit 3");
    let report = block_on(stalled(&site, site.shell(&script).timeout(TIMEOUT), TIMEOUT));
    check(&report, Outcome::Exited, "ok\n");
    assert_eq!((report.code(), report.kept().len()), (Some(3), 1), "{report:?}");
}

#[test]
fn a_child_that_printed_during_a_stall_was_not_idle() {
    let site = Site::new();
    let script = "for _ in {1..15}; do printf .; touch done; sleep 0.1; done";
    let report = block_on(stalled(&site, site.shell(script).idle_timeout(TIMEOUT), TIMEOUT));
    check(&report, Outcome::Exited, &".".repeat(15));
}

#[test]
fn a_child_that_printed_to_a_piped_stdout_during_a_stall_is_cancelled_and_not_idle() {
    block_on(async {
        let command = Command::shell("while printf .; do sleep 0.05; done").idle_timeout(TIMEOUT);
        let (running, _stdin, _stdout) = command.spawn_piped().unwrap();
        std::thread::sleep(TIMEOUT * 2);
        assert_eq!(running.cancel().await.outcome(), Outcome::Cancelled);
    });
}

#[test]
fn a_cancel_comes_too_late_for_a_child_whose_exit_was_not_yet_seen() {
    block_on(async {
        let running = Command::shell("exit 3").spawn().unwrap();
        let child = Pid::from_raw(running.id() as i32).unwrap();
        eventually("it has exited", || !support::is_alive(child));
        let report = running.cancel().await;
        assert_eq!((report.outcome(), report.code()), (Outcome::Exited, Some(3)));
    });
}

fn ignores_sigchld() -> bool {
    unwedge_adapter::internal::is_ignored(Signal::CHILD)
}

fn assert_each_status_is_known() {
    for code in 0..100 {
        let script = format!("exit {code}");
        let mut prepared = std::process::Command::new("sh");
        prepared.args(["-c", &script]);
        let mut commands = vec![Command::new("sh").args(["-c", &script])];
        if ignores_sigchld() {
            commands.push(prepared.into());
        }
        for command in commands {
            assert_eq!(run(command).code(), Some(code));
        }
    }
    assert_eq!(run(Command::shell("kill -USR1 $$")).signal(), Some(Signal::USR1.as_raw()));
}

#[test]
fn a_host_that_ignores_sigchld_gets_the_status() {
    if !support::keeps_a_reaped_childs_status() {
        return eprintln!("skipped: this system keeps no status of a reaped child");
    }
    if let Some(host) = support::host(module_path!(), "a_host_that_ignores_sigchld_gets_the_status") {
        let deaf = ["bash", "-c", r#"trap '' CHLD; exec "$0" "$@""#];
        return support::assert_passes(&mut support::wrapped(&deaf, &host));
    }
    assert!(ignores_sigchld());
    assert_each_status_is_known();
}

#[test]
fn a_host_that_reaps_every_child_gets_the_status() {
    if !support::keeps_a_reaped_childs_status() {
        return eprintln!("skipped: this system keeps no status of a reaped child");
    }
    if let Some(mut host) = support::host(module_path!(), "a_host_that_reaps_every_child_gets_the_status") {
        return support::assert_passes(&mut host);
    }
    std::thread::spawn(|| {
        loop {
            let _ = wait(WaitOptions::empty());
        }
    });
    assert_each_status_is_known();
}
