//! Runs a process under the core's run policy.

#[cfg(target_os = "linux")]
mod census;
mod command;
mod driver;
mod error;
mod launch;
#[cfg(target_os = "linux")]
mod linux;
mod live;
mod pipes;
mod report;
mod running;
mod spill;
mod system;
mod tree;

pub use command::Command;
pub use error::SpawnError;
pub use live::{Chunk, Chunks, Stream};
pub use report::{Outcome, Report};
pub use running::Running;
pub use spill::Spill;
