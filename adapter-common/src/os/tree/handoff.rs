//! [`Handoff`]: all that passes between a run and the worker that scans and signals its processes.
//!
//! The run is on the runtime and must not block. The worker reads `/proc`, and may block for long. So
//! the run only queues requests and reads the status that the worker has last published, under a lock
//! that the worker never holds while it works.
//!
//! Each request comes with a [`Reach`], which says whether it applies to the run's daemons too. That can
//! change during a run: by default daemons are left alone once the child has exited by itself.
//!
//! The loom tests, which try this code under many interleavings of its threads, compile this very file.
//! So it imports only the clock and the locks from this crate.
//!
//! # Invariants
//!
//! - From a request until the worker has carried it out, the status is busy and not empty. So the run
//!   never acts on what the worker found before the request.
//! - The worker carries out requests one at a time and in order. [`Handoff::run_worker`] returns only
//!   when none is left, even if the run closes the hand-off meanwhile.

use std::collections::VecDeque;
use std::sync::PoisonError;
use std::task::Waker;
use std::time::Duration;

use unwedge_core::Instant;
use unwedge_core::run::Reach;
use unwedge_core::run::internal::{Circumstances, TreeCommand, TreeReport};

use crate::clock::real_now;
use crate::sync::{Condvar, Mutex, MutexGuard, lock};

/// What a run asks of its worker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum TreeRequest {
    /// Scan the tree now, and go on scanning until it is empty.
    Watch,
    /// Find out what the processes are waiting for, as they are about to be stopped.
    Diagnose(Circumstances),
    Command(TreeCommand),
    /// End a pause.
    Resume,
}

/// The state of a process tree, as far as its run needs to know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TreeStatus {
    /// Whether some request is not yet carried out.
    pub(crate) busy: bool,
    /// Whether none of the run's processes is left.
    pub(crate) empty: bool,
    /// Whether the run has passed its memory limit.
    pub(crate) over_memory: bool,
}

impl TreeStatus {
    /// This status, corrected for a request that the worker has not begun.
    fn with_queued_request(self) -> Self {
        Self { busy: true, empty: false, ..self }
    }
}

/// The side of a hand-off that may block. It is a `TreeDriver`, except in the loom tests.
pub(super) trait Worker {
    /// Begins a request for the processes within `reach`. The worker is not busy when this is called.
    fn begin(&mut self, request: TreeRequest, reach: Reach);

    /// Does the work that is due, and returns when more is. `None` means not before another request.
    fn run_turn(&mut self) -> Option<Instant>;

    fn status(&self) -> TreeStatus;

    fn report(&self) -> TreeReport;
}

/// A worker, and the state that it shares with its run.
pub(super) struct Handoff<W> {
    /// Only the thread that runs the worker takes this lock, so nobody ever waits for it.
    worker: Mutex<W>,
    shared: Mutex<Shared>,
    /// Notified at each request, at each change of the status, and at the close.
    changed: Condvar,
}

#[derive(Default)]
struct Shared {
    /// The requests that the worker has not begun, each with the run's reach when it was made.
    requests: VecDeque<(TreeRequest, Reach)>,
    status: TreeStatus,
    /// The worker's report as of its latest turn.
    report: TreeReport,
    /// When that turn ended.
    last_turn: Option<Instant>,
    /// Wakes the run's async task at the next change of the status.
    waker: Option<Waker>,
    /// Whether the run has finished, and so will make no more requests.
    is_closed: bool,
}

/// The run's side. Only [`Self::block_until`] waits for the worker.
///
/// Wakers are dropped outside the lock. Dropping a waker can drop its async task, and with it a run,
/// which would then take the lock again.
impl<W: Worker> Handoff<W> {
    pub(super) fn new(worker: W) -> Self {
        Self {
            worker: Mutex::new(worker),
            shared: Mutex::new(Shared::default()),
            changed: Condvar::new(),
        }
    }

    /// Queues a request for the processes within `reach`.
    pub(super) fn request(&self, request: TreeRequest, reach: Reach) {
        let mut shared = lock(&self.shared);
        debug_assert!(!shared.is_closed, "the worker's thread may have ended");
        shared.requests.push_back((request, reach));
        shared.status = shared.status.with_queued_request();
        drop(shared);

        self.changed.notify_all();
    }

    /// Returns the status, and has `waker` woken when that next changes.
    pub(super) fn poll_status(&self, waker: &Waker) -> TreeStatus {
        let mut shared = lock(&self.shared);
        let old_waker = shared.waker.replace(waker.clone());
        let status = shared.status;
        debug_assert!(shared.requests.is_empty() || status.busy, "a queued request is not shown");
        drop(shared);

        drop(old_waker);
        status
    }

    /// Blocks until the status meets a condition, and returns whether it did before the deadline.
    pub(super) fn block_until(&self, deadline: Instant, condition: fn(TreeStatus) -> bool) -> bool {
        let mut shared = lock(&self.shared);
        while !condition(shared.status) {
            if real_now() >= deadline {
                return false;
            }
            shared = self.wait_for_change(shared, Some(deadline));
        }
        true
    }

    /// When the worker last finished a turn, if it has.
    pub(super) fn last_turn(&self) -> Option<Instant> {
        lock(&self.shared).last_turn
    }

    /// Returns the latest report. The worker's thread ends once it has carried out all requests.
    pub(super) fn close(&self) -> TreeReport {
        let mut shared = lock(&self.shared);
        shared.is_closed = true;
        let report = std::mem::take(&mut shared.report);
        let waker = shared.waker.take();
        drop(shared);

        drop(waker);
        self.changed.notify_all();
        report
    }
}

/// The worker's side.
impl<W: Worker> Handoff<W> {
    /// Runs the worker on this thread, until the hand-off is closed and all requests are carried out.
    pub(super) fn run_worker(&self) {
        loop {
            let next_turn = self.run_one_turn();
            let is_idle = !lock(&self.worker).status().busy;

            let shared = lock(&self.shared);
            if is_idle && !shared.requests.is_empty() {
                continue;
            }
            if is_idle && shared.is_closed {
                return;
            }
            drop(self.wait_for_change(shared, next_turn));
        }
    }

    /// Gives the worker the next request if it is idle, lets it work, and publishes what it has found.
    /// Returns when its next turn is due.
    pub(super) fn run_one_turn(&self) -> Option<Instant> {
        let mut worker = lock(&self.worker);
        if !worker.status().busy {
            let next_request = lock(&self.shared).requests.pop_front();
            if let Some((request, reach)) = next_request {
                worker.begin(request, reach);
            }
        }
        let mut next_turn = worker.run_turn();
        let mut status = worker.status();
        let report = worker.report();
        drop(worker);

        let mut shared = lock(&self.shared);
        if !shared.requests.is_empty() {
            if !status.busy {
                // The worker is free to begin the next request, so its next turn is already due.
                next_turn = Some(Instant::ZERO);
            }
            status = status.with_queued_request();
        }
        shared.report = report;
        shared.last_turn = Some(real_now());
        self.publish_status(shared, status);
        next_turn
    }

    /// Stores a status and unlocks. If the status has changed, it then wakes whoever waits for that.
    fn publish_status(&self, mut shared: MutexGuard<'_, Shared>, status: TreeStatus) {
        if status == shared.status {
            return;
        }
        shared.status = status;
        let waker = shared.waker.take();
        drop(shared);

        self.changed.notify_all();
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Unlocks until `changed` is notified or the deadline passes, and then locks again.
    fn wait_for_change<'a>(
        &self,
        shared: MutexGuard<'a, Shared>,
        deadline: Option<Instant>,
    ) -> MutexGuard<'a, Shared> {
        let timeout = match deadline {
            Some(deadline) => deadline.duration_since(real_now()),
            None => Duration::MAX,
        };
        let (shared, _timed_out) =
            self.changed.wait_timeout(shared, timeout).unwrap_or_else(PoisonError::into_inner);
        shared
    }
}
