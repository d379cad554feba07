//! [`TreeHandle`]: access to a run's processes from outside the run, also after it has finished.

use std::time::Duration;

use unwedge_core::run::internal::{Circumstances, Tense, TreeCommand};
use unwedge_core::run::{Diagnosis, Reach};

use super::Effort;
use super::driver::{SIGKILL_TIMEOUT, TreeDriver};
use super::native::{SystemTable, keeper};
use super::record::RunRecord;
use crate::os::threads;

/// How long [`TreeHandle::is_empty`] waits for the two scans that must agree that a tree is empty.
/// It is a guess. If it is too short, the answer is "not empty", and the caller asks again later.
const CONFIRM_TIMEOUT: Duration = Duration::from_millis(20);

/// Internal: finds a run's processes in the way that its keeper would.
///
/// The guard uses it to measure its server's processor time, and [`Jobs`](super::Jobs) to end what
/// runs have left running.
///
/// The handle holds nothing open, and its methods may block. *Jobs* are the leftovers that a
/// finished run has kept, and that the keeper still ends if the host dies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeHandle {
    record: RunRecord,
}

impl TreeHandle {
    pub(super) fn new(record: RunRecord) -> Self {
        Self { record }
    }

    /// The processor time of the processes that carry the run's mark, and of the children that they have
    /// reaped. It is `None` if no such process is found, as on a system that cannot list processes.
    pub fn cpu_time(self) -> Option<Duration> {
        SystemTable::for_mark(self.record).cpu_time()
    }

    /// What the run's processes are waiting for.
    pub(crate) fn diagnose(self, circumstances: &Circumstances) -> Diagnosis {
        TreeDriver::for_record(self.record).diagnose(circumstances, Effort::ON_DEMAND)
    }

    /// What the run's processes, or its jobs, are waiting for now. This does not block.
    pub async fn why(self) -> Diagnosis {
        let circumstances = Circumstances { tense: Tense::Present, ..Circumstances::default() };
        threads::unblock(move || self.diagnose(&circumstances)).await
    }

    /// A handle on the same run that leaves out its daemons.
    #[must_use]
    pub fn without_daemons(self) -> Self {
        Self { record: RunRecord { reach: Reach::Attached, ..self.record } }
    }

    /// Whether all of the run's jobs have ended.
    pub(super) fn is_empty(self) -> bool {
        let mut driver = TreeDriver::for_record(self.record);
        // Only the scans matter here. `List` is the one command that sends no signal.
        driver.execute(TreeCommand::List, CONFIRM_TIMEOUT);
        driver.is_empty()
    }

    /// Sends SIGTERM to the jobs of these runs, and SIGKILL to those that outlast the grace.
    pub(super) fn end_all(trees: &[Self], grace: Duration) {
        let mut drivers: Vec<_> =
            trees.iter().map(|tree| TreeDriver::for_record(tree.record)).collect();
        TreeDriver::terminate_then_kill_all(&mut drivers, grace, SIGKILL_TIMEOUT);
        for tree in trees {
            tree.unregister();
        }
    }

    /// Tells the keeper to forget the run.
    ///
    /// Do this soon after the jobs have ended. The id of their process group may then pass to an
    /// unrelated group, which the keeper must not kill.
    pub(super) fn unregister(self) {
        keeper::unregister(self.record.origin.mark);
    }
}
