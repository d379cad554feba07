//! The connection to the client: our own stdin and stdout.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::task::JoinSet;
use unwedge_cli_common::departure;
use unwedge_core::Instant;

use super::truncate::Truncator;
use crate::guard::{Guard, ToClient};

type BoxFuture<T> = Pin<Box<dyn Future<Output = T>>>;

pub struct Client {
    /// `None` after its end, or after a read has failed.
    stdin: Option<Pin<Box<dyn AsyncRead>>>,
    /// `None` after a write has failed.
    stdout: Option<Pin<Box<dyn AsyncWrite>>>,
    is_stdout_a_socket: bool,
    write_state: WriteState,
    /// `None` if results have no budget.
    truncator: Option<Truncator>,
    /// Async tasks that each complete on a sign that the client has gone. The end of stdin is not
    /// enough, since another child process of the client may hold that stream open.
    departure_watchers: JoinSet<()>,
    /// Whether `departure_watchers` includes one for our parent process.
    is_watching_parent: bool,
    /// Completes once stdin has no writer left, and is `None` from then on.
    stdin_hangup: Option<BoxFuture<()>>,
    /// The file status flags to restore when this is dropped. We make both streams non-blocking, but
    /// other processes may share them, and go on using them after us.
    original_stdin_flags: OFlags,
    original_stdout_flags: OFlags,
}

/// How far the current line for the client has got.
enum WriteState {
    /// There is no current line.
    Idle,
    /// The line's tool results are being truncated, which may involve saving them to a file.
    Truncating(BoxFuture<Vec<u8>>),
    Writing {
        bytes: Vec<u8>,
        written: usize,
    },
    /// All bytes are written, and stdout is being flushed.
    Flushing,
}

impl WriteState {
    /// The state in which the writing of `line` begins.
    fn writing(guard: &mut Guard, now: Instant, line: Vec<u8>) -> Self {
        Self::Writing { bytes: guard.limit_size(now, line), written: 0 }
    }
}

/// What kind of file stdin or stdout is. The runtime can poll a pipe or a socket directly, which is
/// faster than tokio's own stdio, where each read and write goes through another thread.
enum StdioKind {
    Pipe(File),
    Socket(UnixStream),
    /// A regular file or a terminal.
    Other,
}

impl StdioKind {
    /// The returned pipe or socket is a duplicate of `fd`.
    fn of(fd: BorrowedFd<'_>) -> io::Result<Self> {
        let duplicate = File::from(fd.try_clone_to_owned()?);
        let file_type = duplicate.metadata()?.file_type();
        if file_type.is_socket() {
            let socket = std::os::unix::net::UnixStream::from(OwnedFd::from(duplicate));
            socket.set_nonblocking(true)?;
            Ok(Self::Socket(UnixStream::from_std(socket)?))
        } else if file_type.is_fifo() {
            Ok(Self::Pipe(duplicate))
        } else {
            Ok(Self::Other)
        }
    }
}

impl Client {
    pub fn open(truncator: Option<Truncator>) -> io::Result<Self> {
        let original_stdin_flags = fcntl_getfl(io::stdin())?;
        let original_stdout_flags = fcntl_getfl(io::stdout())?;

        let stdin: Pin<Box<dyn AsyncRead>> = match StdioKind::of(io::stdin().as_fd())? {
            StdioKind::Pipe(file) => Box::pin(pipe::Receiver::from_file(file)?),
            StdioKind::Socket(socket) => Box::pin(socket),
            StdioKind::Other => Box::pin(tokio::io::stdin()),
        };
        let stdout_kind = StdioKind::of(io::stdout().as_fd())?;
        let is_stdout_a_socket = matches!(stdout_kind, StdioKind::Socket(_));
        let stdout: Pin<Box<dyn AsyncWrite>> = match stdout_kind {
            StdioKind::Pipe(file) => Box::pin(pipe::Sender::from_file(file)?),
            StdioKind::Socket(socket) => Box::pin(socket),
            StdioKind::Other => Box::pin(tokio::io::stdout()),
        };

        let mut departure_watchers = JoinSet::new();
        departure_watchers.spawn(departure::stdout_closed());
        Ok(Self {
            stdin: Some(stdin),
            stdout: Some(stdout),
            is_stdout_a_socket,
            write_state: WriteState::Idle,
            truncator,
            departure_watchers,
            is_watching_parent: false,
            stdin_hangup: Some(Box::pin(departure::stdin_closed())),
            original_stdin_flags,
            original_stdout_flags,
        })
    }

    pub fn is_stdout_a_socket(&self) -> bool {
        self.is_stdout_a_socket
    }

    /// Reads from stdin into the empty `buffer`. At the end of stdin, or on an error, it is ready once
    /// with no bytes. From then on it is pending, and [`poll_gone`](Self::poll_gone) is ready.
    pub fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<()> {
        let Some(stdin) = &mut self.stdin else { return Poll::Pending };
        let result = ready!(stdin.as_mut().poll_read(cx, buffer));
        if let Err(error) = &result {
            tracing::debug!("cannot read from the client: {error}");
        }
        if result.is_err() || buffer.filled().is_empty() {
            self.stdin = None;
            return Poll::Ready(());
        }

        // The parent process is watched only from the client's first write on. Before that it may be
        // a wrapper that only starts us, and whose exit does not mean that the client has gone.
        if !self.is_watching_parent {
            self.is_watching_parent = true;
            self.departure_watchers.spawn(departure::client_parent_exited());
        }
        Poll::Ready(())
    }

    /// Is ready once the client has closed its end of stdin, even if unread bytes remain there.
    pub fn poll_stdin_hangup(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(hangup) = &mut self.stdin_hangup {
            ready!(hangup.as_mut().poll(cx));
            self.stdin_hangup = None;
        }
        Poll::Ready(())
    }

    /// Is ready once stdin has ended, the client has closed its end of stdout, or the client has died.
    pub fn poll_gone(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.stdin.is_some() && self.stdout.is_some() {
            // This is ready as soon as any watcher has ended. It would also be ready for an empty set,
            // but `open` spawns a watcher, which leaves the set only by ending.
            ready!(self.departure_watchers.poll_join_next(cx));
        }
        Poll::Ready(())
    }

    /// Whether a line has been taken from the guard, and is not yet completely written.
    pub fn is_writing(&self) -> bool {
        !matches!(self.write_state, WriteState::Idle)
    }

    /// Takes one step in writing the guard's lines, and is ready if it could. After a write has
    /// failed, lines are still taken from the guard, but are discarded.
    pub fn poll_write_step(
        &mut self,
        cx: &mut Context<'_>,
        guard: &mut Guard,
        now: Instant,
    ) -> Poll<()> {
        match (&mut self.write_state, &mut self.stdout) {
            (WriteState::Idle, _) => {
                let Some(next) = guard.poll_to_client(now) else { return Poll::Pending };
                self.begin_line(guard, now, next);
            }
            (_, None) => self.write_state = WriteState::Idle,
            (WriteState::Truncating(truncation), Some(_)) => {
                let line = ready!(truncation.as_mut().poll(cx));
                self.write_state = WriteState::writing(guard, now, line);
            }
            (WriteState::Writing { bytes, written }, Some(_)) if *written == bytes.len() => {
                self.write_state = WriteState::Flushing;
            }
            (WriteState::Writing { bytes, written }, Some(stdout)) => {
                match ready!(stdout.as_mut().poll_write(cx, &bytes[*written..])) {
                    Ok(0) => self.abandon_stdout(&io::ErrorKind::WriteZero.into()),
                    Ok(count) => *written += count,
                    Err(error) => self.abandon_stdout(&error),
                }
            }
            (WriteState::Flushing, Some(stdout)) => {
                if let Err(error) = ready!(stdout.as_mut().poll_flush(cx)) {
                    self.abandon_stdout(&error);
                }
                self.write_state = WriteState::Idle;
            }
        }
        Poll::Ready(())
    }

    /// Stops writing after a failure. The client then counts as [gone](Self::poll_gone).
    fn abandon_stdout(&mut self, error: &io::Error) {
        tracing::debug!("cannot write to the client: {error}");
        self.stdout = None;
    }

    fn begin_line(&mut self, guard: &mut Guard, now: Instant, next: ToClient) {
        self.write_state = match &self.truncator {
            Some(truncator) if next.has_tool_result => {
                WriteState::Truncating(Box::pin(truncator.clone().truncate_line(next.line)))
            }
            _ => WriteState::writing(guard, now, next.line),
        };
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Err(error) = fcntl_setfl(io::stdin(), self.original_stdin_flags) {
            tracing::debug!("cannot restore the flags of stdin: {error}");
        }
        if let Err(error) = fcntl_setfl(io::stdout(), self.original_stdout_flags) {
            tracing::debug!("cannot restore the flags of stdout: {error}");
        }
    }
}
