//! The connection to the client: our own stdin and stdout.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::JoinSet;
use unwedge_cli_common::departure;
use unwedge_cli_common::stdio::{AsyncStdio, OriginalFlags};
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
    _flags: OriginalFlags,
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

impl Client {
    pub fn open(truncator: Option<Truncator>) -> io::Result<Self> {
        let AsyncStdio { stdin, stdout, is_stdout_a_socket, flags } = AsyncStdio::open()?;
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
            _flags: flags,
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
