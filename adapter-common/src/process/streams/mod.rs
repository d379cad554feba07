//! `Streams`: our ends of a child's stdin, stdout and stderr, as pipes or as a terminal.
//!
//! Normally the driver does all the I/O: [`Input`] feeds the child's stdin from a queue, and
//! [`OutputReader`] drains its stdout and stderr into the transcript.
//!
//! With `spawn_piped`, the caller gets [`PipedStdin`] and [`PipedStdout`], which use the pipes
//! directly. So there is no second buffer, and no hop between tasks. The driver shares both pipes
//! and takes them back at the finish, which is why neither stream can outlast the run.

mod input;
mod reader;
mod stdout;

use std::io;
use std::process::Stdio;
use std::task::Context;

use unwedge_core::Instant;
use unwedge_core::run::Stream;

pub use self::input::PipedStdin;
use self::input::{Input, Target};
pub(super) use self::reader::Activity;
use self::reader::OutputReader;
pub use self::stdout::PipedStdout;
use super::WriteError;
use super::shared_output::SharedOutput;
use crate::os::stdio::TerminalSize;
use crate::os::stdio::pipe::{self, StdinPipe};
use crate::os::stdio::terminal::Terminal;
use crate::os::tree::{ChildStreams, OutputIds, Stdin, SystemKind};
use crate::os::{AsEnd, Handle, OwnedEnd};
use crate::runtime::Runtime;

/// The most reads or writes on one pipe in one poll. After that the driver yields, so that a flood
/// holds up neither other tasks nor the run's own deadlines. The number is a guess.
const MAX_IO_PER_POLL: usize = 4;

/// The standard streams that a command asks for.
#[derive(Default)]
pub(super) struct StdioConfig {
    pub(super) stdin: Option<StdinSource>,
    /// Whether stdin stays open for the caller to write to, after any bytes that were given.
    pub(super) stdin_stays_open: bool,
    /// Whether stderr goes into stdout's pipe.
    pub(super) merges_stderr: bool,
    /// The size of the child's terminal, if it is to have one.
    pub(super) terminal: Option<TerminalSize>,
    /// The child's streams, if the caller has made them itself. The other fields are then ignored.
    #[cfg(unix)]
    pub(super) supplied: Option<ChildStreams>,
}

/// Where a child's input comes from.
pub(super) enum StdinSource {
    /// We write these bytes to the child.
    Bytes(Vec<u8>),
    /// The child reads this file or pipe itself.
    File(Stdio),
}

/// Our ends of a child's standard streams.
pub(super) struct Streams<R: Runtime> {
    /// `None` if we never write to the child.
    input: Option<Input<R>>,
    /// Whether the caller may write to `input`.
    stdin_stays_open: bool,
    /// Whether `input` leads to the terminal, and not to a pipe.
    input_is_typed: bool,
    terminal: Option<Terminal>,
    /// The identities of the child's stdout and stderr.
    output_ids: OutputIds,
    pub(super) reader: OutputReader<R>,
}

impl<R: Runtime> Streams<R> {
    /// A set with no streams yet, to be filled by [`Self::open`] or [`Self::adopt`].
    pub(super) fn new(output: SharedOutput, system: SystemKind) -> Self {
        Self {
            input: None,
            stdin_stays_open: false,
            input_is_typed: false,
            terminal: None,
            output_ids: OutputIds::default(),
            reader: OutputReader::new(output, system),
        }
    }

    /// Creates the streams for a new child, and returns the child's ends.
    pub(super) fn open(&mut self, config: StdioConfig) -> io::Result<ChildStreams> {
        #[cfg(unix)]
        if let Some(streams) = config.supplied {
            // We do not hold these pipes open, so their ids may pass on while the run lasts.
            if !self.reader.system().get().reuses_pipe_ids() {
                self.output_ids.pipes =
                    streams.outputs.each_ref().map(|end| pipe::id(end.as_end()));
            }
            return Ok(streams);
        }

        let is_terminal = config.terminal.is_some();
        let stdout = match config.terminal {
            Some(size) => self.open_terminal(size)?,
            None => self.open_output_pipe(Stream::Stdout)?,
        };
        let stderr = if is_terminal || config.merges_stderr {
            stdout.try_clone()?
        } else {
            self.open_output_pipe(Stream::Stderr)?
        };

        // Giving no input is the same as giving no bytes. We cannot add to a file that the child
        // reads itself, so `stdin_stays_open` is ignored for one.
        let stdin = match config.stdin.unwrap_or(StdinSource::Bytes(Vec::new())) {
            StdinSource::File(file) => Stdin::Supplied(file),
            StdinSource::Bytes(bytes) => {
                self.stdin_stays_open = config.stdin_stays_open;
                Stdin::Descriptor(self.open_stdin(bytes, &stdout)?)
            }
        };
        Ok(ChildStreams { stdin, outputs: [stdout, stderr], is_terminal })
    }

    /// Takes over the output pipes of a child that runs already, and returns their identities.
    #[cfg(unix)]
    pub(super) fn adopt(
        &mut self,
        child: &mut dyn crate::runtime::ForeignChild,
    ) -> io::Result<OutputIds> {
        let pipes = child.take_outputs()?;
        if let Some(stdout) = pipes.stdout {
            self.add_output_pipe(Stream::Stdout, stdout)?;
        }
        if let Some(stderr) = pipes.stderr {
            self.add_output_pipe(Stream::Stderr, stderr)?;
        }
        Ok(self.output_ids)
    }

    /// Creates the pipe for one output stream, and returns the child's end.
    fn open_output_pipe(&mut self, stream: Stream) -> io::Result<Handle> {
        let (our_end, child_end) = pipe::open_output()?;
        self.add_output_pipe(stream, our_end)?;
        Ok(child_end)
    }

    fn add_output_pipe(&mut self, stream: Stream, our_end: OwnedEnd) -> io::Result<()> {
        // `pipes` has stdout first and stderr second, which is the order of `Stream`'s variants.
        self.output_ids.pipes[stream as usize] = pipe::id(our_end.as_end());
        self.reader.add(stream, our_end)
    }

    /// Creates the child's terminal, whose output is the run's stdout, and returns the child's side.
    fn open_terminal(&mut self, size: TerminalSize) -> io::Result<Handle> {
        let (terminal, child_side) = Terminal::open(size)?;
        self.output_ids = OutputIds { pipes: [terminal.id(), None], is_terminal: true };
        self.reader.add(Stream::Stdout, terminal.duplicate()?)?;
        self.terminal = Some(terminal);
        Ok(child_side)
    }

    /// Returns the child's stdin, which gives `bytes` first. If the child has a terminal,
    /// `child_stdout` is the child's side of that terminal.
    fn open_stdin(&mut self, bytes: Vec<u8>, child_stdout: &Handle) -> io::Result<Handle> {
        // A terminal is the child's stdin only if no bytes are given, because it would echo and edit
        // them. If the caller is not to type on it, it gets no `input`, and `poll_input` types Ctrl-D.
        if bytes.is_empty()
            && let Some(terminal) = &self.terminal
        {
            if self.stdin_stays_open {
                let (our_side, typist) = terminal.typist()?;
                self.input = Some(Input::new(our_side, Target::Terminal(typist), bytes)?);
                self.input_is_typed = true;
            }
            return child_stdout.try_clone();
        }
        if bytes.is_empty() && !self.stdin_stays_open {
            return pipe::empty_input();
        }

        let StdinPipe { our_end, child_end, sigpipe_guard } = StdinPipe::open()?;
        let input = Input::new(our_end, Target::Pipe { _guard: sigpipe_guard }, bytes)?;
        if !self.stdin_stays_open {
            input.close_when_flushed();
        }
        self.input = Some(input);
        Ok(child_end)
    }

    /// The identities by which the process tree recognises the holders of the child's outputs.
    pub(super) fn output_ids(&self) -> OutputIds {
        self.output_ids
    }

    pub(super) fn terminal(&self) -> Option<&Terminal> {
        self.terminal.as_ref()
    }

    /// Shares stdin and stdout with the caller. The driver stops draining stdout.
    pub(super) fn pipe_to_caller(&mut self) -> (PipedStdin<R>, PipedStdout<R>) {
        (PipedStdin::new(self.input.clone()), self.reader.pipe_stdout_to_caller())
    }

    /// Gives the child more input. This is refused if `input` exists only to feed the bytes that were
    /// given to `Command::stdin`.
    pub(super) fn write(&self, bytes: &[u8]) -> Result<(), WriteError> {
        match &self.input {
            Some(input) if self.stdin_stays_open => input.push(bytes),
            _ => Err(WriteError::NotOpen),
        }
    }

    /// Ends the input, once all that is queued has been written.
    pub(super) fn close_input_when_flushed(&self) {
        if let Some(input) = &self.input {
            input.close_when_flushed();
        }
    }

    /// Ends the input now, and drops what is queued.
    pub(super) fn close_input(&self) {
        if let Some(input) = &self.input {
            input.close();
        }
    }

    /// Does what Ctrl-C does on the child's terminal.
    pub(super) fn press_ctrl_c(&self, terminal: &Terminal) {
        let Some(key) = terminal.raw_interrupt_key() else {
            if let Some(input) = self.typed_input() {
                input.discard_queued();
            }
            terminal.interrupt();
            return;
        };

        // The program reads raw keys, so Ctrl-C is plain input, and belongs after what was typed
        // earlier. If our queue is full or closed, or leads to a pipe, the key is typed directly.
        let queued = match self.typed_input() {
            Some(input) => input.push(&[key]),
            None => Err(WriteError::NotOpen),
        };
        if queued.is_err() {
            terminal.type_key(key);
        }
    }

    /// The input, if it leads to the terminal.
    fn typed_input(&self) -> Option<&Input<R>> {
        if self.input_is_typed { self.input.as_ref() } else { None }
    }

    /// Notes that the child has exited, so that its terminal's output can end.
    pub(super) fn handle_exit(&mut self) {
        if let Some(terminal) = &mut self.terminal {
            terminal.close_child_side();
        }
    }

    /// Feeds the child its input. Returns the real time at which this must be called again, if any.
    pub(super) fn poll_input(&mut self, cx: &mut Context<'_>) -> Option<Instant> {
        // `poll_feed` is ready only once the input is closed.
        let input_is_open = match &self.input {
            Some(input) => input.poll_feed(cx).is_pending(),
            None => false,
        };

        // When nobody can type on the terminal, a prompt on it must fail, and not wait for ever.
        let caller_can_type = input_is_open && self.input_is_typed;
        match &mut self.terminal {
            Some(terminal) if !caller_can_type => Some(terminal.repeat_eof()),
            _ => None,
        }
    }
}
