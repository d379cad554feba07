//! What a run needs from the system for its child's standard streams.
//!
//! | Module | A system supplies |
//! | --- | --- |
//! | [`pipe`] | Non-blocking reads and writes on our end of a pipe or terminal, and its state |
//! | [`terminal`] | A pseudo-terminal, with its size and its Ctrl-C and Ctrl-D keys |
//! | [`spill`] | Opening the private file that takes a run's full output |

pub(crate) mod spill;

use std::io;

use super::End;
#[cfg(windows)]
pub use super::native::stdio::console_text;
pub(crate) use super::native::stdio::{CODE_PAGE, pipe, terminal};

/// The size of a child's terminal. The default is 24 rows of 80 columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TerminalSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

impl Default for TerminalSize {
    fn default() -> Self {
        Self { rows: 24, columns: 80 }
    }
}

/// Calls `read_once` until it has read what is waiting now, or gives no more. A writer that goes on
/// meanwhile cannot keep this from returning.
pub(crate) fn read_buffered(end: End<'_>, mut read_once: impl FnMut() -> io::Result<usize>) {
    let mut remaining = pipe::max_unread_len(end);
    while remaining > 0 {
        match read_once() {
            Ok(0) => return,
            Ok(count) => remaining = remaining.saturating_sub(count),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
            Err(error) => {
                tracing::debug!(%error, "cannot read the last of a child's output");
                return;
            }
        }
    }
}
