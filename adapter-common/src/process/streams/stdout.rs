//! A stdout that the driver has lent to the caller.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use futures_io::AsyncRead;
use unwedge_core::Instant;

use crate::clock::real_now;
use crate::os::stdio::pipe;
use crate::runtime::{Interest, Io, Runtime};
use crate::sync::lock;

/// A reader cannot ask whether a pipe is full, and small writes fill only half of each page.
const MAYBE_FULL: usize = 16 << 10;

/// The driver's hold on it.
pub(super) struct LentStdout<R: Runtime>(Arc<Mutex<StdoutState<R>>>);

struct StdoutState<R: Runtime> {
    /// `None` once the driver has taken it back.
    pipe: Option<R::Io>,
    /// What it held at the run's end.
    rest: VecDeque<u8>,
    last_read: Option<Instant>,
    is_dropped: bool,
    driver: Option<Waker>,
    reader: Option<Waker>,
}

impl<R: Runtime> LentStdout<R> {
    pub(super) fn new(pipe: Option<R::Io>) -> (Self, PipedStdout<R>) {
        let (rest, last_read, is_dropped, driver, reader) = Default::default();
        let state = StdoutState { pipe, rest, last_read, is_dropped, driver, reader };
        let state = Arc::new(Mutex::new(state));
        (Self(state.clone()), PipedStdout(state))
    }

    /// Gives the pipe back, once the caller has let go of it.
    pub(super) fn poll_returned(&self, cx: &mut Context<'_>) -> Option<R::Io> {
        let mut state = lock(&self.0);
        state.driver.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        if state.is_dropped { state.pipe.take() } else { None }
    }

    /// When the child last had something to say, if that is since the last call. To wait for a slow
    /// reader is no silence.
    pub(super) fn last_output(&self) -> Option<Instant> {
        let mut state = lock(&self.0);
        let waits = state.pipe.as_ref().is_some_and(|pipe| pipe::bytes_held(pipe.as_fd()) > 0);
        waits.then(real_now).or(state.last_read.take())
    }

    pub(super) fn has_writers(&self) -> bool {
        lock(&self.0).pipe.as_ref().is_some_and(|pipe| pipe::has_peer(pipe.as_fd()))
    }

    pub(super) fn is_backed_up(&self) -> bool {
        let is_full = |pipe: &R::Io| pipe::bytes_held(pipe.as_fd()) >= MAYBE_FULL;
        lock(&self.0).pipe.as_ref().is_some_and(is_full) && self.has_writers()
    }

    /// Takes the pipe back. The caller gets what it holds now, and then the end.
    pub(super) fn recall(self) -> Option<R::Io> {
        let mut state = lock(&self.0);
        let pipe = state.pipe.take()?;
        if !state.is_dropped {
            let mut block = [0; 16 << 10];
            pipe::take_held(pipe.as_fd(), || {
                let count = pipe::read(pipe.as_fd(), &mut block[..])?;
                state.rest.extend(&block[..count]);
                Ok(count)
            });
        }
        let (reader, _driver) = (state.reader.take(), state.driver.take());
        drop(state);
        reader.into_iter().for_each(Waker::wake);
        Some(pipe)
    }
}

/// A child's stdout, from [`Command::spawn_piped`](crate::Command::spawn_piped). It implements
/// `futures-io`'s `AsyncRead`, and on tokio also tokio's.
///
/// No byte is lost: the child waits while the pipe is full. The stream ends with the run at the latest,
/// after all that was written until then. If this is dropped, the run drains and caps the rest.
pub struct PipedStdout<R: Runtime>(Arc<Mutex<StdoutState<R>>>);

impl<R: Runtime> AsyncRead for PipedStdout<R> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let mut state = lock(&self.0);
        let Some(pipe) = &state.pipe else { return Poll::Ready(state.rest.read(buffer)) };
        let read = pipe.poll_io(cx, Interest::Read, |pipe| pipe::read(pipe, &mut *buffer));
        match read {
            Poll::Ready(Ok(1..)) => state.last_read = Some(real_now()),
            Poll::Ready(_) => {}
            Poll::Pending => {
                state.reader.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker())
            }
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
        // Zeroing more than a pipe holds would be wasted.
        let room = buffer.initialize_unfilled_to(buffer.remaining().min(64 << 10));
        AsyncRead::poll_read(self, cx, room).map_ok(|count| buffer.advance(count))
    }
}

impl<R: Runtime> Drop for PipedStdout<R> {
    fn drop(&mut self) {
        let mut state = lock(&self.0);
        state.is_dropped = true;
        let (driver, _reader) = (state.driver.take(), state.reader.take());
        drop(state);
        driver.into_iter().for_each(Waker::wake);
    }
}

impl<R: Runtime> fmt::Debug for PipedStdout<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PipedStdout").finish_non_exhaustive()
    }
}
