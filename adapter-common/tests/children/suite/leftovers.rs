//! Processes that outlive the child.

use super::*;

const LINGER: Duration = Duration::from_millis(100);

#[test]
fn a_leftover_is_ended_after_the_linger_and_reported() {
    for leftover in ["sleep 60", "sleep 60 >/dev/null 2>&1", "setsid sleep 60"] {
        let site = Site::new();
        let report = run(site.shell(&format!("{leftover} & echo hi")).linger(LINGER).grace(AGES));
        check(&report, Outcome::Exited, "hi\n");
        assert!(report.success() && report.duration() >= LINGER);
        assert_eq!(report.to_string(), "exited with code 0; ended 1 leftover process");
        site.assert_empty();
    }
}

#[test]
fn a_clean_exit_does_not_wait_for_the_linger() {
    let report = run(Site::new().shell("exit 3").timeout(AGES * 2).linger(AGES));
    check(&report, Outcome::Exited, "");
    assert_eq!((report.to_string(), report.success()), ("exited with code 3".into(), false));
}

#[test]
fn output_within_the_linger_is_kept() {
    let report = run(Site::new().shell("(sleep 0.1; echo late) & exit").linger(AGES));
    check(&report, Outcome::Exited, "late\n");
    assert_eq!(report.descendants_ended(), 0);
}

#[test]
fn a_leftover_that_prints_for_ever_cannot_stretch_the_linger() {
    let site = Site::new();
    let report = run(site.shell("trap '' TERM; yes >&2 & echo hi").linger(LINGER).grace(LINGER));
    assert_eq!((report.success(), &*report.stdout().text()), (true, "hi\n"));
    assert!(report.escalated() && report.duration() < AGES);
    eventually("it is dead", || site.processes().is_empty());
}

#[test]
#[cfg(target_os = "linux")]
fn what_the_pipe_holds_is_read_even_with_no_linger() {
    let site = Site::new();
    // 1031 is F_SETPIPE_SZ. The pipe then holds more than the driver reads in one turn.
    let script = "sleep 60 & echo $$ >pid; until [ -e go ]; do sleep 0.01; done
        exec perl -e 'fcntl STDOUT, 1031, 1 << 20 or die; print q(x) x 900000'";
    let command = site.shell(script).linger(Duration::ZERO).background(Background::Keep);
    let report = block_on(async {
        let mut run = Box::pin(command.run());
        assert!(futures_lite::future::poll_once(&mut run).await.is_none());
        std::fs::write(site.path("go"), "").unwrap();
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let stat = || read(format!("/proc/{}/stat", read(site.path("pid")).trim()).into());
        eventually("the child has exited, unseen", || stat().contains(") Z "));
        // This lets the reactor see the exit, while nothing polls the run.
        pause(Duration::from_millis(20)).await;
        run.await.unwrap()
    });
    assert_eq!(report.stdout().total(), 900_000, "output was lost: {:?}", report.stderr().text());
}

#[test]
fn a_daemon_that_detached_fully_is_left_alone() {
    let site = Site::new();
    let report = run(site.shell("setsid sleep 60 >/dev/null 2>&1 & echo hi").linger(AGES));
    check(&report, Outcome::Exited, "hi\n");
    assert_eq!((report.descendants_ended(), site.processes().len()), (0, 1));
}

#[test]
fn a_kept_leftover_can_go_on_printing() {
    let site = Site::new();
    let script =
        "(until [ -e go ]; do sleep 0.02; done; seq 99999 && seq 99999 >&2 && touch alive) &";
    let report = run(site.shell(script).background(Background::Keep).linger(LINGER));
    check(&report, Outcome::Exited, "");
    std::fs::write(site.path("go"), "").unwrap();
    eventually("it has printed more than a pipe holds", || site.path("alive").exists());
}

#[test]
fn a_timeout_ends_even_those_that_would_be_kept() {
    let site = Site::new();
    let command = site.shell("sleep 60 & sleep 60").background(Background::Keep);
    check(&run(command.timeout(TIMEOUT)), Outcome::TimedOut, "");
    site.assert_empty();
}
