use std::fmt;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use unwedge_core::run::Output;

use super::driver::Driver;
use super::live::Live;
use super::{Chunks, Report, Stream};
use crate::clock;
use crate::runtime::Runtime;

/// A run that a background task drains and times, whether or not anyone polls this handle.
///
/// Dropping the handle kills the run's processes at once, and reaps the child.
#[must_use = "dropping it kills the process"]
pub struct Running<R: Runtime> {
    id: u32,
    live: Live,
    control: Control<R>,
}

impl<R: Runtime> Running<R> {
    pub(super) fn new(driver: Driver<R>) -> Self {
        let (id, live) = (driver.id(), driver.live().clone());
        let slot = Mutex::new(Slot { driver: Some(driver), task: Waker::noop().clone() });
        let shared = Arc::new(Shared { slot, wanted: AtomicBool::new(false) });
        let task = Control(Arc::clone(&shared));
        R::spawn(poll_fn(move |cx| task.poll(cx)));
        Self { id, live, control: Control(shared) }
    }

    /// The child's pid, which is also its process group's.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Follows the output from its start. Each call gives an independent reader.
    pub fn chunks(&self) -> Chunks {
        Chunks::new(self.live.clone())
    }

    /// What is kept of stdout so far.
    pub fn stdout(&self) -> Output {
        self.live.output(Stream::Stdout)
    }

    /// What is kept of stderr so far.
    pub fn stderr(&self) -> Output {
        self.live.output(Stream::Stderr)
    }

    /// Whether the report is ready.
    pub fn is_finished(&self) -> bool {
        self.live.is_finished()
    }

    /// Waits for the run's end. Dropping the future changes nothing, and it can be called again.
    pub async fn wait(&self) -> Report {
        poll_fn(|cx| self.live.poll_report(cx)).await
    }

    /// Waits for at most `patience`. On `None` the run goes on.
    pub async fn wait_for(&self, patience: Duration) -> Option<Report> {
        clock::within::<R, _>(patience, self.wait()).await
    }

    /// Stops the run as a timeout would, and waits for its report. A run that was already ending
    /// keeps its own outcome. Once first polled, the cancel goes ahead even if this is dropped.
    pub async fn cancel(&self) -> Report {
        self.control.interrupt(|driver| driver.iter_mut().for_each(Driver::cancel));
        self.wait().await
    }
}

impl<R: Runtime> fmt::Debug for Running<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").field("id", &self.id).finish_non_exhaustive()
    }
}

struct Slot<R: Runtime> {
    /// `None` after the report, so that a finished run holds no descriptors.
    driver: Option<Driver<R>>,
    task: Waker,
}

struct Shared<R: Runtime> {
    slot: Mutex<Slot<R>>,
    /// The handle is waiting for the lock, which a task that drains a flood could keep from it.
    wanted: AtomicBool,
}

/// The handle and the task each have one. Whichever is dropped first ends the run, so the clean-up
/// does not depend on a runtime that may be shutting down.
struct Control<R: Runtime>(Arc<Shared<R>>);

impl<R: Runtime> Control<R> {
    fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.0.wanted.load(Ordering::Relaxed) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mut slot = self.lock();
        slot.task.clone_from(cx.waker());
        let Some(driver) = &mut slot.driver else { return Poll::Ready(()) };
        let (report, live) = (std::task::ready!(driver.poll(cx)), driver.live().clone());
        slot.driver = None;
        drop(slot);
        live.publish(report);
        Poll::Ready(())
    }

    fn interrupt<T>(&self, change: impl FnOnce(&mut Option<Driver<R>>) -> T) -> T {
        self.0.wanted.store(true, Ordering::Relaxed);
        let mut slot = self.lock();
        self.0.wanted.store(false, Ordering::Relaxed);
        let (result, task) = (change(&mut slot.driver), slot.task.clone());
        drop(slot);
        task.wake();
        result
    }

    fn lock(&self) -> MutexGuard<'_, Slot<R>> {
        self.0.slot.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<R: Runtime> Drop for Control<R> {
    fn drop(&mut self) {
        if let Some(mut driver) = self.interrupt(Option::take)
            && let Some(report) = driver.abort()
        {
            driver.live().publish(report);
        }
    }
}
