//! [`TreeDriver`]: runs the core's `TreeTracker` and `MemoryWatch` on the real clock and the real
//! process table. Any of its methods may block.
//!
//! While a run lasts, its driver is the [`Worker`] of a hand-off. After that, and in the keeper, the
//! caller runs a driver on its own thread with [`TreeDriver::execute`].
//!
//! A [`Reach`] tells the tracker whether to signal and wait for the run's daemons too.
//!
//! The keeper may be a `fork` of a host with threads, one of which may have held the logger's lock. So
//! nothing here may log.

use std::sync::Arc;
use std::time::Duration;

use unwedge_core::Instant;
use unwedge_core::run::internal::{
    Circumstances, MemoryWatch, Process, Roots, TreeCommand, TreeReport, TreeTracker,
};
use unwedge_core::run::{Diagnosis, Reach};

use super::handoff::{TreeRequest, TreeStatus, Worker};
use super::native::{Child, SystemTable};
use super::record::RunRecord;
use super::why::diagnose_members;
use super::{Effort, SystemKind};
use crate::clock::real_now;

/// How long processes get to die after SIGKILL, before they are reported as survivors. A large process
/// or a busy machine can need most of it. The report waits this long only if one really is left.
pub(crate) const SIGKILL_TIMEOUT: Duration = Duration::from_secs(1);

/// Drives the tracker of one run's processes.
pub(crate) struct TreeDriver {
    tracker: TreeTracker,
    system: SystemKind,
    table: SystemTable,
    /// Whether anyone waits for the tree to be empty. Until then, it is scanned only when the tracker
    /// or the memory limit needs that.
    awaits_empty: bool,
    memory_limit: Option<MemoryLimit>,
}

/// The state of a run's memory limit.
struct MemoryLimit {
    watch: MemoryWatch,
    next_check: Instant,
    /// Whether any check has found the run over the limit.
    was_exceeded: bool,
}

impl TreeDriver {
    /// A driver for a run that is under way in this process.
    pub(crate) fn for_child(child: Arc<Child>, record: RunRecord) -> Self {
        Self::for_table(record, SystemTable::for_child(child, record))
    }

    /// A driver for a run of which only the record is at hand.
    pub(crate) fn for_record(record: RunRecord) -> Self {
        Self::for_table(record, SystemTable::for_record(record))
    }

    /// A driver for the processes that a finished run has left running, and for all with its mark.
    pub(crate) fn for_kept(record: RunRecord, known: Vec<Process>) -> Self {
        // The run may have ended long ago, so the ids of its child, group and pipes are not trusted.
        // The caller wants all the kept processes ended, so the reach includes daemons.
        let tracker = TreeTracker::new(Roots { known, ..Roots::default() }, Reach::All);
        Self::new(record.system, SystemTable::for_mark(record), tracker)
    }

    fn for_table(record: RunRecord, table: SystemTable) -> Self {
        let tracker = TreeTracker::new(record.roots(table.group()), record.reach);
        Self::new(record.system, table, tracker)
    }

    fn new(system: SystemKind, table: SystemTable, tracker: TreeTracker) -> Self {
        Self { tracker, system, table, awaits_empty: false, memory_limit: None }
    }

    /// Measures the tree's memory from now on, and sets `over_memory` in the status once that is
    /// more than `bytes`.
    pub(crate) fn limit_memory(&mut self, bytes: u64) {
        self.memory_limit = Some(MemoryLimit {
            watch: MemoryWatch::new(bytes),
            next_check: Instant::ZERO,
            was_exceeded: false,
        });
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tracker.is_empty()
    }

    /// Scans the tree, and finds out what its members are waiting for.
    pub(crate) fn diagnose(&mut self, circumstances: &Circumstances, effort: Effort) -> Diagnosis {
        self.tracker.step(real_now(), &mut self.table);
        diagnose_members(self.system, self.tracker.live_members(), circumstances, effort)
    }

    /// Sends SIGSTOP to the child's group at once, without a scan.
    #[cfg(unix)]
    pub(crate) fn stop_group(&mut self) {
        use unwedge_core::run::internal::{ProcessTable, Signal};

        self.table.signal_group(Some(Signal::Stop));
    }

    /// Sends SIGTERM, and SIGKILL to whatever outlasts the grace. After SIGKILL, it waits up to
    /// `kill_timeout` for the tree to be empty.
    pub(crate) fn terminate_then_kill(&mut self, grace: Duration, kill_timeout: Duration) {
        Self::terminate_then_kill_all(std::slice::from_mut(self), grace, kill_timeout);
    }

    /// Like [`Self::terminate_then_kill`], for several trees side by side.
    pub(crate) fn terminate_then_kill_all(
        drivers: &mut [Self],
        grace: Duration,
        kill_timeout: Duration,
    ) {
        Self::execute_on_all(drivers, TreeCommand::Terminate, grace);
        for driver in drivers {
            if !driver.is_empty() {
                driver.execute(TreeCommand::Kill, kill_timeout);
            }
        }
    }

    /// Carries out a command on this thread, and then waits up to `timeout` for the tree to be empty.
    pub(crate) fn execute(&mut self, command: TreeCommand, timeout: Duration) {
        Self::execute_on_all(std::slice::from_mut(self), command, timeout);
    }

    /// Like [`Self::execute`], for several trees side by side.
    pub(crate) fn execute_on_all(drivers: &mut [Self], command: TreeCommand, timeout: Duration) {
        for driver in drivers.iter_mut() {
            driver.awaits_empty = true;
            driver.tracker.begin(real_now(), command);
        }

        // The timeout counts from the moment at which the command has been carried out in every tree.
        let mut deadline = None;
        loop {
            let mut next_turn = None;
            for driver in drivers.iter_mut() {
                next_turn = earliest(next_turn, driver.run_turn());
            }
            // Only an empty tree needs no further turn.
            let Some(mut wake_at) = next_turn else { return };

            let now = real_now();
            if deadline.is_none() && !drivers.iter().any(|driver| driver.tracker.is_busy()) {
                deadline = Some(now + timeout);
            }
            if let Some(deadline) = deadline {
                if now >= deadline {
                    return;
                }
                wake_at = wake_at.min(deadline);
            }
            std::thread::sleep(wake_at.duration_since(now));
        }
    }

    /// When the tree is next to be scanned. `None` means not before another request.
    fn next_scan(&self) -> Option<Instant> {
        let next_step = self.tracker.poll_timeout()?;
        // Each check of the memory needs a fresh list of the members.
        let next_check = self.memory_limit.as_ref().map(|limit| limit.next_check);
        if self.awaits_empty || self.tracker.needs_steps() {
            earliest(Some(next_step), next_check)
        } else {
            next_check
        }
    }

    fn check_memory_if_due(&mut self, now: Instant) {
        let Some(limit) = &mut self.memory_limit else { return };
        if now < limit.next_check {
            return;
        }

        let members: Vec<Process> = self.tracker.live_members().copied().collect();
        if limit.watch.check(|measure| self.table.memory(&members, measure)) {
            limit.was_exceeded = true;
        }
        limit.next_check = limit.watch.next_check(now, real_now());
    }
}

impl Worker for TreeDriver {
    fn begin(&mut self, request: TreeRequest, reach: Reach) {
        self.tracker.set_reach(reach);
        // Every other request comes after the child's exit or ends the run, which then waits for the
        // tree to empty.
        let run_goes_on =
            matches!(request, TreeRequest::Command(TreeCommand::Pause) | TreeRequest::Resume);
        if !run_goes_on {
            self.awaits_empty = true;
        }

        let now = real_now();
        match request {
            TreeRequest::Watch => self.tracker.schedule_step_now(now),
            TreeRequest::Diagnose(circumstances) => {
                let diagnosis = self.diagnose(&circumstances, Effort::BEFORE_A_STOP);
                self.tracker.set_diagnosis(diagnosis);
            }
            TreeRequest::Command(command) => self.tracker.begin(now, command),
            TreeRequest::Resume => self.tracker.resume(now, &mut self.table),
        }
    }

    fn run_turn(&mut self) -> Option<Instant> {
        let now = real_now();
        if self.next_scan().is_some_and(|due| now >= due) {
            self.tracker.step(now, &mut self.table);
        }
        self.check_memory_if_due(now);
        self.next_scan()
    }

    fn status(&self) -> TreeStatus {
        TreeStatus {
            busy: self.tracker.is_busy(),
            empty: self.tracker.is_empty(),
            over_memory: self.memory_limit.as_ref().is_some_and(|limit| limit.was_exceeded),
        }
    }

    fn report(&self) -> TreeReport {
        self.tracker.report()
    }
}

/// The earlier of two instants, where `None` means never.
fn earliest(first: Option<Instant>, second: Option<Instant>) -> Option<Instant> {
    match (first, second) {
        (Some(first), Some(second)) => Some(first.min(second)),
        (only, None) | (None, only) => only,
    }
}
