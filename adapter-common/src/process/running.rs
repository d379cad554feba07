//! Running a `Command`, in place or in the background behind a `Running`.

use std::fmt;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::time::Duration;

use futures_lite::future::{or, poll_once};
use unwedge_core::run::{Output, Stream};

use super::control::Control;
use super::driver::RunDriver;
use super::output::SharedOutput;
use super::streams::{PipedStdin, PipedStdout, Streams, TerminalSize};
use super::timer::Timer;
use super::{Chunks, Command, Outcome, Report, SpawnError, TreeHandle, WriteError};
use crate::clock;
use crate::runtime::Runtime;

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
    pub async fn run_until(mut self, cancel: impl IntoFuture) -> Result<Report, SpawnError> {
        let mut cancel = pin!(cancel.into_future());
        if poll_once(&mut cancel).await.is_some() {
            return Ok(Report::new(Outcome::Cancelled));
        }
        // Nobody could write to it.
        self.wiring.stays_open = false;
        Ok(RunDriver::start(self)?.drive(cancel).await)
    }

    /// Starts the command, and supervises it in a background task.
    ///
    /// # Panics
    ///
    /// On tokio, outside a runtime that has I/O and time enabled.
    pub fn spawn(mut self) -> Result<Running<R>, SpawnError> {
        self.wiring.stays_open |= self.wiring.terminal.is_some() && self.wiring.source.is_none();
        let grace = self.limits.grace();
        RunDriver::start(self).map(|driver| Running::new(driver, grace))
    }

    /// As [`spawn`](Self::spawn), but its stdin and stdout are yours, as lossless streams. Stderr is
    /// still drained and capped, and what you read is in neither the report nor the spill file, and
    /// is never [cleaned](Self::clean).
    ///
    /// It has no time limit unless you set one, since it is meant for a server.
    #[doc = example!(start)]
    /// use futures_lite::{AsyncReadExt, AsyncWriteExt}; // or tokio's
    ///
    /// let (server, mut stdin, mut stdout) = Command::new("cat").spawn_piped()?;
    /// stdin.write_all(b"ping").await?;
    /// let mut answer = [0; 4];
    /// stdout.read_exact(&mut answer).await?;
    /// assert!(&answer == b"ping" && server.shutdown().await.success());
    #[doc = example!(end)]
    #[expect(clippy::type_complexity, reason = "callers take the three apart at once")]
    pub fn spawn_piped(self) -> Result<(Running<R>, PipedStdin<R>, PipedStdout<R>), SpawnError> {
        let grace = self.limits.grace();
        let mut driver = RunDriver::start(self.open_stdin().no_default_timeout())?;
        let (stdin, stdout) = driver.streams().expect("it has not been polled").lend();
        Ok((Running::new(driver, grace), stdin, stdout))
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
    grace: Duration,
    output: SharedOutput,
    control: Control<R>,
}

impl<R: Runtime> Running<R> {
    fn new(driver: RunDriver<R>, grace: Duration) -> Self {
        let (id, output) = (driver.id(), driver.output().clone());
        Self { id, grace, output, control: Control::spawn(driver) }
    }

    /// The child's pid, which is also its process group's.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Internal: the way to the run's processes, until it has finished.
    #[doc(hidden)]
    pub fn tree(&self) -> Option<TreeHandle> {
        self.control.tell(|driver| driver.tree()).flatten()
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

    /// Gives the child more input, if it has an [open stdin](Command::open_stdin) or a
    /// [terminal](Command::pty). It takes all of the bytes or none, and never waits: what the child is not
    /// ready for is queued. A [`PipedStdin`] writes to the same pipe, so use only one of the two.
    #[doc = example!(start)]
    /// let shell = Command::new("sh").open_stdin().spawn()?;
    /// shell.write("echo $((6 * 7))\n")?;
    /// assert_eq!(shell.chunks().read_until("\n", Duration::from_secs(30)).await?.text(), "42\n");
    #[doc = example!(end)]
    pub fn write(&self, bytes: impl AsRef<[u8]>) -> Result<(), WriteError> {
        self.with_streams(|streams| streams.write(bytes.as_ref()))
            .unwrap_or(Err(WriteError::Closed))
    }

    /// Ends the child's input, after what was written. On a terminal, it types Ctrl-D from then on.
    pub fn close_stdin(&self) {
        self.with_streams(Streams::end_input);
    }

    /// Does what Ctrl-C does: SIGINT to the child's group, or to the foreground job of its terminal,
    /// which also drops unread input. A program that reads raw keys gets the key. The run goes on,
    /// unless the child ends.
    pub fn interrupt(&self) {
        self.control.tell(RunDriver::interrupt);
    }

    /// Changes the size of the child's terminal, if it has one. Its foreground job gets SIGWINCH.
    pub fn resize(&self, size: TerminalSize) {
        self.with_streams(|streams| streams.terminal().map(|terminal| terminal.resize(size)));
    }

    fn with_streams<T>(&self, work: impl FnOnce(&Streams<R>) -> T) -> Option<T> {
        self.control.tell(|driver| driver.streams().map(|streams| work(streams))).flatten()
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

    /// Ends a server as its protocol expects: closes its stdin, gives it the grace to exit by itself,
    /// and then [cancels](Self::cancel) it.
    pub async fn shutdown(&self) -> Report {
        self.close_stdin();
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
