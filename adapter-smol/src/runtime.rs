//! The `Runtime` trait, implemented on smol.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::sync::Once;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use async_executor::Executor;
use async_io::Async;
use unwedge_adapter::internal::{self, Interest, Runtime};

/// smol's reactor, which works under any executor.
#[derive(Debug)]
pub enum Smol {}

impl Runtime for Smol {
    type Io = SmolIo;
    type Timer = SmolTimer;

    /// A smol program has no executor that a library can find, so ours gets a thread on first use.
    fn spawn(task: impl Future<Output = ()> + Send + 'static) {
        static EXECUTOR: Executor<'static> = Executor::new();
        static STARTED: Once = Once::new();
        STARTED.call_once(|| {
            let run = || async_io::block_on(EXECUTOR.run(std::future::pending::<()>()));
            let thread = std::thread::Builder::new().name("unwedge".into());
            thread.spawn(run).expect("cannot start unwedge's executor thread");
        });
        EXECUTOR.spawn(task).detach();
    }
}

#[derive(Debug)]
pub struct SmolIo(Async<OwnedFd>);

impl AsFd for SmolIo {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl internal::Io for SmolIo {
    fn new(fd: OwnedFd) -> io::Result<Self> {
        Async::new_nonblocking(fd).map(Self)
    }

    fn poll_io<T>(
        &self,
        cx: &mut Context<'_>,
        interest: Interest,
        mut op: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            match op(self.as_fd()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
            ready!(match interest {
                Interest::Read => self.0.poll_readable(cx),
                Interest::Write => self.0.poll_writable(cx),
            })?;
        }
    }
}

#[derive(Debug)]
pub struct SmolTimer(async_io::Timer);

impl internal::Timer for SmolTimer {
    fn at(deadline: Instant) -> Self {
        Self(async_io::Timer::at(deadline))
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.0).poll(cx).map(drop)
    }
}
