//! The defaults and the extremes of a run's limits, on fake time.

use std::time::Duration;

use unwedge_core::Instant;
use unwedge_core::run::{Action, Capture, Detached, Limits, Reach, Supervisor};

#[test]
fn by_default_daemons_are_the_runs_until_its_child_exits_by_itself() {
    for (detached, while_running, after_exit) in [
        (Detached::default(), Reach::All, Reach::Attached),
        (Detached::Keep, Reach::Attached, Reach::Attached),
        (Detached::Kill, Reach::All, Reach::All),
    ] {
        let running = Supervisor::new(Instant::ZERO, Limits::default().with_detached(detached));
        assert_eq!(running.reach(), while_running);

        let mut stopped = running.clone();
        stopped.handle_cancel(Instant::ZERO);
        stopped.handle_exit(Instant::ZERO);
        assert_eq!(stopped.reach(), while_running);

        let mut hung_up = running.clone();
        hung_up.handle_hangup_in_pause(Instant::ZERO);
        assert_eq!(hung_up.reach(), while_running);

        let mut exited = running;
        exited.handle_exit(Instant::ZERO);
        exited.handle_cancel(Instant::ZERO);
        assert_eq!(exited.reach(), after_exit);
    }
}

#[test]
fn the_defaults_are_a_minute_two_seconds_half_a_second_and_a_mebibyte() {
    let mut run = Supervisor::new(Instant::ZERO, Limits::default());
    let steps = [(60_000, Action::Terminate), (62_000, Action::Kill), (62_500, Action::Finish)];
    for (millis, action) in steps {
        let due = Instant::ZERO + Duration::from_millis(millis);
        assert_eq!(run.poll_timeout(), Some(due));
        run.handle_timeout(due);
        assert_eq!(run.poll_action(), Some(action));
    }
    assert_eq!(Capture::DEFAULT_CAP, 1_048_576);
}

#[test]
fn limits_beyond_the_clock_saturate() {
    let never = Limits::default().with_timeout(Duration::MAX).with_idle_timeout(Duration::MAX);
    assert_eq!((never.timeout(), never.idle_timeout()), (Duration::MAX, Some(Duration::MAX)));
    let mut run = Supervisor::new(Instant::ZERO + Duration::from_secs(1), never);
    run.handle_timeout(Instant::ZERO + Duration::from_secs(100 * 365 * 86_400));
    assert_eq!(run.poll_action(), None);
}

#[test]
fn a_late_sigterm_leaves_half_the_grace_but_cannot_put_off_sigkill_for_long() {
    let at = |millis| Instant::ZERO + Duration::from_millis(millis);
    let mut run = Supervisor::new(at(0), Limits::default());
    run.handle_cancel(at(0));
    assert_eq!(run.poll_action(), Some(Action::Terminate));

    for (sent, kill) in [(1_000, 2_000), (1_500, 2_500), (4_000, 5_000), (6_900, 7_000)] {
        run.handle_late_sigterm(at(sent));
        run.handle_timeout(at(sent));
        assert_eq!((run.poll_action(), run.poll_timeout()), (None, Some(at(kill))));
    }
    run.handle_late_sigterm(at(7_000));
    run.handle_timeout(at(7_000));
    assert_eq!(run.poll_action(), Some(Action::Kill));
}
