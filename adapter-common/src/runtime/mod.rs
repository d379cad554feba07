//! The `Runtime` trait: readiness, timers and async tasks from a runtime.
//!
//! These three are all that a runtime supplies. In particular, it does not spawn our children.
//! `tokio::process` and `async-process` reap a child whenever they like, after which its pid and
//! its group's number can pass to another process. So we start children ourselves, have the runtime
//! watch them as descriptors, and decide when to reap them.

#[cfg(unix)]
mod child;
mod io;

use std::fmt::Debug;
use std::task::Context;
use std::time::Instant;

#[cfg(unix)]
pub use child::{ForeignChild, OutputPipes};
pub use io::{Interest, Io};

/// An async runtime. Each adapter implements this on an empty type, which the drivers are generic
/// over.
pub trait Runtime: Clone + Debug + Default + Send + Sync + Unpin + 'static {
    /// A descriptor that its reactor watches. On Windows this is our own `Pipe`, which needs no reactor.
    type Io: Io;
    /// A future that completes at a deadline.
    type Timer: Future + Debug + Send + Sync + Unpin;

    /// A timer that fires once, at `deadline`.
    fn timer(deadline: Instant) -> Self::Timer;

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
