//! `SharedDriver`: a run's driver that a background task polls, and that a `Running` can reach.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

use super::driver::RunDriver;
use crate::runtime::Runtime;
use crate::sync::lock;
use crate::waker_slot::WakerSlot;

/// A reference to a driver behind a lock. There are exactly two: the `Running` handle has one, and
/// the background task has the other.
///
/// Dropping either drops the driver, which ends the run. So the clean-up happens at once, and does
/// not depend on a runtime that may be shutting down.
pub(super) struct SharedDriver<R: Runtime>(Arc<Shared<R>>);

struct Shared<R: Runtime> {
    state: Mutex<State<R>>,
    /// Set while the handle waits for the lock, to make the task stand back. A task that drains a
    /// flood of output could otherwise take the lock again and again, and starve the handle.
    /// The flag only makes the lock fairer: nothing is unsafe if it is stale.
    handle_is_waiting: AtomicBool,
}

struct State<R: Runtime> {
    /// `None` once the handle or the task has been dropped.
    driver: Option<RunDriver<R>>,
    task: WakerSlot,
}

impl<R: Runtime> SharedDriver<R> {
    /// Starts the background task, and returns the handle's reference.
    pub(super) fn spawn(driver: RunDriver<R>) -> Self {
        let shared = Arc::new(Shared {
            state: Mutex::new(State { driver: Some(driver), task: WakerSlot::default() }),
            handle_is_waiting: AtomicBool::new(false),
        });
        let for_task = Self(Arc::clone(&shared));
        R::spawn(poll_fn(move |cx| for_task.poll(cx)));
        Self(shared)
    }

    /// Runs `operation` on the driver, and then wakes the task so that it acts on any change.
    /// Returns `None` if the driver is gone.
    pub(super) fn with<T>(&self, operation: impl FnOnce(&mut RunDriver<R>) -> T) -> Option<T> {
        let mut state = self.lock_with_priority();
        let result = operation(state.driver.as_mut()?);
        let task = state.task.take();
        drop(state);
        task.wake();
        Some(result)
    }

    /// The body of the background task.
    fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.0.handle_is_waiting.load(Ordering::Relaxed) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mut state = lock(&self.0.state);
        state.task.register(cx);
        match &mut state.driver {
            Some(driver) => driver.poll(cx),
            None => Poll::Ready(()),
        }
    }

    fn lock_with_priority(&self) -> MutexGuard<'_, State<R>> {
        self.0.handle_is_waiting.store(true, Ordering::Relaxed);
        let state = lock(&self.0.state);
        self.0.handle_is_waiting.store(false, Ordering::Relaxed);
        state
    }
}

impl<R: Runtime> Drop for SharedDriver<R> {
    fn drop(&mut self) {
        let mut state = self.lock_with_priority();
        let driver = state.driver.take();
        let task = state.task.take();
        drop(state);

        task.wake();
        // Dropping an unfinished run wakes its readers and drops wakers, which may drop the other
        // `SharedDriver`. That takes the lock, so we must not hold it.
        drop(driver);
    }
}
