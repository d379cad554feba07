//! `Supervisor`, the state machine that decides when a run is signalled and when it is over.

use alloc::collections::VecDeque;

use super::{Background, Detached, Limits};
use crate::Instant;

/// What the driver must do to a run's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Action {
    /// Send SIGTERM, then SIGCONT, to them all.
    Terminate,
    /// Send SIGKILL to them all.
    Kill,
    /// Read what the pipes already hold, and report. No action follows.
    Finish,
}

/// What began the end of a run. The first one counts.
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

/// Which of the processes that a run has started are still its own, to signal and to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reach {
    /// All of them, daemons included.
    All,
    /// Those that have not detached fully.
    Attached,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Running { last_output: Instant },
    Lingering { until: Instant },
    Terminated { until: Instant },
    Killed { until: Instant },
    Finished,
}

/// Decides when a run is signalled and when it is over: within timeout + grace + linger, whatever
/// its processes do.
///
/// An input is noted before what is due is done, so a late timer does not turn a child that has
/// exited or spoken into a timeout, and does not shorten the grace.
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
    deadline: Instant,
    phase: Phase,
    cause: Option<Cause>,
    exited: bool,
    closed: bool,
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
            exited: false,
            closed: false,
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
        self.closed = true;
        self.handle_timeout(now);
    }

    /// The child has ended. Its descendants may still run, and hold the streams.
    pub fn handle_exit(&mut self, now: Instant) {
        self.exited = true;
        if let Phase::Running { .. } = self.phase {
            self.cause = Some(Cause::Exit);
            self.phase = Phase::Lingering { until: self.deadline.min(now + self.limits.linger) };
        }
        self.handle_timeout(now);
    }

    /// Leftovers are waiting for the caller to read their output, so the linger begins again.
    pub fn handle_backpressure(&mut self, now: Instant) {
        if let Phase::Lingering { until } = &mut self.phase {
            *until = self.deadline.min(now + self.limits.linger);
        }
        self.handle_timeout(now);
    }

    /// None of the run's processes is left. It counts only while [`Self::awaits_gone`].
    pub fn handle_gone(&mut self, now: Instant) {
        if self.awaits_gone() {
            self.finish();
        }
        self.handle_timeout(now);
    }

    /// The caller wants the run to end. The grace still applies.
    pub fn handle_cancel(&mut self, now: Instant) {
        self.handle_timeout(now);
        match self.phase {
            Phase::Running { .. } => self.terminate(now, Cause::Cancel),
            Phase::Lingering { .. } => self.end_linger(now),
            Phase::Terminated { .. } | Phase::Killed { .. } | Phase::Finished => {}
        }
        self.handle_timeout(now);
    }

    /// The run's processes have passed their memory limit. They get no grace, in which they would
    /// grow on.
    pub fn handle_memory_exceeded(&mut self, now: Instant) {
        self.handle_timeout(now);
        if !matches!(self.phase, Phase::Killed { .. } | Phase::Finished) && !self.keeps_leftovers()
        {
            self.cause.get_or_insert(Cause::Memory);
            self.kill(now);
        }
        self.handle_timeout(now);
    }

    /// Does what is due at `now`.
    pub fn handle_timeout(&mut self, now: Instant) {
        let lingering = matches!(self.phase, Phase::Lingering { .. });
        if lingering && self.closed && self.limits.background == Background::Keep {
            self.finish();
        }
        while let Some(due) = self.poll_timeout().filter(|due| now >= *due) {
            match self.phase {
                Phase::Running { .. } if due == self.deadline => {
                    self.terminate(now, Cause::Timeout);
                }
                Phase::Running { .. } => self.terminate(now, Cause::Idle),
                Phase::Lingering { .. } => self.end_linger(now),
                Phase::Terminated { .. } => self.kill(now),
                Phase::Killed { .. } | Phase::Finished => self.finish(),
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
            Phase::Running { last_output } => Some(match self.limits.idle_timeout {
                Some(idle) => self.deadline.min(last_output + idle),
                None => self.deadline,
            }),
            Phase::Lingering { until } | Phase::Terminated { until } | Phase::Killed { until } => {
                Some(until)
            }
            Phase::Finished => None,
        }
    }

    /// Whether [`Self::handle_gone`] would finish the run, so that it pays to look for processes.
    pub fn awaits_gone(&self) -> bool {
        match self.phase {
            // An open stream may have a writer that the driver cannot see.
            Phase::Lingering { .. } => self.closed,
            Phase::Terminated { .. } | Phase::Killed { .. } => self.exited,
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

    /// Whom an action is for. It changes at most once: when the child exits by itself.
    pub fn reach(&self) -> Reach {
        match self.limits.detached {
            Detached::Keep => Reach::Attached,
            Detached::Auto if self.cause == Some(Cause::Exit) => Reach::Attached,
            Detached::Auto | Detached::Kill => Reach::All,
        }
    }

    fn end_linger(&mut self, now: Instant) {
        match self.limits.background {
            Background::Kill => self.terminate(now, Cause::Exit),
            Background::Keep => self.finish(),
        }
    }

    fn terminate(&mut self, now: Instant, cause: Cause) {
        self.cause = Some(cause);
        self.actions.push_back(Action::Terminate);
        self.phase = Phase::Terminated { until: now + self.limits.grace };
    }

    fn kill(&mut self, now: Instant) {
        self.actions.push_back(Action::Kill);
        self.phase = Phase::Killed { until: now + self.limits.linger };
    }

    fn finish(&mut self) {
        self.actions.push_back(Action::Finish);
        self.phase = Phase::Finished;
    }
}
