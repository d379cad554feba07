//! A run's output and report, shared between its driver and its readers.

use std::fmt;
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
    watchers: Vec<Waker>,
}

#[derive(Clone)]
pub(super) struct SharedOutput(Arc<Mutex<OutputState>>);

impl SharedOutput {
    pub(super) fn new(capture: Capture) -> Self {
        let captures = [capture.clone(), capture];
        Self(Arc::new(Mutex::new(OutputState { captures, report: None, watchers: Vec::new() })))
    }

    pub(super) fn capture<T>(&self, stream: Stream, with: impl FnOnce(&mut Capture) -> T) -> T {
        with(&mut lock(&self.0).captures[stream as usize])
    }

    pub(super) fn snapshot(&self, stream: Stream) -> Output {
        self.capture(stream, |capture| capture.output())
    }

    pub(super) fn wake_watchers(&self) {
        let watchers = std::mem::take(&mut lock(&self.0).watchers);
        watchers.into_iter().for_each(Waker::wake);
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

    pub(super) fn poll_report(&self, cx: &mut Context<'_>) -> Poll<Report> {
        let mut state = lock(&self.0);
        state.report.clone().map_or_else(|| state.watch(cx), Poll::Ready)
    }
}

impl OutputState {
    fn watch<T>(&mut self, cx: &mut Context<'_>) -> Poll<T> {
        if !self.watchers.iter().any(|known| known.will_wake(cx.waker())) {
            self.watchers.push(cx.waker().clone());
        }
        Poll::Pending
    }
}

/// Follows a run's output from its start, and ends when the run has. It is also a `futures` stream.
///
/// It reads from what the run keeps, so it never holds up the child, and buffers nothing. A reader
/// always gets the head. One that then falls behind by more than the tail is told what it missed.
pub struct Chunks {
    output: SharedOutput,
    offsets: [u64; 2],
    /// The streams take turns, so that a flood on one does not hide the other.
    order: [Stream; 2],
    read: fn(&Capture, u64) -> Option<Piece>,
}

impl Chunks {
    pub(super) fn new(output: SharedOutput) -> Self {
        let order = [Stream::Stdout, Stream::Stderr];
        Self { output, offsets: [0; 2], order, read: Capture::read }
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
        let Self { output, offsets, order, read } = self.get_mut();
        let mut state = lock(&output.0);
        for stream in *order {
            let offset = &mut offsets[stream as usize];
            let (count, chunk) = match read(&state.captures[stream as usize], *offset) {
                Some(Piece::Bytes(bytes)) => (bytes.len() as u64, Chunk::Data { stream, bytes }),
                Some(Piece::Missed(count)) => (count, Chunk::Missed { stream, count }),
                _ => continue,
            };
            *offset += count;
            if stream == order[0] {
                order.reverse();
            }
            return Poll::Ready(Some(chunk));
        }
        if state.report.is_some() { Poll::Ready(None) } else { state.watch(cx) }
    }
}

impl fmt::Debug for Chunks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunks").field("offsets", &self.offsets).finish_non_exhaustive()
    }
}
