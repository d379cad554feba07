//! Reads the person's answers from stdin, on a thread.

use std::cell::Cell;
use std::io::{self, BufRead};

use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::MemHistory;
use rustyline::validate::Validator;
use rustyline::{Config, Context, Editor, Helper};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use unwedge_cli_common::terminal::SavedModes;

use crate::output;

pub(super) const PROMPT: &str = "> ";

const BRACKETED_PASTE_OFF: &str = "\x1b[?2004l";

pub(super) enum Input {
    /// The line that is being typed has changed. Only a terminal tells of this.
    Draft {
        is_empty: bool,
    },
    Line(String),
    Failed(io::Error),
}

/// Dropping this gives the terminal back as it was.
pub(super) struct Keyboard {
    inputs: Receiver<Input>,
    /// The editor's thread may be blocked in a read when we exit, and so cannot restore these itself.
    terminal_modes: Option<SavedModes>,
}

impl Keyboard {
    /// Reads from a terminal, with a line editor.
    pub(super) fn of_terminal() -> io::Result<Self> {
        let terminal_modes = Some(SavedModes::save()?);
        Ok(Self { inputs: spawn(edit_lines)?, terminal_modes })
    }

    pub(super) fn of_plain_lines() -> io::Result<Self> {
        Ok(Self { inputs: spawn(read_lines)?, terminal_modes: None })
    }

    /// `None` at the end of the input, which in a terminal is Ctrl-C or Ctrl-D. Cancel-safe.
    pub(super) async fn next(&mut self) -> Option<Input> {
        self.inputs.recv().await
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        if self.terminal_modes.is_some() {
            output::print_best_effort(BRACKETED_PASTE_OFF);
        }
    }
}

fn spawn(read: fn(&Sender<Input>) -> io::Result<()>) -> io::Result<Receiver<Input>> {
    // With room for one input, an endless stream of lines is read no faster than it is used.
    let (sender, receiver) = channel(1);
    std::thread::Builder::new().name("unwedge-stdin".into()).spawn(move || {
        if let Err(error) = read(&sender) {
            send(&sender, Input::Failed(error));
        }
    })?;
    Ok(receiver)
}

/// Returns whether the inbox is still there.
fn send(sender: &Sender<Input>, input: Input) -> bool {
    sender.blocking_send(input).is_ok()
}

fn read_lines(sender: &Sender<Input>) -> io::Result<()> {
    for line in io::stdin().lock().lines() {
        if !send(sender, Input::Line(line?)) {
            break;
        }
    }
    Ok(())
}

fn edit_lines(sender: &Sender<Input>) -> io::Result<()> {
    let config = Config::builder().auto_add_history(true).build();
    let mut editor = Editor::with_history(config, MemHistory::new()).map_err(io::Error::other)?;
    editor.set_helper(Some(DraftWatch { sender: sender.clone(), has_text: Cell::new(false) }));
    loop {
        let line = match editor.readline(PROMPT) {
            Ok(line) => line,
            // Ctrl-C first clears the line, so that a slip does not fail all open asks.
            Err(ReadlineError::Interrupted)
                if editor.helper().is_some_and(|draft| draft.has_text.get()) =>
            {
                continue;
            }
            Err(ReadlineError::Eof | ReadlineError::Interrupted) => return Ok(()),
            Err(error) => return Err(io::Error::other(error)),
        };
        if !send(sender, Input::Line(line)) {
            return Ok(());
        }
    }
}

/// The editor asks for a hint after each change, which is how we learn of a draft.
struct DraftWatch {
    sender: Sender<Input>,
    has_text: Cell<bool>,
}

impl Hinter for DraftWatch {
    type Hint = String;

    fn hint(&self, line: &str, _position: usize, _context: &Context<'_>) -> Option<String> {
        self.has_text.set(!line.is_empty());
        send(&self.sender, Input::Draft { is_empty: line.is_empty() });
        None
    }
}

impl Completer for DraftWatch {
    type Candidate = String;
}

impl Highlighter for DraftWatch {}
impl Validator for DraftWatch {}
impl Helper for DraftWatch {}
