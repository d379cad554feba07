//! Running a `Command`, in place or in the background behind a `Running`.

use std::fmt;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_lite::future::{or, poll_once};
use unwedge_core::run::Output;

use super::driver::RunDriver;
use super::output::SharedOutput;
use super::timer::Timer;
use super::{Chunks, Command, Outcome, Report, SpawnError, Stream};
use crate::clock;
use crate::runtime::Runtime;
use crate::sync::lock;

impl<R: Runtime> Command<R> {
    /// Runs the command to its end. A timeout or a non-zero exit is a report, not an error.
    ///
    /// The run advances only while this future is polled. Dropping the future kills the run's
    /// processes with no grace and no report; [`run_until`](Self::run_until) gives both.
    #[doc = example!(start)]
    /// let report = Command::new("tr").args(["a-z", "A-Z"]).stdin("hello").run().await?;
    /// assert_eq!((report.code(), &*report.stdout().text()), (Some(0), "HELLO"));
    #[doc = example!(end)]
    pub async fn run(self) -> Result<Report, SpawnError> {
        self.run_until(pending::<()>()).await
    }

    /// Runs the command, and [cancels](Running::cancel) it if `cancel` completes first. That can be
    /// any future, such as [`Session::unwanted`](crate::Session::unwanted) or a cancellation token's.
    ///
    /// If `cancel` is complete already, the program is not started.
    #[doc = example!(start)]
    /// let other = Command::new("sleep").arg("1").spawn()?;
    /// let job = Command::shell("trap 'echo cleaned up; exit' TERM; sleep 60 & wait");
    /// let report = job.run_until(other.wait()).await?;
    /// assert_eq!(report.outcome(), Outcome::Cancelled);
    /// assert_eq!(report.stdout().text(), "cleaned up\n");
    #[doc = example!(end)]
    pub async fn run_until(self, cancel: impl IntoFuture) -> Result<Report, SpawnError> {
        let mut cancel = pin!(cancel.into_future());
        if poll_once(&mut cancel).await.is_some() {
            return Ok(Report::new(Outcome::Cancelled));
        }
        let (mut driver, mut cancelled) = (RunDriver::start(self)?, false);
        let drive = |cx: &mut Context<'_>| {
            // The driver first, so that a child that has exited keeps its outcome.
            let finished = driver.poll(cx);
            if finished.is_pending() && !cancelled && cancel.as_mut().poll(cx).is_ready() {
                cancelled = true;
                driver.cancel();
                cx.waker().wake_by_ref();
            }
            finished
        };
        poll_fn(drive).await;
        Ok(driver.output().report().await)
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
/// Dropping the handle kills the run's processes with no grace, and reaps the child.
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
        self.output.report().await
    }

    /// Waits for at most `patience`, on the real clock. On `None` the run goes on.
    pub async fn wait_for(&self, patience: Duration) -> Option<Report> {
        let (deadline, mut timer) = (clock::real_now() + patience, Timer::default());
        let late = poll_fn(|cx| timer.poll_until(cx, deadline).map(|()| None));
        or(async { Some(self.wait().await) }, late).await
    }

    /// Stops the run as a timeout would, and waits for its report. A run that was already ending
    /// keeps its own outcome. Once first polled, the cancel goes ahead even if this is dropped.
    pub async fn cancel(&self) -> Report {
        self.control.tell(RunDriver::cancel);
        self.wait().await
    }

    /// Waits for the run's end, and [cancels](Self::cancel) it if `cancel` completes first.
    #[doc = example!(start)]
    /// let server = Command::shell("sleep 60").spawn()?;
    /// let tests = Command::new("true").run();
    /// assert_eq!(server.cancel_on(tests).await.outcome(), Outcome::Cancelled);
    #[doc = example!(end)]
    pub async fn cancel_on(&self, cancel: impl IntoFuture) -> Report {
        let cancelled = async {
            cancel.await;
            self.cancel().await
        };
        or(self.wait(), cancelled).await
    }

    /// Stops the run's processes with SIGSTOP, and its clock with them, as for Ctrl-Z. It returns
    /// once they have stopped. A cancel or a drop still ends the run.
    #[doc = example!(start)]
    /// let job = Command::shell("sleep 0.2").spawn()?;
    /// job.pause().await;
    /// job.resume();
    /// assert!(job.wait().await.success());
    #[doc = example!(end)]
    pub async fn pause(&self) {
        self.control.tell(RunDriver::pause);
        self.output.settled().await;
    }

    /// Continues a run that was [paused](Self::pause).
    pub fn resume(&self) {
        self.control.tell(RunDriver::resume);
    }
}

impl<R: Runtime> fmt::Debug for Running<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").field("id", &self.id).finish_non_exhaustive()
    }
}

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
struct Control<R: Runtime>(Arc<SharedRun<R>>);

impl<R: Runtime> Control<R> {
    fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.0.wanted.load(Ordering::Relaxed) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mut state = lock(&self.0.state);
        state.task.clone_from(cx.waker());
        state.driver.as_mut().map_or(Poll::Ready(()), |driver| driver.poll(cx))
    }

    fn tell(&self, change: fn(&mut RunDriver<R>)) {
        self.interrupt(|driver| driver.iter_mut().for_each(change));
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
        drop(self.interrupt(Option::take));
    }
}
