//! One server: its run, and our ends of its streams.

use std::io::{self, PipeReader};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use futures_core::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::unix::pipe;
use unwedge_tokio::{Chunk, Chunks, Command, PipedStdout, Report, Running, SpawnError};

use crate::shared::exit;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot make a pipe: {0}")]
    Pipe(#[from] io::Error),
    #[error(transparent)]
    Spawn(#[from] SpawnError),
}

impl StartError {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Pipe(_) => exit::RUN_FAILED,
            Self::Spawn(error) => exit::not_started(error),
        }
    }
}

#[derive(Debug)]
pub struct ServerRun {
    running: Running,
    /// `None` once it is closed.
    stdin: Option<pipe::Sender>,
    /// The server's end of that. What is left in it at the end has certainly not been read.
    unread: PipeReader,
    /// Each is `None` after its end. That of `stderr` is the run's.
    stdout: Option<PipedStdout>,
    stderr: Option<Chunks>,
}

impl ServerRun {
    pub fn start(command: Command) -> Result<Self, StartError> {
        let (unread, stdin) = io::pipe()?;
        let stdin = Some(pipe::Sender::from_owned_fd(stdin.into())?);
        let (running, _, stdout) = command.stdin_from(unread.try_clone()?).spawn_piped()?;
        Ok(Self { stderr: Some(running.chunks()), running, stdin, unread, stdout: Some(stdout) })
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
        (self.is_finished() && self.stdout.is_none()).then(|| at_once(self.running.wait()))?
    }
}

fn at_once<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}
