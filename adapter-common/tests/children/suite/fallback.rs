//! The code for a system that does not list its processes, such as a BSD or a strict sandbox.

use super::*;

#[test]
fn a_waiting_thread_sees_the_exit() {
    let command = Command::shell("seq 999999; exit 3").portable();
    let report = run(command.max_output(4));
    check(&report, Outcome::Exited, "1\n[truncated: 6888884 of 6888888 bytes omitted]\n9\n");
    assert_eq!(report.code(), Some(3));
}

#[test]
fn a_timeout_ends_the_group() {
    let site = Site::new();
    let command = site.shell("(trap '' TERM; sleep 60) & echo hi; wait").portable();
    let report = run(command.timeout(TIMEOUT).grace(Duration::from_millis(100)));
    check(&report, Outcome::TimedOut, "hi\n");
    assert_eq!((report.signal(), report.escalated()), (Some(15), true));
    site.assert_empty();
}

#[test]
fn a_leftover_in_the_group_is_ended() {
    let site = Site::new();
    let command = site.shell("sleep 60 & echo hi").grace(Duration::from_millis(100));
    check(&run(command.portable()), Outcome::Exited, "hi\n");
    site.assert_empty();
}

#[test]
fn one_that_left_the_group_survives_but_does_not_hold_up_the_run() {
    let site = Site::new();
    let script = "setsid bash -c 'touch left; exec sleep 60' & until [ -e left ]; do :; done";
    check(&run(site.shell(script).grace(AGES).portable()), Outcome::Exited, "");
    assert_eq!(site.processes().len(), 1);
}

#[test]
fn dropping_kills_the_group() {
    let site = Site::new();
    drop(block_on(when_ready(site.shell("sleep 60 & echo ready; wait").portable())));
    eventually("the group is dead", || site.processes().is_empty());
}

/// As on macOS, the thread's `waitid` also returns for a stop.
#[test]
fn a_stop_is_not_taken_for_the_exit() {
    let script = "(until ps -o stat= -p $$ | grep -q T; do :; done; sleep 0.1; kill -CONT $$) &
        kill -STOP $$; echo continued";
    check(&run(Site::new().shell(script).portable()), Outcome::Exited, "continued\n");
}

#[test]
fn what_needs_a_list_of_processes_is_refused() {
    let command = || Command::new("true").portable();
    for command in [command().max_memory(1 << 30), command().detached(Detached::Kill)] {
        let refusal = block_on(command.run()).unwrap_err().to_string();
        assert!(refusal.contains("need to list processes"), "{refusal}");
    }
}
