//! The modes of the terminal on our stdin.

use std::io;

use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp, tcsetattr,
};

use super::signals::is_foreground;

/// Stdout or stderr.
pub use std::io::IsTerminal as Stream;

/// Makes a terminal heed escape sequences, as every one here does, and returns whether it will.
pub fn enable_escapes(_stream: impl Stream) -> bool {
    true
}

/// The modes as they were. Dropping this restores them.
#[derive(Debug)]
pub struct SavedModes(Termios);

impl SavedModes {
    /// Fails unless stdin is a terminal.
    pub fn save() -> io::Result<Self> {
        Ok(Self(tcgetattr(io::stdin())?))
    }

    /// Has stdin give each key at once and without echo. It is `None` if that is no terminal that we may change.
    pub fn enable_single_keys() -> Option<Self> {
        // The system stops a background job that changes its controlling terminal. Any other terminal
        // reports no foreground group to us, and is safe to change.
        let is_controlling_terminal = tcgetpgrp(io::stdin()).is_ok();
        if is_controlling_terminal && !is_foreground(io::stdin()) {
            return None;
        }

        let original = Self::save().ok()?;
        let mut modes = original.0.clone();
        modes.local_modes.remove(LocalModes::ICANON | LocalModes::ECHO);
        // A read returns as soon as it has one byte.
        modes.special_codes[SpecialCodeIndex::VMIN] = 1;
        tcsetattr(io::stdin(), OptionalActions::Now, &modes).ok()?;
        Some(original)
    }
}

impl Drop for SavedModes {
    fn drop(&mut self) {
        if let Err(error) = tcsetattr(io::stdin(), OptionalActions::Now, &self.0) {
            tracing::debug!("cannot restore the terminal's modes: {error}");
        }
    }
}
