//! A run's output and report, shared between its driver and its readers.

use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use futures_lite::StreamExt;
use unwedge_core::run::{Capture, Output, Piece};

use super::Report;
use crate::sync::lock;

/// One of a child's output streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stream {
    /// Standard output, and standard error too if the two are merged.
    Stdout,
    /// Standard error.
    Stderr,
}

/// The next part of a run's output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Chunk {
    /// Bytes that the child wrote. No character is split between two chunks.
    #[non_exhaustive]
    Data {
        /// Where it wrote them.
        stream: Stream,
        /// The bytes.
        bytes: Vec<u8>,
    },
    /// Bytes that fell to the cap before this reader came for them.
    #[non_exhaustive]
    Missed {
        /// Where they were written.
        stream: Stream,
        /// How many.
        count: u64,
    },
}

struct OutputState {
    captures: [Capture; 2],
    report: Option<Report>,
    /// Whether a pause was asked for, and is not yet complete.
    pausing: bool,
    wakers: BTreeMap<u64, Waker>,
    watchers_made: u64,
}

#[derive(Clone)]
pub(super) struct SharedOutput(Arc<Mutex<OutputState>>);

impl SharedOutput {
    pub(super) fn new(capture: Capture) -> Self {
        let captures = [capture.clone(), capture];
        let (report, pausing, wakers, watchers_made) = Default::default();
        Self(Arc::new(Mutex::new(OutputState { captures, report, pausing, wakers, watchers_made })))
    }

    pub(super) fn capture<T>(&self, stream: Stream, with: impl FnOnce(&mut Capture) -> T) -> T {
        with(&mut lock(&self.0).captures[stream as usize])
    }

    pub(super) fn snapshot(&self, stream: Stream) -> Output {
        self.capture(stream, |capture| capture.output())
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
        let mut state = lock(&self.0);
        state.captures.iter_mut().for_each(Capture::close);
        state.report = Some(report);
        drop(state);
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
struct Watcher {
    output: SharedOutput,
    key: u64,
}

impl Watcher {
    fn new(output: SharedOutput) -> Self {
        let mut state = lock(&output.0);
        state.watchers_made += 1;
        let key = state.watchers_made;
        drop(state);
        Self { output, key }
    }

    /// Ready once `look` finds something.
    fn poll<T>(
        &self,
        cx: &mut Context<'_>,
        look: impl FnOnce(&OutputState) -> Option<T>,
    ) -> Poll<T> {
        let mut state = lock(&self.output.0);
        if let Some(found) = look(&state) {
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

/// Follows a run's output from its start, and ends when the run has. It is also a `futures` stream.
///
/// It reads from what the run keeps, so it never holds up the child, and buffers nothing. A reader
/// always gets the head. One that then falls behind by more than the tail is told what it missed.
pub struct Chunks {
    watcher: Watcher,
    offsets: [u64; 2],
    /// The streams take turns, so that a flood on one does not hide the other.
    order: [Stream; 2],
    read: fn(&Capture, u64) -> Option<Piece>,
}

impl Chunks {
    pub(super) fn new(output: SharedOutput) -> Self {
        let order = [Stream::Stdout, Stream::Stderr];
        Self { watcher: Watcher::new(output), offsets: [0; 2], order, read: Capture::read }
    }

    /// Gives only each stream's head: bytes that are sure to start its [`Output`] in the report.
    #[must_use]
    pub fn head_only(self) -> Self {
        Self { read: Capture::read_head, ..self }
    }

    /// The next chunk, or `None` after the last. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Chunk> {
        StreamExt::next(self).await
    }
}

impl futures_lite::Stream for Chunks {
    type Item = Chunk;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Chunk>> {
        let Self { watcher, offsets, order, read } = self.get_mut();
        watcher.poll(cx, |state| {
            for stream in *order {
                let offset = &mut offsets[stream as usize];
                let (count, chunk) = match read(&state.captures[stream as usize], *offset) {
                    Some(Piece::Bytes(bytes)) => {
                        (bytes.len() as u64, Chunk::Data { stream, bytes })
                    }
                    Some(Piece::Missed(count)) => (count, Chunk::Missed { stream, count }),
                    _ => continue,
                };
                *offset += count;
                if stream == order[0] {
                    order.reverse();
                }
                return Some(Some(chunk));
            }
            state.report.is_some().then_some(None)
        })
    }
}

impl fmt::Debug for Chunks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunks").field("offsets", &self.offsets).finish_non_exhaustive()
    }
}
