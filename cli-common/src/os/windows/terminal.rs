//! The modes of our console.

use std::io;
use std::os::windows::io::AsHandle;

use unwedge_adapter::internal::console::{
    self, ENABLE_ECHO_INPUT, ENABLE_LINE_INPUT, ENABLE_VIRTUAL_TERMINAL_PROCESSING,
};

/// Stdout or stderr.
pub trait Stream: io::IsTerminal + AsHandle {}

impl<T: io::IsTerminal + AsHandle> Stream for T {}

/// Makes a terminal heed escape sequences, and returns whether it will.
pub fn enable_escapes(stream: impl Stream) -> bool {
    match console::mode(&stream) {
        Ok(mode) => console::set_mode(stream, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING).is_ok(),
        // It is no console, but a Unix terminal such as Git's.
        Err(_) => true,
    }
}

/// The modes of stdin as they were. Dropping this restores them.
#[derive(Debug)]
pub struct SavedModes(u32);

impl SavedModes {
    /// Fails unless stdin is a console.
    pub fn save() -> io::Result<Self> {
        console::mode(io::stdin()).map(Self)
    }

    /// Has stdin give each key at once and without echo. It is `None` if that is no console.
    pub fn enable_single_keys() -> Option<Self> {
        let original = Self::save().ok()?;
        console::set_mode(io::stdin(), original.0 & !(ENABLE_LINE_INPUT | ENABLE_ECHO_INPUT))
            .ok()?;
        Some(original)
    }
}

impl Drop for SavedModes {
    fn drop(&mut self) {
        if let Err(error) = console::set_mode(io::stdin(), self.0) {
            tracing::debug!("cannot restore the console's modes: {error}");
        }
    }
}
