//! The `Runtime` trait, implemented on tokio.

use std::pin::{Pin, pin};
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
    #[cfg(windows)]
    type Io = unwedge_adapter::internal::Pipe;
    type Timer = Pin<Box<Sleep>>;

    fn timer(deadline: Instant) -> Self::Timer {
        Box::pin(tokio::time::sleep_until(deadline.into()))
    }

    fn now() -> Instant {
        tokio::time::Instant::now().into_std()
    }

    /// After a plain wake-up, tokio may run the task dozens of times before it looks at sockets
    /// again. The first poll of its `yield_now` instead schedules a wake-up for after that look.
    fn yield_now(cx: &mut Context<'_>) {
        let first_poll = pin!(tokio::task::yield_now()).poll(cx);
        debug_assert!(first_poll.is_pending(), "tokio did not yield");
    }

    fn spawn(task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(task);
    }
}
