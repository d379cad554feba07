//! The run policy: when to stop a child process, and what to keep of its output.
//!
//! Nothing here does I/O or reads a clock. A driver reports what has happened, with the time, and
//! carries out what it is told.
//!
//! | Part | Owns |
//! | --- | --- |
//! | [`Supervisor`] | When to signal the run and when to finish it, given its [`Limits`] |
//! | [`Capture`] | The bounded head and tail of one stream, which end up in an [`Output`] |
//! | `Transcript` | The capture of each stream, the order in which they were written, and the searches |
//! | `Cleaner`, `Screen` | For clean text: a stream's escapes, and the lines that may still be rewritten |
//! | `Cursor` | One reader's position in a transcript |
//! | `tree` | Which processes belong to the run, the freeze, and when to measure their memory |
//! | `diagnosis` | What those processes are waiting for |
//! | `shell` | What a persistent shell carries from one run to the next |
//! | `Thinner`, `StallWatch` | For an agent's own shell: what passes of a flood, and when a quiet command is explained |

mod capture;
mod cleaner;
mod code_page;
mod controls;
mod cursor;
mod diagnosis;
mod excerpt;
mod limits;
mod output;
mod screen;
mod search;
mod shell;
mod stall;
mod stream;
mod supervisor;
mod thinner;
mod transcript;
mod tree;
mod typed_line;
mod utf8;

pub use capture::{Capture, Keep, Piece};
pub use diagnosis::{Diagnosis, WaitKind, WaitingFor};
pub use excerpt::Excerpt;
pub use limits::{Background, Detached, Limits};
pub use output::Output;
pub use stream::Stream;
pub use supervisor::{Action, Cause, Reach, Supervisor};
pub use tree::ProcessInfo;

/// Internal: for `unwedge-adapter` and the tests. The decisions about a run's processes and its
/// readers, which may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use super::code_page::{CodePage, decode};
    pub use super::cursor::Cursor;
    pub use super::diagnosis::{Circumstances, Tense, diagnose, find_prompt, snapshot};
    pub use super::search::SearchId;
    pub use super::shell::{IncompleteDump, Item, ShellState};
    pub use super::stall::{StallAction, StallWatch};
    pub use super::thinner::Thinner;
    pub use super::transcript::{Form, Transcript};
    pub use super::tree::*;
    pub use super::typed_line::TypedLine;
}
