//! `OutputReader`, which drains the child's stdout and stderr.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Command, Stdio};
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::io::ioctl_fionbio;
use unwedge_core::Instant;
use unwedge_core::run::Stream;
use unwedge_core::run::internal::Transcript;

use super::stdout::{LentStdout, PipedStdout};
use crate::os::stdio::pipe::{self, TURN};
use crate::os::sys;
use crate::os::tree::starting;
use crate::os::tree::system::System;
use crate::process::output::SharedOutput;
use crate::process::spill::{Spill, SpillFile};
use crate::runtime::{Interest, Io, Runtime};

const READ_SIZE: usize = 64 << 10;

pub(crate) struct OutputReader<R: Runtime> {
    /// Those that it drains, and that have not ended.
    pipes: Vec<(Stream, R::Io)>,
    lent: Option<LentStdout<R>>,
    sink: Sink,
}

impl<R: Runtime> OutputReader<R> {
    pub(super) fn new(output: SharedOutput, system: &'static dyn System) -> Self {
        let buffer = Vec::with_capacity(READ_SIZE);
        let sink = Sink { output, system, buffer, flooded: [false; 2], spill: None };
        Self { pipes: Vec::new(), lent: None, sink }
    }

    pub(super) fn add(&mut self, stream: Stream, pipe: OwnedFd) -> io::Result<()> {
        self.pipes.push((stream, pipe::register(pipe)?));
        Ok(())
    }

    pub(super) fn lend_stdout(&mut self) -> PipedStdout<R> {
        let stdout = self.pipes.extract_if(.., |(stream, _)| *stream == Stream::Stdout).next();
        let (lent, stdout) = LentStdout::new(stdout.map(|(_, pipe)| pipe));
        self.lent = Some(lent);
        stdout
    }

    pub(crate) fn spill_to(&mut self, file: SpillFile) {
        file.begin();
        self.sink.spill = Some(file);
    }

    pub(crate) fn spills(&self) -> bool {
        self.sink.spill.is_some()
    }

    /// Whether it has nothing to drain.
    pub(crate) fn is_closed(&self) -> bool {
        self.pipes.is_empty()
    }

    /// Whether any process can still write, also to a stdout that is lent.
    pub(crate) fn has_writers(&self) -> bool {
        self.pipes.iter().any(|(_, pipe)| pipe::has_peer(pipe.as_fd()))
            || self.lent.as_ref().is_some_and(LentStdout::has_writers)
    }

    /// Whether the pipes hold output now, whatever the runtime has heard of that.
    pub(crate) fn has_unread(&self) -> bool {
        self.pipes.iter().any(|(_, pipe)| pipe::bytes_held(pipe.as_fd()) > 0)
    }

    /// Whether a writer may be waiting for the caller to read a stdout that is lent.
    pub(crate) fn is_backed_up(&self) -> bool {
        self.lent.as_ref().is_some_and(LentStdout::is_backed_up)
    }

    /// When a stdout that is lent last had output, on the real clock, if that is news.
    pub(crate) fn last_lent_output(&self) -> Option<Instant> {
        self.lent.as_ref()?.last_output()
    }

    /// Takes a turn on each pipe, and tells whether the child has had anything to say.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> bool {
        let returned = self.lent.as_ref().and_then(|lent| lent.poll_returned(cx));
        self.pipes.extend(returned.map(|pipe| (Stream::Stdout, pipe)));
        // A slow disk holds up the child, which is no silence of its own.
        let spill = self.sink.spill.as_ref().filter(|_| !self.is_closed());
        if spill.is_some_and(|spill| spill.poll_room(cx).is_pending()) {
            return true;
        }
        let mut got_bytes = false;
        self.pipes.retain(|(stream, pipe)| {
            for _ in 0..TURN {
                match pipe.poll_io(cx, Interest::Read, |pipe| self.sink.take(*stream, pipe)) {
                    Poll::Pending => return true,
                    Poll::Ready(Ok(1..)) => got_bytes = true,
                    Poll::Ready(Ok(0) | Err(_)) => return false,
                }
            }
            cx.waker().wake_by_ref();
            true
        });
        got_bytes
    }

    /// Reads what the pipes hold now.
    pub(crate) fn read_held(&mut self) {
        let recalled = self.lent.take().and_then(LentStdout::recall);
        self.pipes.extend(recalled.map(|pipe| (Stream::Stdout, pipe)));
        for (stream, pipe) in &self.pipes {
            pipe::take_held(pipe.as_fd(), || self.sink.take(*stream, pipe.as_fd()));
        }
    }

    /// Gives each open pipe a reader that outlives the host, so that the leftovers which write to
    /// it neither block nor die of SIGPIPE. That reader ends when they do.
    pub(crate) fn hand_over(&mut self) {
        for (_, pipe) in self.pipes.drain(..).filter(|(_, pipe)| pipe::has_peer(pipe.as_fd())) {
            if let Err(error) = start_cat(pipe.as_fd()) {
                tracing::warn!("a background process may get SIGPIPE: cannot start cat: {error}");
            }
        }
    }

    /// Closes the pipes, and blocks for up to `patience` until the spill file is written.
    pub(crate) fn close(self, patience: Duration) -> Option<Spill> {
        drop(self.pipes);
        self.sink.output.transcript(Transcript::close);
        self.sink.spill.map(|file| file.close(patience))
    }
}

fn start_cat(pipe: BorrowedFd<'_>) -> io::Result<()> {
    ioctl_fionbio(pipe, false)?;
    let mut cat = Command::new("cat");
    cat.env_clear().env("PATH", "/bin:/usr/bin:/run/current-system/sw/bin").current_dir("/");
    cat.stdin(pipe.try_clone_to_owned()?).stdout(Stdio::null()).stderr(Stdio::null());
    sys::daemonize(&mut cat);
    // This waits only for the go-between, and fails only if that is already reaped.
    starting(|| cat.spawn().map(|mut go_between| _ = go_between.wait()))
}

/// Where the bytes go.
struct Sink {
    output: SharedOutput,
    system: &'static dyn System,
    buffer: Vec<u8>,
    /// For each stream, whether it has passed its cap.
    flooded: [bool; 2],
    spill: Option<SpillFile>,
}

impl Sink {
    /// Takes some bytes out of a pipe, and tells how many. Zero is the stream's end.
    fn take(&mut self, stream: Stream, pipe: BorrowedFd<'_>) -> io::Result<usize> {
        let flooded = self.flooded[stream as usize];
        if flooded && !self.spill.as_ref().is_some_and(SpillFile::wants_more) {
            let held = pipe::bytes_held(pipe);
            let unwanted = self.output.transcript(|transcript| transcript.skippable(stream, held));
            let discarded = (unwanted > 0).then(|| self.system.discard(pipe, unwanted));
            if let Some(Ok(count @ 1..)) = discarded {
                self.output.transcript(|transcript| transcript.skip(stream, count));
                return Ok(count);
            }
        }
        self.buffer.clear();
        let count = pipe::read(pipe, spare_capacity(&mut self.buffer))?;
        if let Some(spill) = &mut self.spill {
            spill.write(&self.buffer);
        }
        let truncated = self.output.transcript(|transcript| {
            transcript.push(stream, &self.buffer);
            transcript.is_truncated(stream)
        });
        if truncated && !flooded {
            self.flooded[stream as usize] = true;
            self.system.grow(pipe);
        }
        Ok(count)
    }
}
