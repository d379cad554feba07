//! [`TreeHandle`]: access to a run's processes from outside the run, also after it has finished.

use std::time::Duration;

use unwedge_core::run::internal::{Since, TreeCommand};

use super::driver::{SIGKILL_TIMEOUT, TreeDriver};
use super::keeper;
use super::record::RunRecord;

/// How long [`TreeHandle::is_empty`] waits for the two scans that must agree that a tree is empty.
/// It is a guess. If it is too short, the answer is "not empty", and the caller asks again later.
const CONFIRM_TIMEOUT: Duration = Duration::from_millis(20);

/// Internal: finds a run's processes in the way that its keeper would.
///
/// The guard uses it to measure its server's processor time, and the MCP server to end what its tools
/// have left running.
///
/// The handle holds nothing open, and each of its methods may block. *Jobs* are the leftovers that a
/// finished run has kept, and that the keeper still ends if the host dies.
#[derive(Clone, Copy, Debug)]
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
        let mut view = self.record.system.get().view(self.record.origin);
        let mut processes = view.started_since(Since::RunStart);
        processes.retain(|process| process.is_marked);
        view.cpu_time(&processes)
    }

    /// Whether all of the run's jobs have ended.
    pub fn is_empty(self) -> bool {
        let mut driver = TreeDriver::for_record(self.record);
        // Only the scans matter here. `List` is the one command that sends no signal.
        driver.execute(TreeCommand::List, CONFIRM_TIMEOUT);
        driver.is_empty()
    }

    /// Sends SIGTERM to the run's jobs, and SIGKILL to those that outlast the grace.
    pub fn end(self, grace: Duration) {
        TreeDriver::for_record(self.record).terminate_then_kill(grace, SIGKILL_TIMEOUT);
    }

    /// Tells the keeper to forget the run.
    ///
    /// Do this soon after the jobs have ended. The id of their process group may then pass to an
    /// unrelated group, which the keeper must not kill.
    pub fn unregister(self) {
        keeper::unregister(self.record.origin.mark);
    }
}
