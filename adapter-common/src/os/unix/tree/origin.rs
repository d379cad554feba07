//! [`Origin`]: the part of a run's record by which Unix tells its processes from older ones.

use rustix::process::{Pid, getpid};

use super::{Mark, SystemKind};
use crate::os::sys;

/// When and where a run began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) start: StartTime,
    /// The run's mark. If the child was adopted, no process carries it, and it only names the run.
    pub(crate) mark: Mark,
    /// The host's Unix session. A process can found a new Unix session, but cannot join an existing
    /// one. So if one of the run's processes is in any other, all of that Unix session is the run's.
    pub(crate) host_session: Option<Pid>,
    /// The child, once it has started.
    pub(crate) child: Option<Pid>,
    /// A number for the child that no other process ever has, if the system gives one.
    pub(crate) child_unique_id: Option<u64>,
}

impl Origin {
    /// The origin of a run whose child is about to start.
    pub(crate) fn now(system: SystemKind) -> Self {
        Self::at(system.get().now())
    }

    /// The origin of a run whose child is already running.
    pub(crate) fn of_running(child: Pid, system: SystemKind) -> Self {
        Self::at(system.get().start_of(child))
    }

    fn at(start: StartTime) -> Self {
        let host_session = sys::session_of(getpid());
        Self { start, mark: Mark::random(), host_session, child: None, child_unique_id: None }
    }

    /// The child must not have been reaped.
    pub(crate) fn set_child(&mut self, child: Pid, system: SystemKind) {
        self.child = Some(child);
        self.child_unique_id = system.get().unique_id(child);
    }
}

/// A moment just before a run's child started. No process of the run is older.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StartTime {
    /// The time, in the clock ticks in which the system gives a process's start time.
    pub(crate) ticks: u64,
    /// How many pids this machine had handed out and freed again, as read at or before that moment.
    /// `linux/pid_order.rs` uses it to tell whether pids may have come full circle since.
    pub(crate) freed_pids: Option<u64>,
}
