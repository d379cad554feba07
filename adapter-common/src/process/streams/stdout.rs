//! A stdout that the caller reads directly, after `spawn_piped`.
//!
//! The caller's [`PipedStdout`] and the driver's [`StdoutMonitor`] share the pipe. The driver does
//! not read it, but watches it for the idle timeout and the linger. It takes the pipe back when the
//! caller drops its end, or when the run finishes.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, Read};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use futures_io::AsyncRead;
use unwedge_core::Instant;

use crate::clock::real_now;
use crate::os::AsEnd;
use crate::os::stdio::{pipe, read_buffered};
use crate::runtime::{Interest, Io, Runtime};
use crate::sync::lock;
use crate::waker_slot::WakerSlot;

/// With this many unread bytes, a pipe may be full, and its writer blocked. A reader cannot ask
/// whether a pipe is full, only how many bytes it holds. A pipe usually has 16 pages of 4 KiB, but a
/// small write that does not fit in the rest of a page begins a new one. So writes of just over
/// 2 KiB fill the pipe at about 32 KiB. This is half of that, to be safe.
const MAYBE_FULL: usize = 16 << 10;

/// The size of each read that saves the last of the output at the finish. Any size would work, and
/// this one is small enough for a buffer on the stack.
const FINAL_READ_SIZE: usize = 16 << 10;

/// What the caller's [`PipedStdout`] and the driver's [`StdoutMonitor`] share.
struct StdoutState<R: Runtime> {
    /// `None` once the driver has taken it back.
    pipe: Option<R::Io>,
    /// What the pipe still held when the run finished, for the caller to read.
    final_bytes: VecDeque<u8>,
    /// The real time of the caller's latest read that gave bytes, until the driver takes note of it.
    last_read: Option<Instant>,
    /// Whether the caller has dropped its [`PipedStdout`].
    is_abandoned: bool,
    /// The task that polls the run, which is woken when the caller drops its end.
    driver: WakerSlot,
    /// The task that waits to read, which is woken when the driver takes the pipe back.
    caller: WakerSlot,
}

/// The driver's view of a stdout that the caller reads.
pub(super) struct StdoutMonitor<R: Runtime>(Arc<Mutex<StdoutState<R>>>);

impl<R: Runtime> StdoutMonitor<R> {
    /// Shares `pipe` between the driver and the caller. Without a pipe, the stream is at its end.
    pub(super) fn new(pipe: Option<R::Io>) -> (Self, PipedStdout<R>) {
        let state = Arc::new(Mutex::new(StdoutState {
            pipe,
            final_bytes: VecDeque::new(),
            last_read: None,
            is_abandoned: false,
            driver: WakerSlot::default(),
            caller: WakerSlot::default(),
        }));
        (Self(Arc::clone(&state)), PipedStdout(state))
    }

    /// Takes the pipe back if the caller has dropped its end. Otherwise the current task is woken
    /// when that happens.
    pub(super) fn take_if_abandoned(&self, cx: &mut Context<'_>) -> Option<R::Io> {
        let mut state = lock(&self.0);
        state.driver.register(cx);
        if state.is_abandoned { state.pipe.take() } else { None }
    }

    /// The real time of the child's latest output, if there has been any since this was last asked.
    ///
    /// Output that waits in the pipe counts as written just now: the child may be blocked by a slow
    /// caller, and is then not idle.
    pub(super) fn take_last_output(&self) -> Option<Instant> {
        let mut state = lock(&self.0);
        let last_read = state.last_read.take();
        match &state.pipe {
            Some(pipe) if pipe::unread_len(pipe.as_end()) > 0 => Some(real_now()),
            _ => last_read,
        }
    }

    /// Whether any process can still write to the pipe.
    pub(super) fn has_writers(&self) -> bool {
        lock(&self.0).pipe.as_ref().is_some_and(|pipe| pipe::has_peer(pipe.as_end()))
    }

    /// Whether a writer may be blocked until the caller reads.
    pub(super) fn is_waiting_for_caller(&self) -> bool {
        let state = lock(&self.0);
        let Some(pipe) = &state.pipe else { return false };
        pipe::unread_len(pipe.as_end()) >= MAYBE_FULL && pipe::has_peer(pipe.as_end())
    }

    /// Takes the pipe back at the finish. The caller can still read what the pipe holds now, and
    /// then reaches the end.
    pub(super) fn take_back(self) -> Option<R::Io> {
        let mut state = lock(&self.0);
        let pipe = state.pipe.take()?;
        if !state.is_abandoned {
            let mut buffer = [0; FINAL_READ_SIZE];
            read_buffered(pipe.as_end(), || {
                let count = pipe::read(pipe.as_end(), &mut buffer)?;
                state.final_bytes.extend(&buffer[..count]);
                Ok(count)
            });
        }

        let caller = state.caller.take();
        // The driver's waker would keep its task's memory for as long as the caller has the stream.
        let driver = state.driver.take();
        drop(state);
        drop(driver);
        caller.wake();
        Some(pipe)
    }
}

/// A child's stdout, from [`Command::spawn_piped`](crate::Command::spawn_piped). It implements
/// `futures-io`'s `AsyncRead`, and on tokio also tokio's.
///
/// No byte is lost: the child waits while the pipe is full. The stream ends with the run at the latest,
/// after all that was written until then. If this is dropped, the run drains and caps the rest.
///
/// The idle timeout does not end a child that waits for you to read. After the child's exit, the
/// linger starts over for as long as 16 KiB or more are unread, though not past the timeout. So a
/// leftover such as `tee` can finish writing.
pub struct PipedStdout<R: Runtime>(Arc<Mutex<StdoutState<R>>>);

impl<R: Runtime> AsyncRead for PipedStdout<R> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let mut state = lock(&self.0);
        let Some(pipe) = &state.pipe else {
            return Poll::Ready(state.final_bytes.read(buffer));
        };

        let read = pipe.poll_io(cx, Interest::Read, |fd| pipe::read(fd, buffer));
        match read {
            Poll::Ready(Ok(0) | Err(_)) => {}
            Poll::Ready(Ok(_)) => state.last_read = Some(real_now()),
            // The reactor wakes this task for more output, but not if the pipe is taken back.
            Poll::Pending => state.caller.register(cx),
        }
        read
    }
}

#[cfg(feature = "tokio")]
impl<R: Runtime> tokio::io::AsyncRead for PipedStdout<R> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut tokio::io::ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // One read gives no more than the pipe holds, which is usually this much. Zeroing more of the
        // buffer would be wasted.
        const PIPE_SIZE: usize = 64 << 10;
        let room = buffer.initialize_unfilled_to(buffer.remaining().min(PIPE_SIZE));
        let count = std::task::ready!(AsyncRead::poll_read(self, cx, room))?;
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl<R: Runtime> Drop for PipedStdout<R> {
    fn drop(&mut self) {
        let mut state = lock(&self.0);
        state.is_abandoned = true;
        let driver = state.driver.take();
        // The caller's waker would keep its task's memory until the run has finished.
        let caller = state.caller.take();
        drop(state);
        drop(caller);
        driver.wake();
    }
}

impl<R: Runtime> fmt::Debug for PipedStdout<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PipedStdout").finish_non_exhaustive()
    }
}
