//! The `Runtime` trait, implemented on tokio.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use tokio::time::Sleep;
use unwedge_adapter::internal::{Runtime, Timer};

/// The tokio runtime of the calling task.
#[derive(Debug)]
pub enum Tokio {}

impl Runtime for Tokio {
    #[cfg(unix)]
    type Io = crate::io::TokioIo;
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
pub struct TokioTimer(Pin<Box<Sleep>>);

impl Timer for TokioTimer {
    fn at(deadline: Instant) -> Self {
        Self(Box::pin(tokio::time::sleep_until(deadline.into())))
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.as_mut().poll(cx)
    }
}
