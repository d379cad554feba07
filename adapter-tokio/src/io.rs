//! The `Io` trait, implemented on tokio's reactor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll, ready};

use tokio::io::unix::AsyncFd;
use unwedge_adapter::internal::{Interest, Io, recv};

/// A descriptor that tokio's reactor watches.
#[derive(Debug)]
pub struct TokioIo(AsyncFd<OwnedFd>);

impl AsFd for TokioIo {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}

// tokio has deprecated `AsyncFd`'s safe constructors, because a type that they wrap could close or
// swap its descriptor while it is registered. An `OwnedFd` that we never lend mutably cannot.
#[allow(deprecated, reason = "their replacements are unsafe")]
impl Io for TokioIo {
    fn new(fd: OwnedFd) -> io::Result<Self> {
        AsyncFd::new(fd).map(Self)
    }

    fn for_reading(fd: OwnedFd) -> io::Result<Self> {
        AsyncFd::with_interest(fd, tokio::io::Interest::READABLE).map(Self)
    }

    fn enable_writing(self) -> io::Result<Self> {
        Self::new(self.0.into_inner())
    }

    fn poll_io<T>(
        &self,
        cx: &mut Context<'_>,
        interest: Interest,
        mut operation: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            let mut readiness = match interest {
                Interest::Read => ready!(self.0.poll_read_ready(cx))?,
                Interest::Write => ready!(self.0.poll_write_ready(cx))?,
            };
            // If the operation would block, `try_io` clears the readiness, and the next round waits.
            if let Ok(result) = readiness.try_io(|_| operation(self.as_fd())) {
                return Poll::Ready(result);
            }
        }
    }

    fn poll_read(&self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        loop {
            let mut readiness = ready!(self.0.poll_read_ready(cx))?;
            // As in `poll_io`, `try_io` fails only if the read would block.
            let Ok(result) = readiness.try_io(|_| recv(self.as_fd(), buf)) else { continue };
            let count = result?;

            // A read that did not fill the buffer has emptied the socket, so another would block.
            // Clearing the readiness saves that system call. Zero bytes mean the stream's end, where
            // no read blocks.
            if 0 < count && count < buf.len() {
                readiness.clear_ready();
            }
            return Poll::Ready(Ok(count));
        }
    }
}
