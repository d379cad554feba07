//! The `Io` trait, implemented on tokio's reactor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll, ready};

use tokio::io::unix::AsyncFd;
use unwedge_adapter::internal::{Interest, Io, recv};

#[derive(Debug)]
pub struct TokioIo(AsyncFd<OwnedFd>);

impl AsFd for TokioIo {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}

#[allow(
    deprecated,
    reason = "AsyncFd's constructors are sound for an OwnedFd, which cannot change"
)]
impl Io for TokioIo {
    fn new(fd: OwnedFd) -> io::Result<Self> {
        AsyncFd::new(fd).map(Self)
    }

    fn for_reading(fd: OwnedFd) -> io::Result<Self> {
        AsyncFd::with_interest(fd, tokio::io::Interest::READABLE).map(Self)
    }

    fn and_writing(self) -> io::Result<Self> {
        Self::new(self.0.into_inner())
    }

    fn poll_io<T>(
        &self,
        cx: &mut Context<'_>,
        interest: Interest,
        mut op: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            let mut ready = ready!(match interest {
                Interest::Read => self.0.poll_read_ready(cx),
                Interest::Write => self.0.poll_write_ready(cx),
            })?;
            if let Ok(result) = ready.try_io(|_| op(self.as_fd())) {
                return Poll::Ready(result);
            }
        }
    }

    fn poll_read(&self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        loop {
            let mut ready = ready!(self.0.poll_read_ready(cx))?;
            if let Ok(result) = ready.try_io(|_| recv(self.as_fd(), buf)) {
                if result.as_ref().is_ok_and(|count| (1..buf.len()).contains(count)) {
                    ready.clear_ready();
                }
                return Poll::Ready(result);
            }
        }
    }
}
