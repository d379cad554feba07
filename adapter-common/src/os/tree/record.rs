//! [`RunRecord`]: all that it takes to find a run's processes.
//!
//! A record is plain data and holds nothing open. So the host can send it to its keeper, and can keep
//! it after the run has finished.

use rustix::process::Pid;
use unwedge_core::run::Reach;
use unwedge_core::run::internal::{Pipe, Roots};

use super::pids::to_core;
use super::{Mark, SystemKind};

/// All that it takes to find a run's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RunRecord {
    pub(super) system: SystemKind,
    pub(super) origin: Origin,
    /// The run's stdout and stderr.
    pub(super) pipes: [Option<Pipe>; 2],
    /// Whether the child leads a Unix session with a terminal of its own.
    pub(super) has_terminal: bool,
    /// Whether ending the run now would end its daemons too ([`Reach::All`]), or leave them alone
    /// ([`Reach::Attached`]).
    pub(super) reach: Reach,
    /// Whether `reach` is to become [`Reach::Attached`] if the child exits now. That is so under
    /// `Detached::Auto`, until the host has handled the exit or begun to end the run. The keeper uses
    /// this to make the change itself when the host is stalled.
    pub(super) exit_spares_daemons: bool,
    /// Whether the child has been reaped, so that its pid may have passed to another process.
    pub(super) child_is_reaped: bool,
}

impl RunRecord {
    /// What a tracker starts its scans from.
    ///
    /// `group` is the child's pid, or `None` if that number may by now name an unrelated group.
    pub(super) fn roots(&self, group: Option<Pid>) -> Roots {
        let group = group.map(to_core);
        Roots {
            group,
            session: if self.has_terminal { group } else { None },
            pipes: self.pipes.into_iter().flatten().collect(),
            known: Vec::new(),
        }
    }
}

/// When and where a run began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(super) start: StartTime,
    /// The run's mark. If the child was adopted, no process carries it, and it only names the run.
    pub(super) mark: Mark,
    /// The host's Unix session. A process can found a new Unix session, but cannot join an existing
    /// one. So if one of the run's processes is in any other, all of that Unix session is the run's.
    pub(super) host_session: Option<Pid>,
    /// The child, once it has started.
    pub(super) child: Option<Pid>,
}

/// A moment just before a run's child started. No process of the run is older.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StartTime {
    /// The time, in the clock ticks in which the system gives a process's start time.
    pub(super) ticks: u64,
    /// How many pids this machine had handed out and freed again, as read at or before that moment.
    /// `linux/pid_order.rs` uses it to tell whether pids may have come full circle since.
    pub(super) freed_pids: Option<u64>,
}
