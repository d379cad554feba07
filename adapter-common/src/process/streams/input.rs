//! The child's stdin: a queue that the driver feeds it from, and a stream that the caller writes to.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use futures_io::AsyncWrite;
use rustix::io::Errno;
use rustix::process::Signal;

use crate::os::stdio::pipe::{self, TURN};
use crate::os::sys;
use crate::process::WriteError;
use crate::runtime::{Interest, Io, Runtime};
use crate::sync::lock;

/// With this much waiting for the child, more is refused.
const MAX_QUEUED: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct Input<R: Runtime>(Arc<Mutex<InputState<R>>>);

struct InputState<R: Runtime> {
    /// `None` once it is closed. With a reader of our own beside it, a write cannot raise SIGPIPE.
    pipe: Option<(R::Io, Option<PipeReader>)>,
    queue: VecDeque<u8>,
    /// Whether it closes when the queue is empty.
    is_ending: bool,
    driver: Option<Waker>,
    writer: Option<Waker>,
}

impl<R: Runtime> Input<R> {
    /// Also gives the child's end.
    pub(super) fn to_pipe(bytes: Vec<u8>) -> io::Result<(Self, OwnedFd)> {
        let (theirs, ours) = io::pipe()?;
        let reader = (!sys::is_ignored(Signal::PIPE)).then(|| theirs.try_clone()).transpose()?;
        Ok((Self::new((pipe::register(ours)?, reader), bytes.into()), theirs.into()))
    }

    pub(super) fn to_terminal(terminal: OwnedFd) -> io::Result<Self> {
        Ok(Self::new((pipe::register(terminal)?, None), VecDeque::new()))
    }

    fn new(pipe: (R::Io, Option<PipeReader>), queue: VecDeque<u8>) -> Self {
        let state =
            InputState { pipe: Some(pipe), queue, is_ending: false, driver: None, writer: None };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Takes all of the bytes or none. The driver must be polled afterwards.
    pub(super) fn push(&self, bytes: &[u8]) -> Result<(), WriteError> {
        let mut state = lock(&self.0);
        let pipe = state.open_pipe().ok_or(WriteError::Closed)?;
        let sent = match state.queue.len() {
            MAX_QUEUED.. => return Err(WriteError::Full),
            1.. => 0,
            // At once, so that it comes before a signal that follows.
            0 => match write(pipe.as_fd(), bytes) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                    return Err(WriteError::Closed);
                }
                sent => sent.unwrap_or(0),
            },
        };
        state.queue.extend(&bytes[sent..]);
        Ok(())
    }

    /// Closes it once the queue is empty.
    pub(super) fn end(&self) {
        let mut state = lock(&self.0);
        state.is_ending = true;
        if state.queue.is_empty() {
            close(state);
        }
    }

    /// Drops what is queued. The driver must be polled afterwards.
    pub(super) fn discard(&self) {
        let mut state = lock(&self.0);
        state.queue = VecDeque::new();
        if state.is_ending {
            return close(state);
        }
        let writer = state.writer.take();
        drop(state);
        writer.into_iter().for_each(Waker::wake);
    }

    pub(super) fn close(&self) {
        close(lock(&self.0));
    }

    /// Writes from the queue. Ready once it is closed.
    pub(super) fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = lock(&self.0);
        let InputState { pipe: Some((pipe, _)), queue, is_ending, driver, writer } = &mut *state
        else {
            return Poll::Ready(());
        };
        driver.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        for _ in 0..TURN {
            if queue.is_empty() {
                return Poll::Pending;
            }
            let sent = pipe.poll_io(cx, Interest::Write, |pipe| write(pipe, queue.as_slices().0));
            match std::task::ready!(sent) {
                Ok(count) if count < queue.len() => drop(queue.drain(..count)),
                Ok(_) if !*is_ending => {
                    *queue = VecDeque::new();
                    // It may have lost its place in the reactor to the driver.
                    let writer = writer.take();
                    drop(state);
                    writer.into_iter().for_each(Waker::wake);
                    return Poll::Pending;
                }
                _ => {
                    close(state);
                    return Poll::Ready(());
                }
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl<R: Runtime> InputState<R> {
    fn open_pipe(&self) -> Option<&R::Io> {
        self.pipe.as_ref().filter(|_| !self.is_ending).map(|(pipe, _)| pipe)
    }
}

fn close<R: Runtime>(mut state: MutexGuard<'_, InputState<R>>) {
    let (pipe, wakers) = (state.pipe.take(), [state.driver.take(), state.writer.take()]);
    state.queue = VecDeque::new();
    drop(state);
    drop(pipe);
    wakers.into_iter().flatten().for_each(Waker::wake);
}

fn write(pipe: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    match rustix::io::write(pipe, bytes) {
        // A full terminal says so even when nobody is left to read it.
        Err(Errno::AGAIN) if !pipe::has_peer(pipe) => Err(Errno::PIPE.into()),
        result => Ok(result?),
    }
}

/// A child's stdin, from [`Command::spawn_piped`](crate::Command::spawn_piped). It implements
/// `futures-io`'s `AsyncWrite`, and on tokio also tokio's.
///
/// A write waits while the pipe is full, and fails with `BrokenPipe` once the run has ended or is
/// being shut down. Nothing is buffered. Closing or dropping this ends the child's input.
pub struct PipedStdin<R: Runtime>(Option<Input<R>>);

impl<R: Runtime> PipedStdin<R> {
    pub(super) fn new(input: Option<Input<R>>) -> Self {
        Self(input)
    }
}

impl<R: Runtime> AsyncWrite for PipedStdin<R> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let closed =
            || Poll::Ready(Err(io::Error::new(io::ErrorKind::BrokenPipe, WriteError::Closed)));
        let Some(Input(state)) = &self.0 else { return closed() };
        let mut state = lock(state);
        let Some(pipe) = state.open_pipe() else { return closed() };
        if state.queue.is_empty()
            && let sent @ Poll::Ready(_) =
                pipe.poll_io(cx, Interest::Write, |pipe| write(pipe, bytes))
        {
            return sent;
        }
        state.writer.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        Poll::Pending
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.iter().for_each(Input::end);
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
        self.0.iter().for_each(Input::end);
    }
}

impl<R: Runtime> fmt::Debug for PipedStdin<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PipedStdin").finish_non_exhaustive()
    }
}
