//! The run policy: when to stop a process, and what to keep of its output.

mod capture;
mod cleaner;
mod cursor;
mod limits;
mod output;
mod screen;
mod search;
mod supervisor;
mod transcript;
mod tree;
mod utf8;

pub use capture::{Capture, Keep, Piece};
pub use cursor::Excerpt;
pub use limits::{Background, Detached, Limits};
pub use output::Output;
pub use supervisor::{Action, Cause, Reach, Supervisor};
pub use transcript::Stream;
pub use tree::ProcessInfo;

/// Internal: the decisions about a run's processes and its readers. They may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use super::cursor::Cursor;
    pub use super::search::SearchId;
    pub use super::transcript::{Form, Transcript};
    pub use super::tree::*;
}
