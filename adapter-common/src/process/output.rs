//! A run's output and report, shared between its driver and its readers.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use unwedge_core::run::internal::Transcript;
use unwedge_core::run::{Output, Stream};

use super::Report;
use crate::sync::lock;

pub(super) struct OutputState {
    pub(super) transcript: Transcript,
    pub(super) report: Option<Report>,
    /// Whether a pause was asked for, and is not yet complete.
    pausing: bool,
    wakers: BTreeMap<u64, Waker>,
    watchers_made: u64,
}

#[derive(Clone)]
pub(super) struct SharedOutput(Arc<Mutex<OutputState>>);

impl SharedOutput {
    pub(super) fn new(transcript: Transcript) -> Self {
        let (report, pausing, wakers, watchers_made) = Default::default();
        let state = OutputState { transcript, report, pausing, wakers, watchers_made };
        Self(Arc::new(Mutex::new(state)))
    }

    pub(super) fn transcript<T>(&self, with: impl FnOnce(&mut Transcript) -> T) -> T {
        with(&mut lock(&self.0).transcript)
    }

    pub(super) fn snapshot(&self, stream: Stream) -> Output {
        self.transcript(|transcript| transcript.output(stream))
    }

    pub(super) fn wake_watchers(&self) {
        let wakers = std::mem::take(&mut lock(&self.0).wakers);
        wakers.into_values().for_each(Waker::wake);
    }

    pub(super) fn set_pausing(&self, pausing: bool) {
        if std::mem::replace(&mut lock(&self.0).pausing, pausing) != pausing {
            self.wake_watchers();
        }
    }

    pub(super) fn publish(&self, report: Report) {
        lock(&self.0).report = Some(report);
        self.wake_watchers();
    }

    pub(super) fn is_finished(&self) -> bool {
        lock(&self.0).report.is_some()
    }

    pub(super) async fn report(&self) -> Report {
        let watcher = Watcher::new(self.clone());
        poll_fn(|cx| watcher.poll(cx, |state| state.report.clone())).await
    }

    /// Waits until no pause is under way.
    pub(super) async fn settled(&self) {
        let watcher = Watcher::new(self.clone());
        let is_settled = |state: &OutputState| !state.pausing || state.report.is_some();
        poll_fn(|cx| watcher.poll(cx, |state| is_settled(state).then_some(()))).await;
    }
}

/// One waiter's place among the wakers, which it gives up when it is dropped.
pub(super) struct Watcher {
    output: SharedOutput,
    key: u64,
}

impl Watcher {
    pub(super) fn new(output: SharedOutput) -> Self {
        let mut state = lock(&output.0);
        state.watchers_made += 1;
        let key = state.watchers_made;
        drop(state);
        Self { output, key }
    }

    pub(super) fn output(&self) -> &SharedOutput {
        &self.output
    }

    /// Ready once `look` finds something.
    pub(super) fn poll<T>(
        &self,
        cx: &mut Context<'_>,
        look: impl FnOnce(&mut OutputState) -> Option<T>,
    ) -> Poll<T> {
        let mut state = lock(&self.output.0);
        if let Some(found) = look(&mut state) {
            return Poll::Ready(found);
        }
        let replaced = state.wakers.insert(self.key, cx.waker().clone());
        // Dropping a waker may drop a task, and its watchers with it.
        drop(state);
        drop(replaced);
        Poll::Pending
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let waker = lock(&self.output.0).wakers.remove(&self.key);
        drop(waker);
    }
}
