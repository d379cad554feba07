//! `Report`, the result of a run.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use unwedge_core::run::{Cause, Limits, Output};
use unwedge_core::show_duration;

use super::Spill;

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The child exited by itself: see [`Report::code`].
    Exited,
    /// A signal that we did not send ended the child: see [`Report::signal`].
    Signaled,
    /// It was stopped at the timeout, whatever it then exited with.
    TimedOut,
    /// It was stopped after printing nothing for the idle timeout.
    IdleTimedOut,
    /// It was stopped at the caller's wish, or because its runtime shut down.
    Cancelled,
}

/// The account of a run. It displays as one line, such as `timed out after 5s`.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) cause: Cause,
    pub(super) status: Option<ExitStatus>,
    pub(super) limits: Limits,
    pub(super) escalated: bool,
    pub(super) duration: Duration,
    pub(super) stdout: Arc<Output>,
    pub(super) stderr: Arc<Output>,
    pub(super) ended: usize,
    pub(super) survivors: Vec<u32>,
    pub(super) spill: Option<Spill>,
}

impl Report {
    /// How the run ended.
    pub fn outcome(&self) -> Outcome {
        match self.cause {
            Cause::Exit if self.signal().is_some() => Outcome::Signaled,
            Cause::Exit => Outcome::Exited,
            Cause::Timeout => Outcome::TimedOut,
            Cause::Idle => Outcome::IdleTimedOut,
            _ => Outcome::Cancelled,
        }
    }

    /// Whether the child exited by itself with code 0.
    pub fn success(&self) -> bool {
        self.outcome() == Outcome::Exited && self.code() == Some(0)
    }

    /// The child's exit code, also after a timeout or a cancel. `None` if a signal ended it, if it
    /// survived, or if this process ignores SIGCHLD or reaped it elsewhere.
    pub fn code(&self) -> Option<i32> {
        self.status?.code()
    }

    /// The signal that ended the child, whoever sent it.
    pub fn signal(&self) -> Option<i32> {
        self.status?.signal()
    }

    /// Whether SIGKILL had to be sent, to the child or to a descendant.
    pub fn escalated(&self) -> bool {
        self.escalated
    }

    /// The time from the start to the end of the clean-up.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// What was kept of stdout, and of stderr too if the two were merged.
    pub fn stdout(&self) -> &Output {
        &self.stdout
    }

    /// What was kept of stderr.
    pub fn stderr(&self) -> &Output {
        &self.stderr
    }

    /// How many processes besides the child were ended. They are counted only on Linux.
    pub fn descendants_ended(&self) -> usize {
        self.ended
    }

    /// The pids that outlasted SIGKILL, such as those of another user's processes.
    pub fn survivors(&self) -> &[u32] {
        &self.survivors
    }

    /// What went into the spill file, if there was one.
    pub fn spill(&self) -> Option<&Spill> {
        self.spill.as_ref()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let timeout = show_duration(self.limits.timeout());
        let silence = show_duration(self.limits.idle_timeout().unwrap_or_default());
        let duration = show_duration(self.duration);
        match (self.outcome(), self.code(), self.signal()) {
            (Outcome::TimedOut, ..) => write!(f, "timed out after {timeout}"),
            (Outcome::IdleTimedOut, ..) => write!(f, "timed out after {silence} without output"),
            (Outcome::Cancelled, ..) => write!(f, "cancelled after {duration}"),
            (_, Some(code), _) => write!(f, "exited with code {code}"),
            (_, _, Some(signal)) => write!(f, "killed by signal {signal}"),
            _ => write!(f, "exited with an unknown status"),
        }?;
        match (self.cause, self.ended) {
            (Cause::Exit, 1) => write!(f, "; ended 1 leftover process")?,
            (Cause::Exit, count @ 2..) => write!(f, "; ended {count} leftover processes")?,
            _ => {}
        }
        if self.escalated {
            write!(f, "; SIGKILL was needed")?;
        }
        if !self.survivors.is_empty() {
            write!(f, "; could not end the pids {:?}", self.survivors)?;
        }
        Ok(())
    }
}
