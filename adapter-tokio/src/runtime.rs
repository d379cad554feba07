//! The `Runtime` trait, implemented on tokio.

use std::pin::Pin;
use std::task::Context;
use std::time::Instant;

use tokio::time::Sleep;
use unwedge_adapter::internal::Runtime;

/// The tokio runtime of the calling task.
#[derive(Clone, Debug, Default)]
pub struct Tokio;

impl Runtime for Tokio {
    #[cfg(unix)]
    type Io = crate::io::TokioIo;
    type Timer = Pin<Box<Sleep>>;

    fn timer(deadline: Instant) -> Self::Timer {
        Box::pin(tokio::time::sleep_until(deadline.into()))
    }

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
