//! Writing to the child's stdin.
//!
//! There are two ways in. `Running::write` never waits, so what the pipe does not take is queued,
//! and the driver writes that later. [`PipedStdin`] has no buffer: it waits until that queue is
//! empty and the pipe has room, and then writes to the pipe itself.

use std::collections::VecDeque;
use std::fmt;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};

use futures_io::AsyncWrite;

use super::MAX_IO_PER_POLL;
use crate::os::stdio::pipe::{self, SigpipeGuard};
use crate::os::stdio::terminal::Typist;
use crate::os::{AsEnd, End, OwnedEnd};
use crate::process::WriteError;
use crate::runtime::{Interest, Io, Runtime};
use crate::sync::lock;
use crate::waker_slot::WakerSlot;

/// With this many bytes in the queue, more input is refused, so that a child which does not read
/// cannot make the queue grow for ever. One large write can take the queue past this.
const MAX_QUEUED: usize = 1 << 20;

/// A reference to our end of the child's stdin, which the driver shares with a [`PipedStdin`].
#[derive(Clone)]
pub(super) struct Input<R: Runtime>(Arc<Mutex<InputState<R>>>);

/// The pipe to the child's stdin, and the input that waits for room in it.
///
/// # Invariants
///
/// - The queue is empty once the pipe is closed.
/// - A pipe that is closing is closed as soon as the queue is empty.
struct InputState<R: Runtime> {
    /// `None` once it is closed.
    pipe: Option<Writer<R>>,
    /// The input that the pipe has not taken yet.
    queue: VecDeque<u8>,
    /// Whether new input is refused, and the pipe is to be closed once the queue is empty.
    is_closing: bool,
    /// The task that polls the run, which must notice when the pipe is closed.
    driver: WakerSlot,
    /// The task that waits to write to the [`PipedStdin`].
    caller: WakerSlot,
}

/// Our end of the pipe or terminal.
struct Writer<R: Runtime> {
    io: R::Io,
    target: Target,
}

/// What the input leads to.
pub(super) enum Target {
    Pipe { _guard: SigpipeGuard },
    Terminal(Typist),
}

impl Target {
    fn write(&mut self, end: End<'_>, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Pipe { .. } => pipe::write(end, bytes),
            Self::Terminal(typist) => typist.write(end, bytes),
        }
    }
}

impl<R: Runtime> Writer<R> {
    fn try_write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.target.write(self.io.as_end(), bytes)
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.io.poll_io(cx, Interest::Write, |end| self.target.write(end, bytes))
    }
}

impl<R: Runtime> Input<R> {
    /// An input that writes to `our_end`, beginning with `first_bytes`.
    pub(super) fn new(our_end: OwnedEnd, target: Target, first_bytes: Vec<u8>) -> io::Result<Self> {
        Ok(Self(Arc::new(Mutex::new(InputState {
            pipe: Some(Writer { io: pipe::register(our_end)?, target }),
            queue: first_bytes.into(),
            is_closing: false,
            driver: WakerSlot::default(),
            caller: WakerSlot::default(),
        }))))
    }

    /// Takes all of the bytes or none, without waiting. The driver must be polled afterwards.
    pub(super) fn push(&self, bytes: &[u8]) -> Result<(), WriteError> {
        let mut state = lock(&self.0);
        let queued = state.queue.len();
        let Some(pipe) = state.writable_pipe() else { return Err(WriteError::Closed) };
        if queued >= MAX_QUEUED {
            return Err(WriteError::Full);
        }

        // Write at once if possible. If the caller next calls `Running::interrupt`, which also acts at
        // once, the input then reaches the child before the signal does.
        let mut written = 0;
        if queued == 0 {
            match pipe.try_write(bytes) {
                Ok(count) => written = count,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // In practice this is `BrokenPipe`: the child has closed its stdin, or has exited.
                Err(error) => {
                    tracing::debug!(%error, "a child takes no more input");
                    return Err(WriteError::Closed);
                }
            }
        }
        state.queue.extend(&bytes[written..]);
        Ok(())
    }

    /// Refuses new input, and closes the pipe once the queue is empty.
    pub(super) fn close_when_flushed(&self) {
        let mut state = lock(&self.0);
        state.is_closing = true;
        if state.queue.is_empty() {
            close(state);
        }
    }

    /// Closes the pipe now, and drops what is queued.
    pub(super) fn close(&self) {
        close(lock(&self.0));
    }

    /// Drops what is queued. The driver must be polled afterwards.
    pub(super) fn discard_queued(&self) {
        let mut state = lock(&self.0);
        state.queue = VecDeque::new();
        handle_empty_queue(state);
    }

    /// Writes what is queued, on the driver's behalf. Ready once the pipe is closed.
    pub(super) fn poll_feed(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = lock(&self.0);
        if state.pipe.is_none() {
            debug_assert!(state.queue.is_empty(), "input is queued for a closed pipe");
            return Poll::Ready(());
        }
        state.driver.register(cx);
        if state.queue.is_empty() {
            debug_assert!(!state.is_closing, "a flushed pipe was left open");
            return Poll::Pending;
        }

        // A child need not read all of its input, as `head` does not. So a failed write is no error
        // of the run: the rest of the queue is dropped, and later writes get `WriteError::Closed`.
        if let Err(error) = ready!(state.poll_flush(cx)) {
            tracing::debug!(%error, "a child takes no more input");
            close(state);
            return Poll::Ready(());
        }
        let is_closing = state.is_closing;
        handle_empty_queue(state);
        if is_closing { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl<R: Runtime> InputState<R> {
    /// The pipe, if it takes new input.
    fn writable_pipe(&mut self) -> Option<&mut Writer<R>> {
        if self.is_closing { None } else { self.pipe.as_mut() }
    }

    /// Writes from the queue, and is ready once that is empty.
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(pipe) = &mut self.pipe else { return Poll::Ready(Err(broken_pipe())) };
        for _ in 0..MAX_IO_PER_POLL {
            let (oldest, _) = self.queue.as_slices();
            let count = ready!(pipe.poll_write(cx, oldest))?;
            if count == self.queue.len() {
                // A new queue frees the memory of the old one, which may be large.
                self.queue = VecDeque::new();
                return Poll::Ready(Ok(()));
            }
            self.queue.drain(..count);
        }
        // The pipe may have more room, and the reactor has not been asked to wake this task for that.
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

/// Lets whatever waited for the queue to empty go ahead: the closing, or the caller's next write.
fn handle_empty_queue<R: Runtime>(mut state: MutexGuard<'_, InputState<R>>) {
    if state.is_closing {
        close(state);
        return;
    }
    // A task that waits in `PipedStdin::poll_write` cannot rely on the reactor to wake it. The reactor
    // keeps only one waker for writing, and `poll_flush` may have put the driver's there.
    let caller = state.caller.take();
    drop(state);
    caller.wake();
}

/// Closes the pipe, and wakes both tasks so that they notice.
fn close<R: Runtime>(mut state: MutexGuard<'_, InputState<R>>) {
    state.queue = VecDeque::new();
    let pipe = state.pipe.take();
    let driver = state.driver.take();
    let caller = state.caller.take();
    drop(state);

    // Dropping the pipe drops the reactor's wakers, so it too must happen outside the lock.
    drop(pipe);
    driver.wake();
    caller.wake();
}

fn broken_pipe() -> io::Error {
    io::Error::new(io::ErrorKind::BrokenPipe, WriteError::Closed)
}

/// A child's stdin, from [`Command::spawn_piped`](crate::Command::spawn_piped). It implements
/// `futures-io`'s `AsyncWrite`, and on tokio also tokio's.
///
/// A write waits while the pipe is full, and fails with `BrokenPipe` once the run has ended or is
/// being shut down. Nothing is buffered. Closing or dropping this ends the child's input.
pub struct PipedStdin<R: Runtime> {
    /// `None` if the child was given a file as its stdin. Every write then fails.
    input: Option<Input<R>>,
}

impl<R: Runtime> PipedStdin<R> {
    pub(super) fn new(input: Option<Input<R>>) -> Self {
        Self { input }
    }

    fn end_input(&self) {
        if let Some(input) = &self.input {
            input.close_when_flushed();
        }
    }
}

impl<R: Runtime> AsyncWrite for PipedStdin<R> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Some(input) = &self.input else { return Poll::Ready(Err(broken_pipe())) };
        let mut state = lock(&input.0);
        let has_queue = !state.queue.is_empty();
        let Some(pipe) = state.writable_pipe() else { return Poll::Ready(Err(broken_pipe())) };

        // Queued input was given earlier, so it must be written first.
        if !has_queue {
            let written = pipe.poll_write(cx, bytes);
            if written.is_ready() {
                return written;
            }
        }
        state.caller.register(cx);
        Poll::Pending
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.end_input();
        Poll::Ready(Ok(()))
    }
}

#[cfg(feature = "tokio")]
impl<R: Runtime> tokio::io::AsyncWrite for PipedStdin<R> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        AsyncWrite::poll_write(self, cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        AsyncWrite::poll_flush(self, cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_close(cx)
    }
}

impl<R: Runtime> Drop for PipedStdin<R> {
    fn drop(&mut self) {
        self.end_input();
    }
}

impl<R: Runtime> fmt::Debug for PipedStdin<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PipedStdin").finish_non_exhaustive()
    }
}
