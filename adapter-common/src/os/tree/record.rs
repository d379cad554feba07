//! [`RunRecord`]: all that it takes to find a run's processes.
//!
//! A record is plain data and holds nothing open. So the host can send it to its keeper, and can keep
//! it after the run has finished.

use unwedge_core::run::Reach;
use unwedge_core::run::internal::{Pid, Pipe, Roots};

use super::SystemKind;
use super::native::Origin;

/// All that it takes to find a run's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RunRecord {
    pub(crate) system: SystemKind,
    pub(crate) origin: Origin,
    /// The run's stdout and stderr.
    pub(crate) pipes: [Option<Pipe>; 2],
    /// Whether the ids in `pipes` may have passed to other pipes. Holding one then counts only together
    /// with the run's mark.
    pub(crate) pipe_ids_are_free: bool,
    /// Whether the child leads a Unix session with a terminal of its own.
    pub(crate) has_terminal: bool,
    /// Whether ending the run now would end its daemons too ([`Reach::All`]), or leave them alone
    /// ([`Reach::Attached`]).
    pub(crate) reach: Reach,
    /// Whether `reach` is to become [`Reach::Attached`] if the child exits now. That is so under
    /// `Detached::Auto`, until the host has handled the exit or begun to end the run. The keeper uses
    /// this to make the change itself when the host is stalled.
    pub(crate) exit_spares_daemons: bool,
    /// Whether the child has been reaped, so that its pid may have passed to another process.
    pub(crate) child_is_reaped: bool,
}

impl RunRecord {
    /// What a tracker starts its scans from.
    ///
    /// `group` is the child's pid, or `None` if that number may by now name an unrelated group.
    pub(crate) fn roots(&self, group: Option<Pid>) -> Roots {
        Roots {
            group,
            session: if self.has_terminal { group } else { None },
            pipes: self.pipes.into_iter().flatten().collect(),
            known: Vec::new(),
        }
    }
}
