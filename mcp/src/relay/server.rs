//! One server: its run, and our ends of its streams.

use std::io::{self, PipeReader};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_core::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::unix::pipe;
use unwedge_cli_common::disk;
use unwedge_tokio::{Chunk, Chunks, Command, PipedStdout, Report, Running, SpawnError};

/// A `/proc` that takes longer than this tells nothing.
const TIME_TO_MEASURE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot make a pipe: {0}")]
    Pipe(#[from] io::Error),
    #[error(transparent)]
    Spawn(#[from] SpawnError),
}

pub struct ServerRun {
    running: Running,
    /// `None` once it is closed.
    stdin: Option<pipe::Sender>,
    /// The server's end of that. What is left in it at the end has certainly not been read.
    unread: PipeReader,
    /// Each is `None` after its end. That of `stderr` is the run's.
    stdout: Option<PipedStdout>,
    stderr: Option<Chunks>,
    measuring: Option<Pin<Box<dyn Future<Output = Option<Duration>>>>>,
}

impl ServerRun {
    pub fn start(command: Command) -> Result<Self, StartError> {
        let (unread, stdin) = io::pipe()?;
        let stdin = Some(pipe::Sender::from_owned_fd(stdin.into())?);
        let (running, _, stdout) = command.stdin_from(unread.try_clone()?).spawn_piped()?;
        let stderr = Some(running.chunks());
        Ok(Self { running, stdin, unread, stdout: Some(stdout), stderr, measuring: None })
    }

    pub fn measure(&mut self) {
        let tree = self.running.tree();
        let measured = disk::within(TIME_TO_MEASURE, move || tree?.cpu_time());
        self.measuring = Some(Box::pin(async { measured.await.flatten() }));
    }

    /// Ready once for each [`measure`](Self::measure).
    pub fn poll_cpu_time(&mut self, cx: &mut Context<'_>) -> Poll<Option<Duration>> {
        let Some(measuring) = &mut self.measuring else { return Poll::Pending };
        let cpu_time = ready!(measuring.as_mut().poll(cx));
        self.measuring = None;
        Poll::Ready(cpu_time)
    }

    pub fn close_input(&mut self) {
        self.stdin = None;
    }

    pub fn unread(&self) -> u64 {
        rustix::io::ioctl_fionread(&self.unread).unwrap_or(0)
    }

    pub fn stop(&self) {
        // Once polled, it goes ahead by itself.
        let _ = at_once(self.running.cancel());
    }

    /// How many bytes it has taken. With our own reader on the pipe, a write cannot fail.
    pub fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<usize> {
        match self.stdin.as_mut().map(|stdin| Pin::new(stdin).poll_write(cx, bytes)) {
            Some(Poll::Ready(Ok(count))) => Poll::Ready(count),
            _ => Poll::Pending,
        }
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
        if self.is_finished() && self.stdout.is_none() {
            at_once(self.running.wait())
        } else {
            None
        }
    }
}

fn at_once<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}
