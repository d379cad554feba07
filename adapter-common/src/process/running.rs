//! Running a `Command`, either in the caller's async task or in the background behind a `Running`.

use std::fmt;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::time::Duration;

use futures_lite::future::{or, poll_once};
use unwedge_core::run::{Output, Stream};

use super::active_run::ActiveRun;
use super::driver::RunDriver;
use super::shared_driver::SharedDriver;
use super::shared_output::SharedOutput;
use super::streams::{PipedStdin, PipedStdout};
use super::timer::Timer;
use super::{Chunks, Command, Outcome, Report, SpawnError, TerminalSize, TreeHandle, WriteError};
use crate::clock;
use crate::runtime::Runtime;

impl<R: Runtime> Command<R> {
    /// Runs the command to its end. A timeout or a non-zero exit is a report, not an error.
    ///
    /// The run advances only while this future is polled. Dropping the future kills the run's
    /// processes with no grace and no report; [`run_until`](Self::run_until) gives both.
    #[doc = example!(start)]
    /// let report = Command::new("tr").args(["a-z", "A-Z"]).stdin("hello").run().await?;
    /// assert!(report.success());
    /// assert_eq!(report.stdout().text(), "HELLO");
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
    pub async fn run_until(mut self, cancel: impl IntoFuture) -> Result<Report, SpawnError> {
        let mut cancel = pin!(cancel.into_future());
        if poll_once(&mut cancel).await.is_some() {
            return Ok(Report::new(Outcome::Cancelled));
        }
        // Without a `Running` handle, nobody could write to an open stdin or close it.
        self.stdio.stdin_stays_open = false;
        let driver = RunDriver::start(self)?;
        Ok(driver.drive(cancel).await)
    }

    /// Starts the command, and supervises it in a background task. The timeout still applies, so a
    /// child that is meant to last needs [`no_timeout`](Self::no_timeout).
    ///
    /// # Panics
    ///
    /// On tokio, outside a runtime that has I/O and time enabled. On smol, if the one thread for our
    /// background tasks cannot be started.
    #[doc = example!(start)]
    /// let job = Command::shell("echo done").spawn()?;
    /// assert_eq!(job.wait().await.stdout().text(), "done\n");
    #[doc = example!(end)]
    pub fn spawn(mut self) -> Result<Running<R>, SpawnError> {
        // A terminal is there to be typed on, unless the child has other input.
        if self.stdio.terminal.is_some() && self.stdio.stdin.is_none() {
            self.stdio.stdin_stays_open = true;
        }
        let grace = self.get_grace();
        let driver = RunDriver::start(self)?;
        Ok(Running::new(driver, grace))
    }

    /// As [`spawn`](Self::spawn), but its stdin and stdout are yours, as lossless streams. Stderr is
    /// still drained and capped, and what you read is in neither the report nor the spill file, and
    /// is never [cleaned](Self::clean).
    ///
    /// It has no time limit unless you set one, since it is meant for a server.
    ///
    /// As with any pipes, a child that answers while you are still writing can block you both, and
    /// only a timeout or a cancel ends that. So read and write at the same time.
    #[doc = example!(start)]
    /// use futures_lite::{AsyncReadExt, AsyncWriteExt}; // or tokio's
    ///
    /// let (server, mut stdin, mut stdout) = Command::new("cat").spawn_piped()?;
    /// stdin.write_all(b"ping").await?;
    /// let mut answer = [0; 4];
    /// stdout.read_exact(&mut answer).await?;
    /// assert_eq!(&answer, b"ping");
    /// assert!(server.shutdown().await.success());
    #[doc = example!(end)]
    #[expect(clippy::type_complexity, reason = "callers take the three apart at once")]
    pub fn spawn_piped(self) -> Result<(Running<R>, PipedStdin<R>, PipedStdout<R>), SpawnError> {
        let grace = self.get_grace();
        let mut driver = RunDriver::start(self.open_stdin().no_default_timeout())?;
        let run = driver.active_run().expect("a run cannot finish before its first poll");
        let (stdin, stdout) = run.streams().pipe_to_caller();
        Ok((Running::new(driver, grace), stdin, stdout))
    }
}

/// A run that a background task drains and times, whether or not anyone polls this handle.
///
/// Dropping the handle before the run has finished kills its processes with no grace, and reaps the
/// child.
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
    /// How long [`Self::shutdown`] waits for the child to exit by itself.
    grace: Duration,
    output: SharedOutput,
    driver: SharedDriver<R>,
}

impl<R: Runtime> Running<R> {
    fn new(driver: RunDriver<R>, grace: Duration) -> Self {
        let id = driver.id();
        let output = driver.output().clone();
        Self { id, grace, output, driver: SharedDriver::spawn(driver) }
    }

    /// Runs `operation` on the run, and has the background task act on any change. Returns `None` if
    /// the run has finished.
    pub(super) fn with_run<T>(&self, operation: impl FnOnce(&mut ActiveRun<R>) -> T) -> Option<T> {
        let result = self.driver.with(|driver| {
            let run = driver.active_run()?;
            Some(operation(run))
        });
        result.flatten()
    }

    /// The child's pid, which is also its process group's.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Internal: for `unwedge guard`. A handle on the run's processes, until the run has finished.
    #[doc(hidden)]
    pub fn tree(&self) -> Option<TreeHandle> {
        self.with_run(|run| run.tree_handle())
    }

    /// Follows the output from its start. Each reader is independent of the others.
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

    /// Gives the child more input, if it has an [open stdin](Command::open_stdin) or a
    /// [terminal](Command::pty). It takes all of the bytes or none, and never waits: what the child
    /// is not ready for is queued. A [`PipedStdin`] writes to the same pipe, so use only one of them.
    ///
    /// # Errors
    ///
    /// If stdin is not open, or while 1 MiB of earlier input is still queued.
    #[doc = example!(start)]
    /// let shell = Command::new("sh").open_stdin().spawn()?;
    /// shell.write("echo $((6 * 7))\n")?;
    /// assert_eq!(shell.chunks().read_until("\n", Duration::from_secs(30)).await?.text(), "42\n");
    #[doc = example!(end)]
    pub fn write(&self, bytes: impl AsRef<[u8]>) -> Result<(), WriteError> {
        let written = self.with_run(|run| run.streams().write(bytes.as_ref()));
        written.unwrap_or(Err(WriteError::Closed))
    }

    /// Ends the child's input, after what was written. On a terminal, it types Ctrl-D from then on.
    pub fn close_stdin(&self) {
        self.with_run(|run| run.streams().close_input_when_flushed());
    }

    /// Does what Ctrl-C does: SIGINT to the child's group, or to the foreground job of its terminal,
    /// which also drops unread input. A program that reads raw keys gets the key. The run goes on,
    /// unless the child ends. On Windows it is Ctrl-Break, and a child on another console is ended.
    pub fn interrupt(&self) {
        self.with_run(ActiveRun::interrupt);
    }

    /// Changes the size of the child's terminal, if it has one. Its foreground job gets SIGWINCH.
    pub fn resize(&self, size: TerminalSize) {
        self.with_run(|run| {
            if let Some(terminal) = run.streams().terminal() {
                terminal.resize(size);
            }
        });
    }

    /// Whether the report is ready.
    pub fn is_finished(&self) -> bool {
        self.output.is_finished()
    }

    /// Waits for the run's end. Dropping the future changes nothing, and it can be called again.
    pub async fn wait(&self) -> Report {
        self.output.report().await
    }

    /// Waits for the run's end for at most `timeout` on the real clock, or with `None` for as long as
    /// it takes. If the time passes first, this returns `None` and the run goes on.
    pub async fn wait_for(&self, timeout: impl Into<Option<Duration>>) -> Option<Report> {
        let deadline = clock::real_now() + timeout.into().unwrap_or(Duration::MAX);
        let finished = async { Some(self.wait().await) };
        let timed_out = async {
            let mut timer = Timer::default();
            poll_fn(|cx| timer.poll_until(cx, deadline)).await;
            None
        };
        or(finished, timed_out).await
    }

    /// Stops the run as a timeout would, and waits for its report. A run that was already ending
    /// keeps its own outcome. Once first polled, the cancel goes ahead even if this is dropped.
    pub async fn cancel(&self) -> Report {
        self.with_run(ActiveRun::cancel);
        self.wait().await
    }

    /// Ends a server as its protocol expects: closes its stdin, gives it the grace to exit by itself,
    /// and then [cancels](Self::cancel) it: SIGTERM, the grace again, and SIGKILL.
    pub async fn shutdown(&self) -> Report {
        self.close_stdin();
        // A child that is paused could not exit by itself.
        self.resume();
        match self.wait_for(self.grace).await {
            Some(report) => report,
            None => self.cancel().await,
        }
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

    /// Suspends the run's processes with SIGSTOP, and its clock with them, as for Ctrl-Z. It returns
    /// once they are suspended. A cancel or a drop still ends the run.
    ///
    /// The run's processes can notice a pause: their own clocks go on, and a debugger among them sees
    /// its target stop. [`resume`](Self::resume) continues all of them, even one that something else
    /// had suspended before the pause.
    #[doc = example!(start)]
    /// let job = Command::shell("sleep 0.2").spawn()?;
    /// job.pause().await;
    /// job.resume();
    /// assert!(job.wait().await.success());
    #[doc = example!(end)]
    pub async fn pause(&self) {
        self.with_run(ActiveRun::pause);
        self.output.wait_while_pausing().await;
    }

    /// Continues a run that was [paused](Self::pause).
    pub fn resume(&self) {
        self.with_run(ActiveRun::resume);
    }
}

impl<R: Runtime> fmt::Debug for Running<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").field("id", &self.id).finish_non_exhaustive()
    }
}
