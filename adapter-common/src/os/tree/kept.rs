//! [`KeptProcesses`]: the processes that a finished run has left running, so that they can be ended later.

use std::time::Duration;

use unwedge_core::run::internal::{Process, TreeCommand, TreeReport};

use super::driver::{SIGKILL_TIMEOUT, TreeDriver};
use super::handoff::Worker;
use super::record::RunRecord;

/// The processes that a finished run has left running.
///
/// This holds nothing open. It stays safe to use however late, since it knows the processes only by
/// the run's mark and by their start times, which a reused pid does not share.
#[derive(Clone, Debug)]
pub(crate) struct KeptProcesses {
    record: RunRecord,
    processes: Vec<Process>,
}

impl KeptProcesses {
    /// Returns `None` if the run has left no process running.
    pub(super) fn new(record: RunRecord, mut processes: Vec<Process>) -> Option<Self> {
        if processes.is_empty() {
            return None;
        }
        // Without its start time, a process could not be told from a later one with the same pid. Even
        // if that leaves the list empty, the run's mark may still lead to the processes.
        processes.retain(|process| process.started.is_some());
        Some(Self { record, processes })
    }

    /// Ends the processes and all that they have started since, as a timeout would. It blocks.
    ///
    /// SIGKILL follows SIGTERM after `grace`. After that, it waits for them to die for `linger`, but for
    /// no less than [`SIGKILL_TIMEOUT`], so that a linger of zero does not report the dying as survivors.
    pub(crate) fn end(self, grace: Duration, linger: Duration) -> TreeReport {
        let mut driver = TreeDriver::for_kept(self.record, self.processes);
        driver.terminate_then_kill(grace, linger.max(SIGKILL_TIMEOUT));
        driver.execute(TreeCommand::List, Duration::ZERO);
        driver.report()
    }
}
