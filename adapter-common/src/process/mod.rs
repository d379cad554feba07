//! Running a child process under the core's run policy.

mod child;
mod command;
mod container;
mod driver;
mod environment;
mod error;
#[cfg(feature = "serde")]
mod json;
mod launch;
#[cfg(target_os = "linux")]
pub(crate) mod linux;
mod output;
mod pipes;
mod reaping;
mod report;
mod running;
mod spill;
mod sweeper;
mod system;
mod threads;
mod timer;

pub use command::{Command, Detached};
#[cfg(feature = "broker")]
pub(crate) use environment::SHARED_BROKER;
pub use error::SpawnError;
pub use output::{Chunk, Chunks, Stream};
pub use reaping::reap_orphans;
pub use report::{Outcome, Report};
pub use running::Running;
pub use spill::Spill;
