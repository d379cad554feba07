//! Takes over the terminal for `graph --watch`, and gives it back as it was.

use std::io::{self, Read};

use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp, tcgetwinsize,
    tcsetattr,
};
use tokio_util::sync::CancellationToken;
use unwedge_cli_common::signals::is_foreground;

use crate::exit::Failure;
use crate::output;
use crate::output::terminal::{DIM, WRAPPING_OFF, WRAPPING_ON, styled};

const ENTER_ALTERNATE_SCREEN: &str = "\x1b[?1049h";
const LEAVE_ALTERNATE_SCREEN: &str = "\x1b[?1049l";
const HIDE_CURSOR: &str = "\x1b[?25l";
const SHOW_CURSOR: &str = "\x1b[?25h";
const CURSOR_TO_TOP: &str = "\x1b[H";
const ERASE_LINE: &str = "\x1b[2K";
const ERASE_BELOW: &str = "\x1b[J";

/// The terminal's alternate screen, with no cursor and no wrapping, until this is dropped.
pub struct Screen {
    /// The modes to restore on stdin. `None` if we have not changed them.
    original_modes: Option<Termios>,
    /// Whether a thread reads keys from stdin. Only then does the footer offer `q`.
    reads_keys: bool,
}

impl Screen {
    /// Switches to the alternate screen. If keys can be read from stdin, the token `quit` is
    /// cancelled when the user presses `q`.
    pub fn enter(quit: CancellationToken) -> Result<Self, Failure> {
        let mut screen = Self { original_modes: enable_single_keys(), reads_keys: false };
        if screen.original_modes.is_some() {
            match start_key_reader(quit) {
                Ok(()) => screen.reads_keys = true,
                Err(error) => tracing::debug!("cannot read keys, so only Ctrl-C stops us: {error}"),
            }
        }

        output::print(format!("{ENTER_ALTERNATE_SCREEN}{HIDE_CURSOR}{WRAPPING_OFF}"))?;
        Ok(screen)
    }

    /// Shows as much of `text` as fits above a footer.
    pub fn show(&self, text: &str) -> Result<(), Failure> {
        let max_lines = match tcgetwinsize(io::stdout()) {
            // The last row is the footer's.
            Ok(size) if size.ws_row > 0 => usize::from(size.ws_row) - 1,
            // The terminal does not tell its height.
            _ => usize::MAX,
        };

        // Each line replaces the old one, since clearing the whole screen first would flicker.
        let mut frame = CURSOR_TO_TOP.to_owned();
        for line in text.lines().take(max_lines) {
            frame += &format!("{ERASE_LINE}{line}\n");
        }
        frame += ERASE_BELOW;

        let keys = if self.reads_keys { "q or Ctrl-C to stop" } else { "Ctrl-C to stop" };
        let footer = match text.lines().count().saturating_sub(max_lines) {
            0 => keys.into(),
            hidden => format!("{hidden} more lines; {keys}"),
        };
        frame += &styled(DIM, footer);
        output::print(frame)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        output::print_best_effort(format!("{WRAPPING_ON}{SHOW_CURSOR}{LEAVE_ALTERNATE_SCREEN}"));

        if let Some(modes) = &self.original_modes
            && let Err(error) = tcsetattr(io::stdin(), OptionalActions::Now, modes)
        {
            tracing::debug!("cannot restore the terminal's modes: {error}");
        }
    }
}

/// Has stdin give each key at once and without echo. Returns the modes that it had, or `None` if it
/// is no terminal that we may change.
fn enable_single_keys() -> Option<Termios> {
    // The system stops a background job that changes its controlling terminal. Any other terminal
    // reports no foreground group to us, and is safe to change.
    let is_controlling_terminal = tcgetpgrp(io::stdin()).is_ok();
    if is_controlling_terminal && !is_foreground(io::stdin()) {
        return None;
    }

    // If either system call fails, the modes are unchanged, and the footer offers only Ctrl-C.
    let original = tcgetattr(io::stdin()).ok()?;
    let mut modes = original.clone();
    modes.local_modes.remove(LocalModes::ICANON | LocalModes::ECHO);
    // A read returns as soon as it has one byte.
    modes.special_codes[SpecialCodeIndex::VMIN] = 1;
    tcsetattr(io::stdin(), OptionalActions::Now, &modes).ok()?;
    Some(original)
}

/// Starts a thread that cancels the token `quit` when the user presses `q`.
fn start_key_reader(quit: CancellationToken) -> io::Result<()> {
    std::thread::Builder::new().name("unwedge-keys".into()).spawn(move || {
        // A read fails once the terminal has gone, and then no more keys can come.
        let mut keys = io::stdin().lock().bytes();
        while let Some(Ok(key)) = keys.next() {
            if key.eq_ignore_ascii_case(&b'q') {
                quit.cancel();
                return;
            }
        }
    })?;
    Ok(())
}
