//! Calls of the user's tools.

mod jobs;
mod launch;
mod result;
mod runner;

pub use self::result::ToolResult;
pub use self::runner::{Invocation, Runner};
