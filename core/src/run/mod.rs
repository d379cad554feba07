//! The run policy: when to stop a process, and what to keep of its output.

mod capture;
mod census;
mod cleaner;
mod command_line;
mod containment;
mod cursor;
mod limits;
mod memory;
mod output;
mod process_info;
mod processes;
mod screen;
mod search;
mod supervisor;
mod transcript;
mod utf8;

pub use capture::{Capture, Keep, Piece};
pub use cursor::Excerpt;
pub use limits::{Background, Detached, Limits};
pub use output::Output;
pub use process_info::ProcessInfo;
pub use supervisor::{Action, Cause, Reach, Supervisor};
pub use transcript::Stream;

/// Internal: the decisions about a run's processes and its readers. They may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use super::census::Roots;
    pub use super::command_line::show_command;
    pub use super::containment::{Account, Containment, Order};
    pub use super::cursor::Cursor;
    pub use super::memory::{Measure, MemoryWatch, Usage, total_memory};
    pub use super::processes::{Pid, Pipe, Process, Processes, Signal, Since, State};
    pub use super::search::SearchId;
    pub use super::transcript::{Form, Transcript};
}
