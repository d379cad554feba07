//! The run of one server, and our ends of its three streams.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_core::Stream;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::timeout;
use unwedge_cli_common::disk;
use unwedge_cli_common::stdio::{InputReader, InputWriter, input_pipe};
use unwedge_tokio::{Chunk, Chunks, Command, Diagnosis, PipedStdout, Report, Running, SpawnError};

/// Reading `/proc` can block. If a measurement takes longer than this, the CPU time counts as unknown.
/// It is a guess at far more than a measurement normally takes.
const MEASUREMENT_TIMEOUT: Duration = Duration::from_secs(2);

/// The longest that the error for a timeout waits for a diagnosis, which normally takes milliseconds.
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_millis(250);

/// Why a server could not be started.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot make a pipe: {0}")]
    Pipe(#[from] io::Error),
    #[error(transparent)]
    Spawn(#[from] SpawnError),
}

pub struct Server {
    running: Arc<Running>,
    /// The writing end of the server's stdin. `None` once we have closed it.
    stdin: Option<InputWriter>,
    /// A duplicate of the reading end of the server's stdin. We never read from it, but after the
    /// server's end it tells how many bytes the server left unread.
    stdin_reader: InputReader,
    /// `None` after its end.
    stdout: Option<PipedStdout>,
    /// `None` after its end, which comes only once the whole run has finished.
    stderr: Option<Chunks>,
    /// The measurement of CPU time that is under way.
    measurement: Option<Pin<Box<dyn Future<Output = Option<Duration>>>>>,
    /// The diagnosis that is under way.
    diagnosis: Option<Pin<Box<dyn Future<Output = Diagnosis>>>>,
}

impl Server {
    pub fn start(command: Command) -> Result<Self, StartError> {
        let (stdin, stdin_reader) = input_pipe()?;
        let command = command.stdin_from(stdin_reader.for_child()?);
        let (running, _unused_stdin, stdout) = command.spawn_piped()?;
        let stderr = running.chunks();
        Ok(Self {
            running: Arc::new(running),
            stdin: Some(stdin),
            stdin_reader,
            stdout: Some(stdout),
            stderr: Some(stderr),
            measurement: None,
            diagnosis: None,
        })
    }

    /// Begins to measure the CPU time of all of the server's processes, on another thread.
    pub fn start_measurement(&mut self) {
        let tree = self.running.tree();
        // The result is `None` if the run has finished, if the system reports no CPU time, or if
        // the measurement times out. `Liveness::record_sample` treats all three as unknown.
        let cpu_time = disk::within(MEASUREMENT_TIMEOUT, move || tree?.cpu_time());
        self.measurement = Some(Box::pin(async { cpu_time.await.flatten() }));
    }

    /// Is ready once for each [measurement](Self::start_measurement), with `None` if that has failed.
    pub fn poll_cpu_time(&mut self, cx: &mut Context<'_>) -> Poll<Option<Duration>> {
        let Some(measurement) = &mut self.measurement else { return Poll::Pending };
        let cpu_time = ready!(measurement.as_mut().poll(cx));
        self.measurement = None;
        Poll::Ready(cpu_time)
    }

    /// Finds out what the server's processes are waiting for. The first poll begins that.
    pub fn poll_diagnosis(&mut self, cx: &mut Context<'_>) -> Poll<Diagnosis> {
        let mut diagnosis = self.diagnosis.take().unwrap_or_else(|| {
            let running = Arc::clone(&self.running);
            Box::pin(
                async move { timeout(DIAGNOSIS_TIMEOUT, running.why()).await.unwrap_or_default() },
            )
        });
        let result = diagnosis.as_mut().poll(cx);
        if result.is_pending() {
            self.diagnosis = Some(diagnosis);
        }
        result
    }

    pub fn is_diagnosing(&self) -> bool {
        self.diagnosis.is_some()
    }

    /// Drops a diagnosis that is under way, as it would be out of date when one is next wanted.
    pub fn abandon_diagnosis(&mut self) {
        self.diagnosis = None;
    }

    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// How many bytes are in the pipe to the server's stdin.
    pub fn unread_bytes(&self) -> u64 {
        // Zero is the safe guess: each request then counts as read, and none is repeated.
        self.stdin_reader.unread_len().unwrap_or(0)
    }

    /// Begins to end the server's processes. [`report`](Self::report) tells when they are gone.
    pub fn stop(&self) {
        // The first poll starts the cancel, which goes ahead even though the future is dropped.
        poll_once(self.running.cancel());
    }

    /// Writes to the server's stdin, and returns how many of the bytes were written.
    pub fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<usize> {
        let Some(stdin) = &mut self.stdin else { return Poll::Pending };
        match ready!(stdin.poll_write(cx, bytes)) {
            Ok(count) => Poll::Ready(count),
            // `stdin_reader` keeps the pipe from breaking, so no error is expected. After one, the
            // server gets no input, and the guard's timeouts deal with it like a frozen one.
            Err(error) => {
                tracing::debug!("cannot write to the server: {error}");
                Poll::Pending
            }
        }
    }

    /// Reads from the server's stdout into the empty `buffer`. At the end of stdout, or on an error, it
    /// is ready once with no bytes, and is pending from then on.
    pub fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<()> {
        let Some(stdout) = &mut self.stdout else { return Poll::Pending };
        let result = ready!(Pin::new(stdout).poll_read(cx, buffer));
        if let Err(error) = &result {
            tracing::debug!("cannot read from the server: {error}");
        }
        if result.is_err() || buffer.filled().is_empty() {
            self.stdout = None;
        }
        Poll::Ready(())
    }

    /// Reads from the server's stderr. At the end of the run it is ready once with no bytes, and is
    /// pending from then on.
    pub fn poll_stderr(&mut self, cx: &mut Context<'_>) -> Poll<Vec<u8>> {
        let Some(stderr) = &mut self.stderr else { return Poll::Pending };
        let bytes = match ready!(Pin::new(stderr).poll_next(cx)) {
            Some(Chunk::Data { bytes, .. }) => bytes,
            Some(Chunk::Missed { count, .. }) => format!("\n[{count} bytes are left out]\n").into(),
            // `Chunk` is non-exhaustive, but has no other variants in this version.
            Some(_) => Vec::new(),
            None => {
                self.stderr = None;
                Vec::new()
            }
        };
        Poll::Ready(bytes)
    }

    /// Whether the server's processes are gone. Its stdout may still hold unread bytes.
    pub fn is_finished(&self) -> bool {
        self.stderr.is_none()
    }

    /// The report of the run, once that has finished and all of its output has been read.
    pub fn report(&self) -> Option<Report> {
        if self.is_finished() && self.stdout.is_none() {
            // The run has finished, so this is ready at its first poll.
            poll_once(self.running.wait())
        } else {
            None
        }
    }
}

/// Polls a future once and drops it. Returns its output if it was ready.
fn poll_once<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}
