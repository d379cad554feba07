//! Running a child process under the core's run policy.

mod command;
mod driver;
mod error;
mod launch;
#[cfg(target_os = "linux")]
mod linux;
mod output;
mod pipes;
#[cfg(target_os = "linux")]
pub(crate) mod procfs;
mod report;
mod running;
mod spill;
mod system;
mod tree;

pub use command::Command;
pub use error::SpawnError;
pub use output::{Chunk, Chunks, Stream};
pub use report::{Outcome, Report};
pub use running::Running;
pub use spill::Spill;
