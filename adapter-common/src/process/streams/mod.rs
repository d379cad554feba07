//! `Streams`: our ends of a child's stdin, stdout and stderr, as pipes or as a terminal.

mod input;
mod reader;
mod stdout;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Stdio;
use std::task::Context;

use unwedge_core::Instant;
use unwedge_core::run::Stream;

use self::input::Input;
pub use self::input::PipedStdin;
use self::reader::OutputReader;
pub use self::stdout::PipedStdout;
use super::WriteError;
use super::output::SharedOutput;
use crate::os::stdio::pipe;
use crate::os::stdio::terminal::Terminal;
pub use crate::os::stdio::terminal::TerminalSize;
use crate::os::tree::Outputs;
use crate::os::tree::launch::{Ends, Stdin};
use crate::os::tree::system::System;
use crate::runtime::Runtime;

/// What the child's stdin is to give.
pub(super) enum Source {
    Bytes(Vec<u8>),
    From(Stdio),
}

/// The streams that a command asks for.
pub(super) struct Wiring {
    pub(super) source: Option<Source>,
    /// Whether stdin stays open after those bytes.
    pub(super) stays_open: bool,
    pub(super) stderr_to: Stream,
    pub(super) terminal: Option<TerminalSize>,
}

pub(super) struct Streams<R: Runtime> {
    input: Option<Input<R>>,
    stays_open: bool,
    terminal: Option<Terminal>,
    /// Whether `input` leads to the terminal.
    is_typed: bool,
    pub(super) outputs: Outputs,
    pub(super) reader: OutputReader<R>,
}

impl<R: Runtime> Streams<R> {
    /// Also gives the child's ends.
    pub(super) fn open(
        Wiring { source, stays_open, stderr_to, terminal }: Wiring,
        output: SharedOutput,
        system: &'static dyn System,
    ) -> io::Result<(Self, Ends)> {
        let mut streams = Self::new(output, system);
        let mut add_pipe = |stream| {
            let (reader, writer) = io::pipe()?;
            streams.add_pipe(stream, reader.into()).map(|()| OwnedFd::from(writer))
        };
        let (stdout, stderr) = match terminal {
            Some(size) => (streams.add_terminal(size)?, None),
            None if stderr_to == Stream::Stdout => (add_pipe(Stream::Stdout)?, None),
            None => (add_pipe(Stream::Stdout)?, Some(add_pipe(Stream::Stderr)?)),
        };
        let stderr = stderr.map_or_else(|| stdout.try_clone(), Ok)?;
        let stdin = match source.unwrap_or(Source::Bytes(Vec::new())) {
            Source::From(source) => Stdin::Given(source),
            Source::Bytes(bytes) => {
                streams.stays_open = stays_open;
                Stdin::Ours(streams.add_input(bytes, &stdout)?)
            }
        };
        Ok((streams, Ends { stdin, outputs: [stdout, stderr], is_terminal: terminal.is_some() }))
    }

    /// With no stream yet.
    pub(super) fn new(output: SharedOutput, system: &'static dyn System) -> Self {
        Self {
            input: None,
            stays_open: false,
            terminal: None,
            is_typed: false,
            outputs: Outputs::default(),
            reader: OutputReader::new(output, system),
        }
    }

    /// Takes the stdout and stderr of a child that runs already.
    pub(super) fn adopt(&mut self, pipes: [Option<io::Result<OwnedFd>>; 2]) -> io::Result<Outputs> {
        for (stream, pipe) in [Stream::Stdout, Stream::Stderr].into_iter().zip(pipes) {
            if let Some(pipe) = pipe {
                self.add_pipe(stream, pipe?)?;
            }
        }
        Ok(self.outputs)
    }

    fn add_pipe(&mut self, stream: Stream, pipe: OwnedFd) -> io::Result<()> {
        self.outputs.pipes[stream as usize] = pipe::id(pipe.as_fd());
        self.reader.add(stream, pipe)
    }

    fn add_terminal(&mut self, size: TerminalSize) -> io::Result<OwnedFd> {
        let (terminal, theirs) = Terminal::open(size)?;
        self.outputs = Outputs { pipes: [pipe::id(theirs.as_fd()), None], is_terminal: true };
        self.reader.add(Stream::Stdout, terminal.duplicate()?)?;
        self.terminal = Some(terminal);
        Ok(theirs)
    }

    /// Bytes that are given at the start go through a pipe, as a terminal would echo and edit them.
    fn add_input(&mut self, bytes: Vec<u8>, stdout: &OwnedFd) -> io::Result<OwnedFd> {
        let (input, theirs) = match (&self.terminal, bytes.is_empty(), self.stays_open) {
            (Some(_), true, false) => return stdout.try_clone(),
            (None, true, false) => return File::open("/dev/null").map(Into::into),
            (Some(terminal), true, true) => {
                self.is_typed = true;
                (Input::to_terminal(terminal.duplicate()?)?, stdout.try_clone()?)
            }
            _ => Input::to_pipe(bytes)?,
        };
        if !self.stays_open {
            input.end();
        }
        self.input = Some(input);
        Ok(theirs)
    }

    /// Gives stdin and stdout to the caller.
    pub(super) fn lend(&mut self) -> (PipedStdin<R>, PipedStdout<R>) {
        (PipedStdin::new(self.input.clone()), self.reader.lend_stdout())
    }

    pub(super) fn write(&self, bytes: &[u8]) -> Result<(), WriteError> {
        self.input.as_ref().filter(|_| self.stays_open).ok_or(WriteError::NotOpen)?.push(bytes)
    }

    /// Ends the input, once the child has read what was written.
    pub(super) fn end_input(&self) {
        self.input.iter().for_each(Input::end);
    }

    /// Ends the input now.
    pub(super) fn close_input(&self) {
        self.input.iter().for_each(Input::close);
    }

    pub(super) fn terminal(&self) -> Option<&Terminal> {
        self.terminal.as_ref()
    }

    /// Does what Ctrl-C does on the terminal. False if there is none.
    pub(super) fn interrupt(&self) -> bool {
        let Some(terminal) = &self.terminal else { return false };
        let typed = self.input.as_ref().filter(|_| self.is_typed);
        match terminal.raw_interrupt() {
            Some(key) if typed.is_none_or(|input| input.push(&[key]).is_err()) => {
                terminal.press(key)
            }
            Some(_) => {}
            None => {
                typed.into_iter().for_each(Input::discard);
                terminal.interrupt();
            }
        }
        true
    }

    pub(super) fn handle_exit(&mut self) {
        self.terminal.iter_mut().for_each(Terminal::let_go);
    }

    /// Feeds the child, and tells when to poll again, on the real clock.
    pub(super) fn poll_input(&mut self, cx: &mut Context<'_>) -> Option<Instant> {
        let is_open = self.input.as_ref().is_some_and(|input| input.poll(cx).is_pending());
        self.terminal.as_mut().filter(|_| !(is_open && self.is_typed)).map(Terminal::end_input)
    }
}
