//! What the drivers need from an async runtime: readiness, timers and tasks.

use std::fmt::Debug;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll};
use std::time::Instant;

use crate::socket;

/// An async runtime.
pub trait Runtime: Debug + Send + Sync + Unpin + 'static {
    /// A descriptor that its reactor watches.
    type Io: Io;
    /// Its timer.
    type Timer: Timer;

    /// The clock that its timers follow.
    fn now() -> Instant {
        Instant::now()
    }

    /// Has the current task polled again, once other tasks and the reactor have had a turn.
    fn yield_now(cx: &mut Context<'_>) {
        cx.waker().wake_by_ref();
    }

    /// Runs a task in the background.
    fn spawn(task: impl Future<Output = ()> + Send + 'static);
}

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
        self.poll_io(cx, Interest::Read, |fd| socket::recv(fd, buf))
    }
}

/// A timer that fires once.
pub trait Timer: Debug + Send + Sync + Unpin + 'static {
    /// A timer for `deadline`.
    fn at(deadline: Instant) -> Self;

    /// Ready once the deadline has passed. Not polled again after that.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()>;
}
