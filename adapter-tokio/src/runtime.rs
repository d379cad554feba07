//! The `Runtime` trait, implemented on tokio.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use tokio::io::unix::AsyncFd;
use tokio::time::Sleep;
use unwedge_adapter::internal::{self, Interest, Runtime};

/// The tokio runtime of the calling task.
#[derive(Debug)]
pub enum Tokio {}

impl Runtime for Tokio {
    type Io = TokioIo;
    type Timer = TokioTimer;

    fn now() -> Instant {
        tokio::time::Instant::now().into_std()
    }

    /// A plain wake-up would let the task run dozens of times before sockets are looked at again.
    fn yield_now(cx: &mut Context<'_>) {
        let _ = std::pin::pin!(tokio::task::yield_now()).poll(cx);
    }

    fn spawn(task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(task);
    }
}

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
impl internal::Io for TokioIo {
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
            if let Ok(result) = ready.try_io(|_| internal::recv(self.as_fd(), buf)) {
                if result.as_ref().is_ok_and(|count| (1..buf.len()).contains(count)) {
                    ready.clear_ready();
                }
                return Poll::Ready(result);
            }
        }
    }
}

#[derive(Debug)]
pub struct TokioTimer(Pin<Box<Sleep>>);

impl internal::Timer for TokioTimer {
    fn at(deadline: Instant) -> Self {
        Self(Box::pin(tokio::time::sleep_until(deadline.into())))
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.as_mut().poll(cx)
    }
}
