//! A run's output and report, shared between its driver and its readers.
//!
//! This state has a lock of its own, apart from the driver's, and outlives the driver. So the output
//! can be read while the run goes on, and after it has ended.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use unwedge_core::run::internal::Transcript;
use unwedge_core::run::{Output, Stream};

use super::Report;
use crate::sync::lock;

/// A reference to the state that a run's driver writes and its readers wait on.
#[derive(Clone)]
pub(super) struct SharedOutput(Arc<Mutex<OutputState>>);

pub(super) struct OutputState {
    pub(super) transcript: Transcript,
    /// Set once, when the run has finished. The transcript is closed by then.
    report: Option<Report>,
    /// Whether a pause was asked for, and some processes may not be suspended yet.
    is_pausing: bool,
    /// The waker of each [`Watcher`] that is waiting, by the watcher's id.
    wakers: BTreeMap<u64, Waker>,
    next_watcher_id: u64,
}

impl OutputState {
    pub(super) fn is_finished(&self) -> bool {
        self.report.is_some()
    }
}

impl SharedOutput {
    pub(super) fn new(transcript: Transcript) -> Self {
        Self(Arc::new(Mutex::new(OutputState {
            transcript,
            report: None,
            is_pausing: false,
            wakers: BTreeMap::new(),
            next_watcher_id: 0,
        })))
    }

    /// Runs `operation` on the transcript, under the lock. This wakes no watcher, so that a driver
    /// can add several chunks and then [wake them](Self::wake_watchers) once.
    pub(super) fn with_transcript<T>(&self, operation: impl FnOnce(&mut Transcript) -> T) -> T {
        operation(&mut lock(&self.0).transcript)
    }

    /// A copy of what is kept of a stream so far.
    pub(super) fn snapshot(&self, stream: Stream) -> Output {
        lock(&self.0).transcript.output(stream)
    }

    pub(super) fn wake_watchers(&self) {
        let wakers = mem::take(&mut lock(&self.0).wakers);
        for waker in wakers.into_values() {
            waker.wake();
        }
    }

    /// Notes that the run's processes are being suspended for a pause.
    pub(super) fn begin_pausing(&self) {
        lock(&self.0).is_pausing = true;
    }

    /// Notes that no pause is under way any more, and wakes whoever waited for one.
    pub(super) fn end_pausing(&self) {
        let was_pausing = mem::replace(&mut lock(&self.0).is_pausing, false);
        if was_pausing {
            self.wake_watchers();
        }
    }

    /// Makes the report available, which marks the run as finished.
    pub(super) fn publish(&self, report: Report) {
        let earlier = lock(&self.0).report.replace(report);
        debug_assert!(earlier.is_none(), "a run has only one report");
        self.wake_watchers();
    }

    pub(super) fn is_finished(&self) -> bool {
        lock(&self.0).is_finished()
    }

    /// Waits for the report.
    pub(super) async fn report(&self) -> Report {
        let watcher = Watcher::new(self.clone());
        let check = |state: &mut OutputState| match &state.report {
            Some(report) => Poll::Ready(report.clone()),
            None => Poll::Pending,
        };
        poll_fn(|cx| watcher.poll(cx, check)).await
    }

    /// Waits until the processes of a paused run are suspended, or the run has finished.
    pub(super) async fn wait_while_pausing(&self) {
        let watcher = Watcher::new(self.clone());
        let check = |state: &mut OutputState| {
            if state.is_pausing && !state.is_finished() { Poll::Pending } else { Poll::Ready(()) }
        };
        poll_fn(|cx| watcher.poll(cx, check)).await;
    }
}

/// Lets one async task wait for changes to a run's output. Dropping it removes that task's waker, so
/// waits that are abandoned do not pile up.
pub(super) struct Watcher {
    output: SharedOutput,
    id: u64,
}

impl Watcher {
    pub(super) fn new(output: SharedOutput) -> Self {
        let mut state = lock(&output.0);
        let id = state.next_watcher_id;
        state.next_watcher_id += 1;
        drop(state);
        Self { output, id }
    }

    pub(super) fn output(&self) -> &SharedOutput {
        &self.output
    }

    /// Runs `check` under the lock. If that is pending, the task is woken at the next change.
    pub(super) fn poll<T>(
        &self,
        cx: &mut Context<'_>,
        check: impl FnOnce(&mut OutputState) -> Poll<T>,
    ) -> Poll<T> {
        let mut state = lock(&self.output.0);
        if let Poll::Ready(value) = check(&mut state) {
            return Poll::Ready(value);
        }
        let old_waker = state.wakers.insert(self.id, cx.waker().clone());
        // Dropping a waker may drop a task with a watcher in it, which would take this lock.
        drop(state);
        drop(old_waker);
        Poll::Pending
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        // As in `poll`, the waker is dropped only after the lock is released.
        let waker = lock(&self.output.0).wakers.remove(&self.id);
        drop(waker);
    }
}
