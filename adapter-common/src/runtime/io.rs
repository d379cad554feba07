//! The `Io` trait: a descriptor that a runtime's reactor watches.

use std::fmt::Debug;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll};

use rustix::net::{self, RecvFlags};

/// The direction of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Reading, accepting, or a process's exit.
    Read,
    /// Writing.
    Write,
}

/// A descriptor that a reactor watches, for one waker in each direction.
pub trait Io: AsFd + Debug + Send + Sync + Sized + Unpin + 'static {
    /// Registers a descriptor. The caller has made it non-blocking.
    fn new(fd: OwnedFd) -> io::Result<Self>;

    /// As [`Self::new`], for [`Interest::Read`] alone. A reactor that always watches for room to write
    /// is woken each time that a socket's peer reads.
    fn for_reading(fd: OwnedFd) -> io::Result<Self> {
        Self::new(fd)
    }

    /// Makes one from [`Self::for_reading`] good for both directions. Its wakers may be lost.
    fn and_writing(self) -> io::Result<Self> {
        Ok(self)
    }

    /// Tries `op` until it gives something other than `WouldBlock`.
    fn poll_io<T>(
        &self,
        cx: &mut Context<'_>,
        interest: Interest,
        op: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>>;

    /// Reads from a socket. A runtime may take a short read to mean that the stream is drained,
    /// which saves the system call that would say so.
    fn poll_read(&self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        self.poll_io(cx, Interest::Read, |fd| recv(fd, buf))
    }
}

/// One read from a socket. `recv` takes a shorter way through the kernel than `read`.
pub fn recv(socket: BorrowedFd<'_>, buf: &mut [u8]) -> io::Result<usize> {
    Ok(rustix::io::retry_on_intr(|| net::recv(socket, &mut *buf, RecvFlags::empty()))?.0)
}
