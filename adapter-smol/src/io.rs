//! The `Io` trait, implemented on smol's reactor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll, ready};

use async_io::Async;
use unwedge_adapter::internal::{Interest, Io};

/// A descriptor that smol's reactor watches.
#[derive(Debug)]
pub struct SmolIo(Async<OwnedFd>);

impl AsFd for SmolIo {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Io for SmolIo {
    fn new(fd: OwnedFd) -> io::Result<Self> {
        Async::new_nonblocking(fd).map(Self)
    }

    fn poll_io<T>(
        &self,
        cx: &mut Context<'_>,
        interest: Interest,
        mut operation: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            match operation(self.as_fd()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
            match interest {
                Interest::Read => ready!(self.0.poll_readable(cx))?,
                Interest::Write => ready!(self.0.poll_writable(cx))?,
            }
        }
    }
}
