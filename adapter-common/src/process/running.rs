//! Running a `Command`, in place or in the background behind a `Running`.

use std::fmt;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use unwedge_core::run::Output;

use super::driver::RunDriver;
use super::output::SharedOutput;
use super::{Chunks, Command, Report, SpawnError, Stream};
use crate::clock;
use crate::runtime::Runtime;
use crate::sync::lock;

impl<R: Runtime> Command<R> {
    /// Runs the command to its end. A timeout or a non-zero exit is a report, not an error.
    ///
    /// The run advances only while this future is polled. Dropping the future kills the run's
    /// processes at once, and reaps the child.
    #[doc = example!(start)]
    /// let report = Command::new("tr").args(["a-z", "A-Z"]).stdin("hello").run().await?;
    /// assert_eq!((report.code(), &*report.stdout().text()), (Some(0), "HELLO"));
    #[doc = example!(end)]
    pub async fn run(self) -> Result<Report, SpawnError> {
        let mut driver = RunDriver::start(self)?;
        Ok(poll_fn(|cx| driver.poll(cx)).await)
    }

    /// Starts the command, and supervises it in a background task.
    ///
    /// # Panics
    ///
    /// On tokio, outside a runtime that has I/O and time enabled.
    pub fn spawn(self) -> Result<Running<R>, SpawnError> {
        let driver = RunDriver::start(self)?;
        let (id, output) = (driver.id(), driver.output().clone());
        let state = Mutex::new(RunState { driver: Some(driver), task: Waker::noop().clone() });
        let shared = Arc::new(SharedRun { state, wanted: AtomicBool::new(false) });
        let task = Control(Arc::clone(&shared));
        R::spawn(poll_fn(move |cx| task.poll(cx)));
        Ok(Running { id, output, control: Control(shared) })
    }
}

/// A run that a background task drains and times, whether or not anyone polls this handle.
///
/// Dropping the handle kills the run's processes at once, and reaps the child.
#[doc = example!(start)]
/// let server = Command::shell("echo listening; sleep 60").spawn()?;
/// if let Some(Chunk::Data { bytes, .. }) = server.chunks().next().await {
///     assert_eq!(bytes, b"listening\n");
/// }
/// assert_eq!(server.cancel().await.outcome(), Outcome::Cancelled);
#[doc = example!(end)]
#[must_use = "dropping it kills the process"]
pub struct Running<R: Runtime> {
    id: u32,
    output: SharedOutput,
    control: Control<R>,
}

impl<R: Runtime> Running<R> {
    /// The child's pid, which is also its process group's.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Follows the output from its start. Each call gives an independent reader.
    pub fn chunks(&self) -> Chunks {
        Chunks::new(self.output.clone())
    }

    /// What is kept of stdout so far.
    pub fn stdout(&self) -> Output {
        self.output.snapshot(Stream::Stdout)
    }

    /// What is kept of stderr so far.
    pub fn stderr(&self) -> Output {
        self.output.snapshot(Stream::Stderr)
    }

    /// Whether the report is ready.
    pub fn is_finished(&self) -> bool {
        self.output.is_finished()
    }

    /// Waits for the run's end. Dropping the future changes nothing, and it can be called again.
    pub async fn wait(&self) -> Report {
        poll_fn(|cx| self.output.poll_report(cx)).await
    }

    /// Waits for at most `patience`. On `None` the run goes on.
    pub async fn wait_for(&self, patience: Duration) -> Option<Report> {
        clock::within::<R, _>(patience, self.wait()).await
    }

    /// Stops the run as a timeout would, and waits for its report. A run that was already ending
    /// keeps its own outcome. Once first polled, the cancel goes ahead even if this is dropped.
    pub async fn cancel(&self) -> Report {
        self.control.interrupt(|driver| driver.iter_mut().for_each(RunDriver::cancel));
        self.wait().await
    }
}

impl<R: Runtime> fmt::Debug for Running<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").field("id", &self.id).finish_non_exhaustive()
    }
}

struct RunState<R: Runtime> {
    /// `None` after the report, so that a finished run holds no descriptors.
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
struct Control<R: Runtime>(Arc<SharedRun<R>>);

impl<R: Runtime> Control<R> {
    fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.0.wanted.load(Ordering::Relaxed) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mut state = lock(&self.0.state);
        state.task.clone_from(cx.waker());
        let Some(driver) = &mut state.driver else { return Poll::Ready(()) };
        let (report, output) = (std::task::ready!(driver.poll(cx)), driver.output().clone());
        state.driver = None;
        drop(state);
        output.publish(report);
        Poll::Ready(())
    }

    fn interrupt<T>(&self, change: impl FnOnce(&mut Option<RunDriver<R>>) -> T) -> T {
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
        if let Some(mut driver) = self.interrupt(Option::take)
            && let Some(report) = driver.abort()
        {
            driver.output().publish(report);
        }
    }
}
