//! Running a child process under the core's run policy.

mod adopted;
mod chunks;
mod command;
mod control;
mod driver;
mod end_kept;
pub(crate) mod environment;
mod error;
#[cfg(feature = "serde")]
mod json;
mod output;
mod report;
mod run_clock;
mod running;
mod spill;
mod streams;
mod timer;

pub use adopted::Adopted;
pub use chunks::{Chunk, Chunks};
pub use command::Command;
#[cfg(feature = "broker")]
pub(crate) use environment::SHARED_BROKER;
pub use error::{ReadError, SpawnError, WriteError};
pub use report::{Outcome, Report};
pub use running::Running;
pub use spill::Spill;
pub use streams::{PipedStdin, PipedStdout, TerminalSize};

pub use crate::os::tree::{TreeHandle, reap_orphans};
