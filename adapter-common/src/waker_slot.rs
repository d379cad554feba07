//! `WakerSlot`: the waker of the one async task that waits for some shared state to change.

use std::mem;
use std::task::{Context, Waker};

/// Holds the waker of a waiting task, if there is one.
///
/// A slot lives behind a lock. Waking or dropping a waker can run code that takes the same lock. So
/// [`take`](Self::take) the slot while the lock is held, and [`wake`](Self::wake) it afterwards.
#[derive(Default)]
pub(crate) struct WakerSlot(Option<Waker>);

impl WakerSlot {
    /// Makes the current task the one to wake. This does drop a waker under the lock, but only if
    /// another task waited here before, as when a `PipedStdout` has moved between tasks.
    pub(crate) fn register(&mut self, cx: &Context<'_>) {
        match &mut self.0 {
            // This does nothing if the slot already has this task's waker.
            Some(waker) => waker.clone_from(cx.waker()),
            None => self.0 = Some(cx.waker().clone()),
        }
    }

    #[must_use]
    pub(crate) fn take(&mut self) -> Self {
        mem::take(self)
    }

    pub(crate) fn wake(self) {
        if let Some(waker) = self.0 {
            waker.wake();
        }
    }
}
