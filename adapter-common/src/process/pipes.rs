//! The pipes to the child's stdin, stdout and stderr.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Command, Stdio};
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::io::{ioctl_fionbio, ioctl_fionread, retry_on_intr};
use unwedge_core::run::internal::Pipe;

use super::output::{SharedOutput, Stream};
use super::reaping;
use super::spill::{Spill, SpillFile};
use super::system::System;
use crate::runtime::{Interest, Io, Runtime};
use crate::sys;

/// Reads or writes on one pipe before other tasks, and the clock, get their turn.
const TURN: usize = 4;
const READ_SIZE: usize = 64 << 10;

fn register<R: Runtime>(end: impl Into<OwnedFd>) -> io::Result<R::Io> {
    let end = end.into();
    ioctl_fionbio(&end, true)?;
    R::Io::new(end)
}

/// Feeds the child's stdin. Dropping it ends the input.
pub(super) struct InputWriter<R: Runtime> {
    pipe: R::Io,
    /// With a reader always there, a write cannot raise SIGPIPE in a host that does not ignore it.
    _reader: PipeReader,
    bytes: Vec<u8>,
    sent: usize,
}

impl<R: Runtime> InputWriter<R> {
    pub(super) fn new(bytes: Vec<u8>) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        let writer =
            Self { pipe: register::<R>(writer)?, _reader: reader.try_clone()?, bytes, sent: 0 };
        Ok((writer, reader.into()))
    }

    /// Ready once there is no more to write.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        for _ in 0..TURN {
            let rest = &self.bytes[self.sent..];
            let write = |pipe: BorrowedFd<'_>| Ok(retry_on_intr(|| rustix::io::write(pipe, rest))?);
            match std::task::ready!(self.pipe.poll_io(cx, Interest::Write, write)) {
                Ok(count) if count < rest.len() => self.sent += count,
                _ => return Poll::Ready(()),
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

/// Drains stdout and stderr.
pub(super) struct OutputReader<R: Runtime> {
    /// Those that have not ended.
    pipes: Vec<(Stream, R::Io)>,
    sink: Sink,
}

impl<R: Runtime> OutputReader<R> {
    /// Also gives the child's ends, for its stdout and stderr.
    pub(super) fn new(
        stderr_to: Stream,
        output: SharedOutput,
        system: &'static dyn System,
    ) -> io::Result<(Self, [OwnedFd; 2])> {
        let mut pipes = Vec::new();
        let mut open = |stream| {
            let (reader, writer) = io::pipe()?;
            system.mark(reader.as_fd());
            pipes.push((stream, register::<R>(reader)?));
            io::Result::Ok(writer)
        };
        let stdout = open(Stream::Stdout)?;
        let stderr = match stderr_to {
            Stream::Stderr => open(Stream::Stderr)?,
            Stream::Stdout => stdout.try_clone()?,
        };
        let buffer = Vec::with_capacity(READ_SIZE);
        let sink = Sink { output, system, buffer, flooded: [false; 2], spill: None };
        Ok((Self { pipes, sink }, [stdout.into(), stderr.into()]))
    }

    pub(super) fn spill_to(&mut self, file: SpillFile) {
        file.begin();
        self.sink.spill = Some(file);
    }

    pub(super) fn spills(&self) -> bool {
        self.sink.spill.is_some()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.pipes.is_empty()
    }

    pub(super) fn ids(&self) -> Vec<Pipe> {
        let found = self.pipes.iter().filter_map(|(_, pipe)| rustix::fs::fstat(pipe).ok());
        found.map(|found| Pipe(found.st_ino as _)).collect()
    }

    /// Takes a turn on each pipe, and tells whether the child has had anything to say.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> bool {
        // A slow disk holds up the child, which is no silence of its own.
        if self.sink.spill.as_ref().is_some_and(|spill| spill.poll_room(cx).is_pending()) {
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

    /// Reads what the pipes hold now, but does not chase a writer that goes on.
    pub(super) fn read_held(&mut self) {
        for (stream, pipe) in &self.pipes {
            let mut held = bytes_held(pipe.as_fd());
            while held > 0 {
                let Ok(count @ 1..) = self.sink.take(*stream, pipe.as_fd()) else { break };
                held = held.saturating_sub(count);
            }
        }
    }

    /// Gives each open pipe a reader that outlives the host, so that the leftovers which write to
    /// it neither block nor die of SIGPIPE. That reader ends when they do.
    pub(super) fn hand_over(&mut self) {
        for (_, pipe) in self.pipes.drain(..) {
            if let Err(error) = start_cat(pipe.as_fd()) {
                tracing::warn!("a background process may get SIGPIPE: cannot start cat: {error}");
            }
        }
    }

    /// Closes the pipes, and blocks for up to `patience` until the spill file is written.
    pub(super) fn close(self, patience: Duration) -> Option<Spill> {
        drop(self.pipes);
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
    reaping::held_off(|| cat.spawn().map(|mut go_between| _ = go_between.wait()))
}

fn bytes_held(pipe: BorrowedFd<'_>) -> usize {
    ioctl_fionread(pipe).map_or(0, |count| count as usize)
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
            let held = bytes_held(pipe);
            let unwanted = self.output.capture(stream, |capture| capture.skippable(held));
            let discarded = (unwanted > 0).then(|| self.system.discard(pipe, unwanted));
            if let Some(Ok(count @ 1..)) = discarded {
                self.output.capture(stream, |capture| capture.skip(count));
                return Ok(count);
            }
        }
        self.buffer.clear();
        let count = retry_on_intr(|| rustix::io::read(pipe, spare_capacity(&mut self.buffer)))?;
        if let Some(spill) = &mut self.spill {
            spill.write(&self.buffer);
        }
        let truncated = self.output.capture(stream, |capture| {
            capture.push(&self.buffer);
            capture.is_truncated()
        });
        if truncated && !flooded {
            self.flooded[stream as usize] = true;
            self.system.grow(pipe);
        }
        Ok(count)
    }
}
