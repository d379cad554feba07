//! Running a child process under the core's run policy.

mod adopted;
mod child;
mod chunks;
mod command;
mod container;
mod control;
mod driver;
mod environment;
mod error;
#[cfg(feature = "serde")]
mod json;
mod launch;
#[cfg(target_os = "linux")]
pub(crate) mod linux;
mod output;
mod reaping;
mod report;
mod run_clock;
mod running;
mod spill;
mod streams;
mod sweeper;
mod system;
mod threads;
mod timer;

pub use adopted::Adopted;
pub use chunks::{Chunk, Chunks};
pub use command::{Command, Detached};
#[cfg(feature = "broker")]
pub(crate) use environment::SHARED_BROKER;
pub use error::{ReadError, SpawnError, WriteError};
pub use reaping::reap_orphans;
pub use report::{Outcome, Report};
pub use running::Running;
pub use spill::Spill;
pub use streams::{PipedStdin, PipedStdout, TerminalSize};
