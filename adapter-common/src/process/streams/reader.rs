//! `OutputReader`, which drains the child's stdout and stderr into the transcript and spill file.
//!
//! A poll reads from both pipes, and the cap never stops the reading. So the child does not block on
//! one pipe while we wait for the other. Only two things can hold it up: a spill file whose disk is
//! slow, and a caller that has taken stdout with `spawn_piped` and does not read it.
//!
//! A stream that has passed its cap is *flooded*. Most of its later bytes would only be dropped, so
//! where the system allows, the kernel discards those without copying them to us.

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use unwedge_core::Instant;
use unwedge_core::run::Stream;
use unwedge_core::run::internal::Transcript;

use super::MAX_IO_PER_POLL;
use super::stdout::{PipedStdout, StdoutMonitor};
use crate::os::stdio::{pipe, read_buffered};
use crate::os::tree::SystemKind;
use crate::os::{AsEnd, End, OwnedEnd};
use crate::process::shared_output::SharedOutput;
use crate::process::spill::{Spill, SpillFile};
use crate::runtime::{Interest, Io, Runtime};

/// The most that one read takes, which is what a pipe usually holds.
const READ_SIZE: usize = 64 << 10;

/// Whether a poll found the child to be printing. The idle timeout depends on this.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    Output,
    Silence,
}

/// Our ends of the child's stdout and stderr.
pub(crate) struct OutputReader<R: Runtime> {
    /// The pipes that we drain. Each is removed when it reaches its end.
    pipes: Vec<OutputPipe<R>>,
    /// Those that have ended. They stay open while the run lasts, so that no other pipe gets their ids.
    ended_pipes: Vec<OutputPipe<R>>,
    /// Set if the caller was given stdout to read. That pipe is then not in `pipes`.
    piped_stdout: Option<StdoutMonitor<R>>,
    sink: Sink,
}

struct OutputPipe<R: Runtime> {
    stream: Stream,
    io: R::Io,
}

impl<R: Runtime> OutputReader<R> {
    pub(super) fn new(output: SharedOutput, system: SystemKind) -> Self {
        let sink = Sink {
            output,
            spill_file: None,
            system,
            buffer: Vec::with_capacity(READ_SIZE),
            is_flooded: [false; 2],
        };
        Self { pipes: Vec::new(), ended_pipes: Vec::new(), piped_stdout: None, sink }
    }

    #[cfg(unix)]
    pub(super) fn system(&self) -> SystemKind {
        self.sink.system
    }

    /// Adds a pipe or a terminal to drain.
    pub(super) fn add(&mut self, stream: Stream, our_end: OwnedEnd) -> io::Result<()> {
        self.pipes.push(OutputPipe { stream, io: pipe::register(our_end)? });
        Ok(())
    }

    /// Stops draining stdout, and returns it for the caller to read.
    pub(super) fn pipe_stdout_to_caller(&mut self) -> PipedStdout<R> {
        let stdout = match self.pipes.iter().position(|pipe| pipe.stream == Stream::Stdout) {
            Some(index) => Some(self.pipes.remove(index).io),
            None => None,
        };
        let (monitor, for_caller) = StdoutMonitor::new(stdout);
        self.piped_stdout = Some(monitor);
        for_caller
    }

    /// Also writes the output to this file, in place of its old content.
    pub(crate) fn spill_to(&mut self, file: SpillFile) {
        file.begin();
        self.sink.spill_file = Some(file);
    }

    pub(crate) fn has_spill_file(&self) -> bool {
        self.sink.spill_file.is_some()
    }

    pub(crate) fn has_piped_stdout(&self) -> bool {
        self.piped_stdout.is_some()
    }

    /// Whether every pipe that we drain has reached its end.
    pub(crate) fn is_closed(&self) -> bool {
        self.pipes.is_empty()
    }

    /// Whether any process can still write output, including to a stdout that the caller reads.
    pub(crate) fn has_writers(&self) -> bool {
        self.pipes.iter().any(|pipe| pipe::has_peer(pipe.io.as_end()))
            || self.piped_stdout.as_ref().is_some_and(StdoutMonitor::has_writers)
    }

    /// Whether a pipe that we drain holds output now, even if the runtime has not noticed yet.
    pub(crate) fn has_unread_output(&self) -> bool {
        self.pipes.iter().any(|pipe| pipe::unread_len(pipe.io.as_end()) > 0)
    }

    /// Whether a writer may be blocked until the caller reads its piped stdout.
    pub(crate) fn is_waiting_for_caller(&self) -> bool {
        self.piped_stdout.as_ref().is_some_and(StdoutMonitor::is_waiting_for_caller)
    }

    /// As [`StdoutMonitor::take_last_output`], if the caller reads stdout.
    pub(crate) fn take_last_piped_output(&self) -> Option<Instant> {
        self.piped_stdout.as_ref()?.take_last_output()
    }

    /// Reads a bounded amount from each pipe. The task is woken when there is more to read.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Activity {
        // If the caller has dropped its `PipedStdout`, we drain that pipe, or the child would block.
        if let Some(monitor) = &self.piped_stdout
            && let Some(io) = monitor.take_if_abandoned(cx)
        {
            self.pipes.push(OutputPipe { stream: Stream::Stdout, io });
        }

        // While the spill file's queue is full, nothing is read, and the child may block on its pipe.
        // That silence is our doing, so it is reported as output, which restarts the idle timeout.
        if !self.is_closed()
            && let Some(file) = &self.sink.spill_file
            && file.poll_room(cx).is_pending()
        {
            return Activity::Output;
        }

        let mut activity = Activity::Silence;
        let mut index = 0;
        while let Some(pipe) = self.pipes.get(index) {
            let progress = pipe.drain(cx, &mut self.sink);
            if progress.got_bytes {
                activity = Activity::Output;
            }
            if progress.has_ended {
                self.ended_pipes.push(self.pipes.remove(index));
            } else {
                index += 1;
            }
        }
        activity
    }

    /// Reads what the pipes hold now, at the finish. A piped stdout is taken back from the caller.
    pub(crate) fn read_remaining(&mut self) {
        if let Some(monitor) = self.piped_stdout.take()
            && let Some(io) = monitor.take_back()
        {
            self.pipes.push(OutputPipe { stream: Stream::Stdout, io });
        }
        for pipe in &self.pipes {
            let fd = pipe.io.as_end();
            read_buffered(fd, || self.sink.consume(pipe.stream, fd));
        }
    }

    /// Passes each pipe that still has a writer to a `cat` that outlives this process. The
    /// leftovers that write to it then neither block nor die of SIGPIPE.
    pub(crate) fn discard_later_output(&mut self) {
        for pipe in self.pipes.drain(..) {
            if !pipe::has_peer(pipe.io.as_end()) {
                continue;
            }
            if let Err(error) = pipe::discard_in_background(pipe.io.as_end()) {
                tracing::warn!("a background process may get SIGPIPE: cannot start cat: {error}");
            }
        }
    }

    /// Closes the pipes and the transcript, and blocks for up to `timeout` until the spill file is
    /// written. Returns what that file holds, if there is one.
    pub(crate) fn close(self, timeout: Duration) -> Option<Spill> {
        drop(self.pipes);
        drop(self.ended_pipes);
        self.sink.output.with_transcript(Transcript::close);
        let file = self.sink.spill_file?;
        Some(file.close(timeout))
    }
}

/// What came of draining one pipe in one poll.
struct Progress {
    got_bytes: bool,
    has_ended: bool,
}

impl<R: Runtime> OutputPipe<R> {
    /// Reads until the pipe is empty or has ended, but at most [`MAX_IO_PER_POLL`] times.
    fn drain(&self, cx: &mut Context<'_>, sink: &mut Sink) -> Progress {
        let mut got_bytes = false;
        for _ in 0..MAX_IO_PER_POLL {
            match self.io.poll_io(cx, Interest::Read, |fd| sink.consume(self.stream, fd)) {
                Poll::Pending => return Progress { got_bytes, has_ended: false },
                Poll::Ready(Ok(0)) => return Progress { got_bytes, has_ended: true },
                Poll::Ready(Ok(_)) => got_bytes = true,
                // The errors that a sound pipe gives do not get here: `poll_io` waits on `WouldBlock`,
                // and `pipe::read_appending` gives zero for a terminal's hang-up. What remains, such
                // as a reactor that has shut down, would only recur if the read were retried. A run
                // that has started always ends in a report, so the stream ends here. The report then
                // has the output up to this point, and only the log tells of the error.
                Poll::Ready(Err(error)) => {
                    tracing::debug!(%error, "cannot read a child's output");
                    return Progress { got_bytes, has_ended: true };
                }
            }
        }
        // The pipe may hold more, and the reactor has not been asked to wake this task for that.
        cx.waker().wake_by_ref();
        Progress { got_bytes, has_ended: false }
    }
}

/// Where the output goes.
struct Sink {
    output: SharedOutput,
    spill_file: Option<SpillFile>,
    system: SystemKind,
    /// The memory for one read.
    buffer: Vec<u8>,
    /// Whether each stream has passed its cap, indexed by `stream as usize`: stdout, then stderr.
    is_flooded: [bool; 2],
}

impl Sink {
    /// Takes some bytes out of a pipe, and returns how many. Zero means that the stream has ended.
    fn consume(&mut self, stream: Stream, fd: End<'_>) -> io::Result<usize> {
        match self.discard_unwanted(stream, fd) {
            Some(count) => Ok(count),
            None => self.read(stream, fd),
        }
    }

    /// Has the kernel drop the bytes in a pipe that nobody would keep or search. Returns how many it
    /// dropped, or `None` if it dropped none.
    fn discard_unwanted(&mut self, stream: Stream, fd: End<'_>) -> Option<usize> {
        if !self.is_flooded[stream as usize] {
            return None;
        }
        if self.spill_file.as_ref().is_some_and(SpillFile::wants_more) {
            return None;
        }
        let unread = pipe::unread_len(fd);
        let unwanted =
            self.output.with_transcript(|transcript| transcript.skippable(stream, unread));
        if unwanted == 0 {
            return None;
        }

        match self.system.get().discard(fd, unwanted) {
            // Discarding fails on some systems, and always for a terminal. Nothing is lost: `consume`
            // then does a plain read, which takes the same bytes or reports what is wrong.
            Ok(0) | Err(_) => None,
            Ok(count) => {
                self.output.with_transcript(|transcript| transcript.skip(stream, count));
                Some(count)
            }
        }
    }

    /// Reads once from a pipe, into the spill file and the transcript.
    fn read(&mut self, stream: Stream, fd: End<'_>) -> io::Result<usize> {
        self.buffer.clear();
        let count = pipe::read_appending(fd, &mut self.buffer)?;
        if let Some(file) = &mut self.spill_file {
            file.write(stream, &self.buffer);
        }
        let is_truncated = self.output.with_transcript(|transcript| {
            transcript.push(stream, &self.buffer);
            transcript.is_truncated(stream)
        });

        if is_truncated && !self.is_flooded[stream as usize] {
            self.is_flooded[stream as usize] = true;
            // With a larger pipe, a flood takes fewer system calls and wake-ups.
            self.system.get().grow(fd);
        }
        Ok(count)
    }
}
