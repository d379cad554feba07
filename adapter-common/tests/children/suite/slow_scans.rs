//! Runs whose scan of `/proc` blocks, because one process's `stat` is a FIFO.

use super::*;

const BLOCK: &str = "mkfifo fifo; mount --bind fifo /proc/$(<pid)/stat";
/// It lets later scans through, but not one that is blocked already.
const UNBLOCK: &str = "umount --lazy --no-canonicalize /proc/$(<pid)/stat";

fn bash(script: &str) -> std::process::Command {
    let mut bash = std::process::Command::new("bash");
    bash.args(["-c", script]);
    bash
}

/// Runs `body` in a host with mounts of its own, which must leave no process behind.
fn in_a_host(test: &str, body: fn()) {
    if !HAS_LINUX_AIDS {
        return eprintln!("skipped: no scan reads `/proc`");
    }
    let Some(host) = support::host(module_path!(), test) else { return body() };
    let unshare = ["unshare", "--map-root-user", "--mount"];
    let (site, probe_site) = (Site::new(), Site::new());
    let mut probe = support::wrapped(&unshare, &bash(&format!("echo $$ >pid; {BLOCK}")));
    if !probe.current_dir(probe_site.path("")).output().is_ok_and(|probe| probe.status.success()) {
        return eprintln!("skipped: this user cannot mount over a file in /proc");
    }
    support::assert_passes(support::wrapped(&unshare, &host).current_dir(site.path("")));
    eventually("no process is left", || site.processes().is_empty());
}

/// A child that cleans up at SIGTERM. Its own child, in another session, blocks the scan.
fn blocking_child() -> Command {
    Command::shell(format!(
        "trap 'sleep 0.1; echo bye; exit' TERM
        setsid bash -c 'echo $$ >pid; exec sleep 60' >&- 2>&- &
        until [ -s pid ]; do :; done; {BLOCK}; echo ready; wait"
    ))
}

#[test]
fn what_a_blocked_scan_has_missed_ends_with_the_host() {
    in_a_host("what_a_blocked_scan_has_missed_ends_with_the_host", || {
        let command = blocking_child().grace(Duration::ZERO).linger(Duration::ZERO);
        let report = block_on(async { when_ready(command).await.cancel().await });
        assert_eq!((report.outcome(), report.escalated()), (Outcome::Cancelled, true), "{report:?}");
        assert!(report.is_incomplete() && report.to_string().ends_with("may still be running"));
        assert!(bash(&format!("kill -0 $(<pid) && {UNBLOCK}")).status().unwrap().success());
    });
}

#[test]
fn a_scan_that_outlasts_the_grace_still_leaves_time_to_clean_up() {
    in_a_host("a_scan_that_outlasts_the_grace_still_leaves_time_to_clean_up", || {
        // Opening the FIFO returns once the scan has opened it too, and closing it lets the scan go on.
        let unblock = format!("exec 3>fifo; sleep 3.2; {UNBLOCK}");
        let (report, mut unblocker) = block_on(async {
            let running = when_ready(blocking_child().grace(Duration::from_secs(3))).await;
            let unblocker = support::wrapped(&["timeout", "20"], &bash(&unblock)).spawn().unwrap();
            (running.cancel().await, unblocker)
        });
        assert!(unblocker.wait().unwrap().success());
        check(&report, Outcome::Cancelled, "ready\nbye\n");
        assert!(!report.is_incomplete());
    });
}
