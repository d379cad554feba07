//! `Control`: a driver that a background task polls, and that a handle can reach.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use super::driver::RunDriver;
use crate::runtime::Runtime;
use crate::sync::lock;

struct RunState<R: Runtime> {
    /// `None` once the handle or the task has been dropped.
    driver: Option<RunDriver<R>>,
    task: Waker,
}

struct SharedRun<R: Runtime> {
    state: Mutex<RunState<R>>,
    /// The handle is waiting for the lock, which a task that drains a flood could keep from it.
    wanted: AtomicBool,
}

/// The handle and the task each have one. Whichever is dropped first ends the run, so the clean-up
/// does not depend on a runtime that may be shutting down.
pub(super) struct Control<R: Runtime>(Arc<SharedRun<R>>);

impl<R: Runtime> Control<R> {
    pub(super) fn spawn(driver: RunDriver<R>) -> Self {
        let state = Mutex::new(RunState { driver: Some(driver), task: Waker::noop().clone() });
        let shared = Arc::new(SharedRun { state, wanted: AtomicBool::new(false) });
        let task = Self(Arc::clone(&shared));
        R::spawn(poll_fn(move |cx| task.poll(cx)));
        Self(shared)
    }

    fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.0.wanted.load(Ordering::Relaxed) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mut state = lock(&self.0.state);
        state.task.clone_from(cx.waker());
        state.driver.as_mut().map_or(Poll::Ready(()), |driver| driver.poll(cx))
    }

    /// Changes the driver, if it is still there, and has the task poll it.
    pub(super) fn tell<T>(&self, change: impl FnOnce(&mut RunDriver<R>) -> T) -> Option<T> {
        self.reach(|driver| driver.as_mut().map(change))
    }

    fn reach<T>(&self, change: impl FnOnce(&mut Option<RunDriver<R>>) -> T) -> T {
        self.0.wanted.store(true, Ordering::Relaxed);
        let mut state = lock(&self.0.state);
        self.0.wanted.store(false, Ordering::Relaxed);
        let (result, task) = (change(&mut state.driver), state.task.clone());
        drop(state);
        task.wake();
        result
    }
}

impl<R: Runtime> Drop for Control<R> {
    fn drop(&mut self) {
        drop(self.reach(Option::take));
    }
}
