//! The terminal, while `graph --watch` has it.

use std::io::{self, Read};

use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr,
};
use tokio_util::sync::CancellationToken;

use crate::shared::exit::{self, Failure};
use crate::shared::signals::is_foreground;
use crate::shared::terminal::{DIM, styled};

/// The terminal's second screen, with no cursor and no wrapping, until this is dropped.
pub struct Screen {
    /// Stdin's modes as they were, if keys are read from it.
    modes: Option<Termios>,
}

impl Screen {
    /// The key `q` cancels `quit`.
    pub fn enter(quit: CancellationToken) -> Result<Self, Failure> {
        let screen = Self { modes: read_keys(quit) };
        exit::print("\x1b[?1049h\x1b[?25l\x1b[?7l").map(|()| screen)
    }

    /// Writes over the last picture, since clearing first would flicker.
    pub fn show(&self, text: &str) -> Result<(), Failure> {
        let rows =
            rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| usize::from(size.ws_row));
        let room = rows.checked_sub(1).unwrap_or(usize::MAX);
        let lines: String =
            text.lines().take(room).map(|line| format!("\x1b[2K{line}\n")).collect();
        let keys = if self.modes.is_some() { "q or Ctrl-C to stop" } else { "Ctrl-C to stop" };
        let footer = match text.lines().count().saturating_sub(room) {
            0 => keys.into(),
            hidden => format!("{hidden} more lines; {keys}"),
        };
        exit::print(format!("\x1b[H{lines}\x1b[J{}", styled(DIM, footer)))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = exit::print("\x1b[?7h\x1b[?25h\x1b[?1049l");
        self.modes.as_ref().map(|modes| tcsetattr(io::stdin(), OptionalActions::Now, modes));
    }
}

/// Has stdin give each key at once and unechoed, and returns its modes as they were.
fn read_keys(quit: CancellationToken) -> Option<Termios> {
    // A background job would be stopped for it. A terminal that is not ours has no foreground.
    let is_background =
        rustix::termios::tcgetpgrp(io::stdin()).is_ok() && !is_foreground(io::stdin());
    let before = tcgetattr(io::stdin()).ok().filter(|_| !is_background)?;
    let mut modes = before.clone();
    modes.local_modes.remove(LocalModes::ICANON | LocalModes::ECHO);
    modes.special_codes[SpecialCodeIndex::VMIN] = 1;
    tcsetattr(io::stdin(), OptionalActions::Now, &modes).ok()?;
    let _ = std::thread::Builder::new().name("unwedge-keys".into()).spawn(move || {
        if io::stdin()
            .lock()
            .bytes()
            .map_while(Result::ok)
            .any(|key| key.eq_ignore_ascii_case(&b'q'))
        {
            quit.cancel();
        }
    });
    Some(before)
}
