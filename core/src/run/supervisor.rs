//! `Supervisor`, the state machine that decides when a run is signalled and when it is over.
//!
//! A run only moves forward through its phases, and each phase but the last has a deadline. That is
//! why every run ends:
//!
//! | Phase | Begins when | When its deadline passes |
//! | --- | --- | --- |
//! | `Running` | The child starts | SIGTERM, for the timeout or the idle timeout |
//! | `Lingering` | The child exits by itself | SIGTERM to the leftovers, or the finish if they are kept |
//! | `Terminated` | SIGTERM is sent | SIGKILL |
//! | `Killed` | SIGKILL is sent | The finish, whatever is still alive |
//! | `Finished` | | |
//!
//! Three events shorten this path. A cancel brings SIGTERM forward, passing the memory limit skips
//! to SIGKILL, and the run finishes early once its processes are gone (see
//! [`Supervisor::awaits_gone`]). Two events put off a deadline, but never past the timeout: output
//! restarts the idle timeout, and a caller that is slow to read the leftovers' output restarts the
//! linger. One puts off SIGKILL, by a few seconds at most: a SIGTERM that is slow to be sent.

use alloc::collections::VecDeque;
use core::time::Duration;

use super::{Background, Detached, Limits};
use crate::Instant;

/// How long SIGKILL can be put off for a late SIGTERM. It is a guess at when the driver is stuck.
const MAX_KILL_DELAY: Duration = Duration::from_secs(5);

/// What the driver must do to a run's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Action {
    /// Send SIGTERM, then SIGCONT, to all of the run's processes.
    Terminate,
    /// Send SIGKILL to all of the run's processes.
    Kill,
    /// Read what the pipes already hold, and report. No action follows.
    Finish,
}

/// Why a run ends. If several causes arise, the first one counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The child ended before we signalled it.
    Exit,
    /// The timeout passed.
    Timeout,
    /// The child was silent for the idle timeout.
    Idle,
    /// The caller cancelled.
    Cancel,
    /// The run's processes passed their memory limit.
    Memory,
}

/// Which of the processes that a run has started are signalled and waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reach {
    /// All of them, daemons included.
    All,
    /// All but the daemons, which have [detached](Detached) fully.
    Attached,
}

/// How far a run has come. The module's comment has the order of the phases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Phase {
    /// The child runs, and has not been signalled. The idle timeout counts from `last_output`.
    Running {
        last_output: Instant,
    },
    /// The child has exited by itself, and its leftovers have time to do so too.
    Lingering {
        until: Instant,
    },
    /// SIGTERM was ordered, and the grace is running. It is never put off past `latest`.
    Terminated {
        until: Instant,
        latest: Instant,
    },
    /// SIGKILL was sent, and the processes have the linger to disappear.
    Killed {
        until: Instant,
    },
    Finished,
}

/// Decides when a run is signalled and when it is over: within timeout + grace + linger, whatever
/// its processes do. Only the driver can make it later: by running late, or by being slow to send SIGTERM.
///
/// Output and an exit are recorded before any deadline is checked. So if the driver runs late, a
/// child that has exited meanwhile is not timed out, and one that has printed is not taken for idle.
/// The grace counts from the moment at which SIGTERM is actually ordered, so a late driver does not
/// shorten it. A driver that is slow to carry out the order can [ask for more](Self::handle_late_sigterm).
///
/// # Invariants
///
/// - A run has a cause exactly when it is past its first phase, and the cause never changes.
/// - A run lingers only after its child has exited by itself, and never past the timeout.
/// - A run whose leftovers are kept is never signalled.
/// - Each action is ordered at most once, and none follows [`Action::Finish`].
///
/// # Example
///
/// ```
/// use core::time::Duration;
/// use unwedge_core::Instant;
/// use unwedge_core::run::{Action, Cause, Limits, Supervisor};
///
/// let limits = Limits::default().with_timeout(Duration::from_secs(5));
/// let mut run = Supervisor::new(Instant::ZERO, limits);
/// // A child that nothing can end still lets the run finish.
/// for action in [Action::Terminate, Action::Kill, Action::Finish] {
///     run.handle_timeout(run.poll_timeout().unwrap());
///     assert_eq!(run.poll_action(), Some(action));
/// }
/// assert_eq!(run.cause(), Some(Cause::Timeout));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Supervisor {
    limits: Limits,
    /// When the timeout passes.
    deadline: Instant,
    phase: Phase,
    cause: Option<Cause>,
    child_has_exited: bool,
    /// See [`Self::handle_hangup_in_pause`].
    pause_ended_child: bool,
    streams_are_closed: bool,
    /// The actions that the driver has yet to fetch.
    actions: VecDeque<Action>,
}

impl Supervisor {
    /// Supervises a child that started at `now`.
    pub fn new(now: Instant, limits: Limits) -> Self {
        Self {
            limits,
            deadline: now + limits.timeout,
            phase: Phase::Running { last_output: now },
            cause: None,
            child_has_exited: false,
            pause_ended_child: false,
            streams_are_closed: false,
            actions: VecDeque::new(),
        }
    }

    /// Bytes came on either stream.
    pub fn handle_output(&mut self, now: Instant) {
        if let Phase::Running { last_output } = &mut self.phase {
            *last_output = now;
        }
        self.handle_timeout(now);
    }

    /// The last of the output streams has ended. The child may still run.
    pub fn handle_closed(&mut self, now: Instant) {
        self.streams_are_closed = true;
        self.handle_timeout(now);
    }

    /// The child has ended. Its descendants may still run, and hold the streams.
    pub fn handle_exit(&mut self, now: Instant) {
        self.child_has_exited = true;
        if let Phase::Running { .. } = self.phase {
            self.cause = Some(Cause::Exit);
            self.begin_linger(now);
        }
        self.handle_timeout(now);
    }

    /// Like [`Self::handle_exit`], for a child that died of SIGHUP while the run was paused.
    ///
    /// A kernel can hang up a group because it has stopped members. The child has then had no chance to
    /// end its daemons, so they are not spared.
    pub fn handle_hangup_in_pause(&mut self, now: Instant) {
        self.pause_ended_child = true;
        self.handle_exit(now);
    }

    /// Leftovers are waiting for the caller to read their output, so the linger begins again.
    pub fn handle_backpressure(&mut self, now: Instant) {
        if let Phase::Lingering { .. } = self.phase {
            self.begin_linger(now);
        }
        self.handle_timeout(now);
    }

    /// SIGTERM is still being sent, or was until now. The processes get at least half of the grace from
    /// here, so that a slow scan does not cost them their clean-up, and a quick one changes nothing.
    ///
    /// Call this before any other method at `now`, as those would order a SIGKILL that is due.
    pub fn handle_late_sigterm(&mut self, now: Instant) {
        if let Phase::Terminated { until, latest } = &mut self.phase {
            *until = (now + self.limits.grace / 2).clamp(*until, *latest);
        }
    }

    /// None of the run's processes is left. This is ignored unless [`Self::awaits_gone`].
    pub fn handle_gone(&mut self, now: Instant) {
        if self.awaits_gone() {
            self.finish();
        }
        self.handle_timeout(now);
    }

    /// The caller wants the run to end. The grace still applies, and if the child has already exited
    /// by itself, leftovers that are to be kept live on.
    pub fn handle_cancel(&mut self, now: Instant) {
        // A timeout that has already passed came first, so it is the cause.
        self.handle_timeout(now);
        match self.phase {
            Phase::Running { .. } => self.terminate(now, Cause::Cancel),
            Phase::Lingering { .. } => self.end_linger(now),
            Phase::Terminated { .. } | Phase::Killed { .. } | Phase::Finished => {}
        }
        // With a grace of zero, SIGKILL is due at once.
        self.handle_timeout(now);
    }

    /// The run's processes have passed their memory limit. They get no grace, because they could
    /// go on growing during it.
    pub fn handle_memory_exceeded(&mut self, now: Instant) {
        // A timeout that has already passed came first, so it is the cause.
        self.handle_timeout(now);
        let is_past_sigkill = matches!(self.phase, Phase::Killed { .. } | Phase::Finished);
        if is_past_sigkill || self.keeps_leftovers() {
            return;
        }

        if self.cause.is_none() {
            self.cause = Some(Cause::Memory);
        }
        self.kill(now);
        // With a linger of zero, the finish is due at once.
        self.handle_timeout(now);
    }

    /// Does what is due at `now`.
    pub fn handle_timeout(&mut self, now: Instant) {
        // When leftovers are kept, the linger only waits for their output.
        let is_lingering = matches!(self.phase, Phase::Lingering { .. });
        if is_lingering && self.keeps_leftovers() && self.streams_are_closed {
            self.finish();
        }

        while let Some(due) = self.poll_timeout()
            && due <= now
        {
            match self.phase {
                Phase::Running { .. } => {
                    let cause = if due == self.deadline { Cause::Timeout } else { Cause::Idle };
                    self.terminate(now, cause);
                }
                Phase::Lingering { .. } => self.end_linger(now),
                Phase::Terminated { .. } => self.kill(now),
                Phase::Killed { .. } => self.finish(),
                Phase::Finished => break,
            }
        }
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When to call [`Self::handle_timeout`]. `None` only once the run has finished.
    pub fn poll_timeout(&self) -> Option<Instant> {
        match self.phase {
            Phase::Running { last_output } => match self.limits.idle_timeout {
                Some(idle_timeout) => Some(self.deadline.min(last_output + idle_timeout)),
                None => Some(self.deadline),
            },
            Phase::Lingering { until }
            | Phase::Terminated { until, .. }
            | Phase::Killed { until } => Some(until),
            Phase::Finished => None,
        }
    }

    /// Whether [`Self::handle_gone`] would finish the run, so that it pays to look for processes.
    pub fn awaits_gone(&self) -> bool {
        match self.phase {
            // While a stream is open, some process can still write to it, even if the driver's scan
            // has found none. Its output gets the rest of the linger.
            Phase::Lingering { .. } => self.streams_are_closed,
            // The report needs the child's exit status, so the exit must have been seen first.
            Phase::Terminated { .. } | Phase::Killed { .. } => self.child_has_exited,
            Phase::Running { .. } | Phase::Finished => false,
        }
    }

    /// Why the run is ending, once it is.
    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    /// Whether the processes that remain at the finish are meant to live on.
    pub fn keeps_leftovers(&self) -> bool {
        self.cause == Some(Cause::Exit) && self.limits.background == Background::Keep
    }

    /// Which processes an action is for. This changes at most once: when the child exits by itself.
    pub fn reach(&self) -> Reach {
        let exited_by_itself = self.cause == Some(Cause::Exit) && !self.pause_ended_child;
        match self.limits.detached {
            Detached::Keep => Reach::Attached,
            Detached::Auto if exited_by_itself => Reach::Attached,
            Detached::Auto | Detached::Kill => Reach::All,
        }
    }

    /// Internal: for tests. Panics unless the invariants about the phase and the cause hold. The
    /// test must check the order of the actions, since they are gone once it has fetched them.
    #[doc(hidden)]
    pub fn assert_invariants(&self) {
        let is_running = matches!(self.phase, Phase::Running { .. });
        assert_eq!(self.cause.is_none(), is_running, "the cause does not fit the phase");
        if let Phase::Lingering { until } = self.phase {
            assert!(self.child_has_exited, "it lingers while the child runs");
            assert_eq!(self.cause, Some(Cause::Exit), "it lingers after it was stopped");
            assert!(until <= self.deadline, "it lingers past the timeout");
        }
        let is_signalled = matches!(self.phase, Phase::Terminated { .. } | Phase::Killed { .. });
        assert!(!(is_signalled && self.keeps_leftovers()), "kept leftovers were signalled");
    }

    fn begin_linger(&mut self, now: Instant) {
        self.phase = Phase::Lingering { until: self.deadline.min(now + self.limits.linger) };
    }

    fn end_linger(&mut self, now: Instant) {
        match self.limits.background {
            Background::Kill => self.terminate(now, Cause::Exit),
            Background::Keep => self.finish(),
        }
    }

    fn terminate(&mut self, now: Instant, cause: Cause) {
        debug_assert!(self.cause.is_none_or(|first| first == cause), "the cause has changed");
        self.cause = Some(cause);
        self.actions.push_back(Action::Terminate);
        let until = now + self.limits.grace;
        self.phase = Phase::Terminated { until, latest: until + MAX_KILL_DELAY };
    }

    fn kill(&mut self, now: Instant) {
        debug_assert!(self.cause.is_some(), "a run is killed only for a cause");
        self.actions.push_back(Action::Kill);
        self.phase = Phase::Killed { until: now + self.limits.linger };
    }

    fn finish(&mut self) {
        debug_assert_ne!(self.phase, Phase::Finished, "a run finishes only once");
        self.actions.push_back(Action::Finish);
        self.phase = Phase::Finished;
    }
}
