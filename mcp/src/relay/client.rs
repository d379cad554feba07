//! The client's side: our stdin and stdout.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::fs::{FileType, OFlags, fcntl_getfl, fcntl_setfl};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::task::JoinSet;
use unwedge_cli_common::departure;
use unwedge_core::Instant;

use super::fit::Fitter;
use crate::guard::{Guard, ToClient};

pub struct Client {
    /// `None` once the client has left.
    input: Option<Pin<Box<dyn AsyncRead>>>,
    /// `None` once it has failed.
    output: Option<Pin<Box<dyn AsyncWrite>>>,
    writing: Writing,
    fitter: Option<Fitter>,
    departures: JoinSet<()>,
    has_heard: bool,
    /// Until our stdin has no writer.
    closing: Option<Pin<Box<dyn Future<Output = ()>>>>,
    /// Others may share the two streams, and go on using them after us.
    flags: [OFlags; 2],
}

enum Writing {
    Nothing,
    Fitting(Pin<Box<dyn Future<Output = Vec<u8>>>>),
    Line { line: Vec<u8>, done: usize },
}

/// Pipes and sockets go on the reactor. Files and terminals need a thread, which costs a hop.
enum Stream {
    Pipe(File),
    Socket(UnixStream),
    Other,
}

impl Stream {
    fn of(fd: BorrowedFd<'_>) -> io::Result<Self> {
        let copy = File::from(fd.try_clone_to_owned()?);
        let kind = copy.metadata()?.file_type();
        if kind.is_socket() {
            let socket = std::os::unix::net::UnixStream::from(OwnedFd::from(copy));
            socket.set_nonblocking(true)?;
            return UnixStream::from_std(socket).map(Self::Socket);
        }
        Ok(if kind.is_fifo() { Self::Pipe(copy) } else { Self::Other })
    }
}

/// Node and Bun give their children sockets, where others give them pipes.
pub fn is_javascript() -> bool {
    rustix::fs::fstat(io::stdout())
        .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_socket())
}

impl Client {
    pub fn open(fitter: Option<Fitter>) -> io::Result<Self> {
        let flags = [fcntl_getfl(io::stdin())?, fcntl_getfl(io::stdout())?];
        let input: Pin<Box<dyn AsyncRead>> = match Stream::of(io::stdin().as_fd())? {
            Stream::Pipe(file) => Box::pin(pipe::Receiver::from_file(file)?),
            Stream::Socket(socket) => Box::pin(socket),
            Stream::Other => Box::pin(tokio::io::stdin()),
        };
        let output: Pin<Box<dyn AsyncWrite>> = match Stream::of(io::stdout().as_fd())? {
            Stream::Pipe(file) => Box::pin(pipe::Sender::from_file(file)?),
            Stream::Socket(socket) => Box::pin(socket),
            Stream::Other => Box::pin(tokio::io::stdout()),
        };
        let (input, output, mut departures) = (Some(input), Some(output), JoinSet::new());
        departures.spawn(departure::of_the_reader());
        Ok(Self {
            input,
            output,
            writing: Writing::Nothing,
            fitter,
            departures,
            has_heard: false,
            closing: Some(Box::pin(departure::of_the_writer())),
            flags,
        })
    }

    /// Reads some bytes. At their end it gives none, and [`poll_left`](Self::poll_left) is ready.
    pub fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<()> {
        let Some(input) = &mut self.input else { return Poll::Pending };
        if ready!(input.as_mut().poll_read(cx, buffer)).is_err() || buffer.filled().is_empty() {
            self.input = None;
        } else if !std::mem::replace(&mut self.has_heard, true) {
            // A wrapper that only starts us has exited before the client writes.
            self.departures.spawn(departure::of_the_parent());
        }
        Poll::Ready(())
    }

    /// Ready if the client has closed our stdin, though not all of that has been read.
    pub fn poll_has_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(closing) = &mut self.closing {
            ready!(closing.as_mut().poll(cx));
        }
        self.closing = None;
        Poll::Ready(())
    }

    /// Ready if the client has closed a stream, or has died.
    pub fn poll_left(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.input.is_some() && self.output.is_some() {
            ready!(self.departures.poll_join_next(cx));
        }
        Poll::Ready(())
    }

    pub fn is_writing(&self) -> bool {
        !matches!(self.writing, Writing::Nothing)
    }

    /// Gets on with the line that it has, or else with the guard's next. Ready at each step.
    pub fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        guard: &mut Guard,
        now: Instant,
    ) -> Poll<()> {
        let begin =
            |guard: &mut Guard, line| Writing::Line { line: guard.limit_size(now, line), done: 0 };
        self.writing = match (&mut self.writing, &mut self.output) {
            (Writing::Nothing, _) => match (guard.poll_to_client(now), &self.fitter) {
                (None, _) => return Poll::Pending,
                (Some(ToClient { line, has_tool_result: true }), Some(fitter)) => {
                    Writing::Fitting(Box::pin(fitter.clone().fit_line(line)))
                }
                (Some(ToClient { line, .. }), _) => begin(guard, line),
            },
            (_, None) => Writing::Nothing,
            (Writing::Fitting(line), _) => begin(guard, ready!(line.as_mut().poll(cx))),
            (Writing::Line { line, done }, Some(output)) if *done < line.len() => {
                match ready!(output.as_mut().poll_write(cx, &line[*done..])) {
                    Ok(count @ 1..) => *done += count,
                    _ => self.output = None,
                }
                return Poll::Ready(());
            }
            (Writing::Line { .. }, Some(output)) => {
                if ready!(output.as_mut().poll_flush(cx)).is_err() {
                    self.output = None;
                }
                Writing::Nothing
            }
        };
        Poll::Ready(())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = fcntl_setfl(io::stdin(), self.flags[0]);
        let _ = fcntl_setfl(io::stdout(), self.flags[1]);
    }
}
