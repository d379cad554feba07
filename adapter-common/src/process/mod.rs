//! Running a child process under the core's run policy.
//!
//! A [`Command`] starts a `RunDriver`, which is polled until the run has finished. `Command::run`
//! polls the driver in the caller's async task. `Command::spawn` hands it to a background task,
//! and returns a [`Running`] that can reach it. On each poll, the driver tells the core's `Supervisor`
//! what the child and its pipes have done, and passes the supervisor's signals on to the process
//! tree. At the finish it publishes a [`Report`].
//!
//! | Part | Owns |
//! | --- | --- |
//! | `RunDriver` | The start of a run, and its end if it is dropped |
//! | `ActiveRun` | The supervisor, the run's clock and timer, and the making of the report |
//! | `Streams` | Our ends of the child's pipes or terminal, and the spill file |
//! | `SharedOutput` | The transcript and the report, for any number of readers such as [`Chunks`] |
//! | `SharedDriver` | The lock through which a [`Running`] reaches the driver in its background task |
//! | [`Shell`] | The state and the jobs that outlast each of its commands |
//! | `os::tree::Tree` | All of the run's processes: starting, signalling, listing and reaping them |
//!
//! In this folder, *task* always means an async task, and *child* a child process. System calls that
//! differ between systems are in `os`.

mod active_run;
#[cfg(unix)]
mod adopted;
mod chunks;
mod command;
mod driver;
mod end_kept;
pub(crate) mod environment;
mod error;
#[cfg(feature = "serde")]
mod json;
mod report;
mod run_clock;
mod running;
mod shared_driver;
mod shared_output;
mod shell;
mod spill;
mod streams;
mod summary;
mod timer;
mod why;

#[cfg(unix)]
pub use adopted::Adopted;
pub use chunks::{Chunk, Chunks};
pub use command::Command;
#[cfg(feature = "broker")]
pub(crate) use environment::SHARED_BROKER;
pub use error::{ReadError, SpawnError, WriteError};
pub use report::{Outcome, Report};
pub use running::Running;
pub use shell::Shell;
pub use spill::Spill;
pub use streams::{PipedStdin, PipedStdout};
pub use why::{why, why_without_system_calls};

pub use crate::os::stdio::TerminalSize;
pub use crate::os::tree::{Jobs, TreeHandle};
