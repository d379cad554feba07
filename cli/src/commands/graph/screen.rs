//! Takes over the terminal for `graph --watch`, and gives it back as it was.

use std::io::{self, Read};

use tokio_util::sync::CancellationToken;
use unwedge_cli_common::terminal::SavedModes;

use crate::exit::Failure;
use crate::output;
use crate::output::terminal::{self, DIM, WRAPPING_OFF, WRAPPING_ON, styled};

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
    original_modes: Option<SavedModes>,
    /// Whether a thread reads keys from stdin. Only then does the footer offer `q`.
    reads_keys: bool,
}

impl Screen {
    /// Switches to the alternate screen. If keys can be read from stdin, the token `quit` is
    /// cancelled when the user presses `q`.
    pub fn enter(quit: CancellationToken) -> Result<Self, Failure> {
        let mut screen =
            Self { original_modes: SavedModes::enable_single_keys(), reads_keys: false };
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
        let max_lines = match terminal::size() {
            // The last row is the footer's.
            Some((_, rows)) => rows - 1,
            // The terminal does not tell its height.
            None => usize::MAX,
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
    }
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
