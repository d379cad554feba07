//! The `Io` trait: a descriptor that a runtime's reactor watches.

use std::fmt::Debug;
use std::io;
use std::task::{Context, Poll};

use crate::os::ipc::recv;
use crate::os::{AsEnd, End, OwnedEnd};

/// The direction of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Reading, accepting, or a process's exit.
    Read,
    /// Writing.
    Write,
}

/// A descriptor that a reactor watches. It remembers only one waker for each direction, so of two
/// tasks that wait to write, only the later one is woken.
pub trait Io: AsEnd + Debug + Send + Sync + Sized + Unpin + 'static {
    /// Registers a descriptor. The caller has made it non-blocking.
    fn new(fd: OwnedEnd) -> io::Result<Self>;

    /// As [`Self::new`], but only for [`Interest::Read`]. This saves wake-ups on a reactor that would
    /// otherwise report room to write each time that a socket's peer reads.
    fn for_reading(fd: OwnedEnd) -> io::Result<Self> {
        Self::new(fd)
    }

    /// Makes a descriptor from [`Self::for_reading`] usable in both directions. The reactor may forget
    /// its wakers, so the caller must poll it again.
    fn enable_writing(self) -> io::Result<Self> {
        Ok(self)
    }

    /// Tries a non-blocking `operation`. If that would block, this is pending, and the task is woken
    /// once the descriptor is ready for `interest`.
    fn poll_io<T>(
        &self,
        cx: &mut Context<'_>,
        interest: Interest,
        operation: impl FnMut(End<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>>;

    /// Reads from a socket. A runtime may take a short read to mean that the stream is drained,
    /// which saves the system call that would say so.
    fn poll_read(&self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        self.poll_io(cx, Interest::Read, |fd| recv(fd, buf))
    }
}
