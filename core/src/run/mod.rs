//! The run policy: when to stop a process, and what to keep of its output.

mod capture;
mod limits;
mod output;
mod supervisor;
mod utf8;

pub use capture::{Capture, Keep, Piece};
pub use limits::{Background, Limits};
pub use output::Output;
pub use supervisor::{Action, Cause, Supervisor};
