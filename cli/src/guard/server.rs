//! One server: its run, and our ends of its streams.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use futures_core::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use unwedge_tokio::{Chunk, Chunks, Command, PipedStdin, PipedStdout, Report, Running, SpawnError};

#[derive(Debug)]
pub struct Server {
    running: Running,
    stdin: PipedStdin,
    /// Each is `None` after its end. That of `stderr` is the run's.
    stdout: Option<PipedStdout>,
    stderr: Option<Chunks>,
}

impl Server {
    pub fn start(command: Command) -> Result<Self, SpawnError> {
        let (running, stdin, stdout) = command.spawn_piped()?;
        Ok(Self { stderr: Some(running.chunks()), running, stdin, stdout: Some(stdout) })
    }

    pub fn close_input(&self) {
        self.running.close_stdin();
    }

    pub fn stop(&self) {
        // Once polled, it goes ahead by itself.
        let _ = at_once(self.running.cancel());
    }

    /// How many bytes it has taken, or `None` if it takes no more.
    pub fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<Option<usize>> {
        Pin::new(&mut self.stdin).poll_write(cx, bytes).map(Result::ok)
    }

    /// Reads some of its stdout, or nothing at the end of that.
    pub fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<()> {
        let Some(stdout) = &mut self.stdout else { return Poll::Pending };
        if ready!(Pin::new(stdout).poll_read(cx, buffer)).is_err() || buffer.filled().is_empty() {
            self.stdout = None;
        }
        Poll::Ready(())
    }

    /// Reads some of its stderr, or nothing at the end of that.
    pub fn poll_stderr(&mut self, cx: &mut Context<'_>) -> Poll<Vec<u8>> {
        let Some(stderr) = &mut self.stderr else { return Poll::Pending };
        Poll::Ready(match ready!(Pin::new(stderr).poll_next(cx)) {
            Some(Chunk::Data { bytes, .. }) => bytes,
            Some(Chunk::Missed { count, .. }) => format!("\n[{count} bytes are left out]\n").into(),
            Some(_) => unreachable!("the library is pinned to this version"),
            None => {
                self.stderr = None;
                Vec::new()
            }
        })
    }

    /// Whether its processes are gone.
    pub fn is_finished(&self) -> bool {
        self.stderr.is_none()
    }

    /// The report, once all of its output has been read.
    pub fn report(&self) -> Option<Report> {
        (self.is_finished() && self.stdout.is_none()).then(|| at_once(self.running.wait()))?
    }
}

fn at_once<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}
