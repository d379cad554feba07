//! The decisions about a run's process tree: who belongs to it, how to signal all of it, and when it
//! is empty. The adapter makes the system calls, behind the [`ProcessTable`] trait.
//!
//! | Module | Decides |
//! | --- | --- |
//! | `scan` | Which processes belong to the run, in one walk over the process table |
//! | `tracker` | When to scan, when the tree is frozen and can be signalled, and when it is empty |
//! | `memory` | When to measure the tree's memory, and how to add it up |
//! | `process_info`, `command_line` | How a report names a process, without showing secrets |
//! | `broker_command` | Whether a command line starts a broker |
//! | `windows_line` | How arguments become one text on Windows |
//!
//! A run uses no cgroup. A cgroup may be absent or read-only, so runs must work without one anyway,
//! and a second mechanism would only be more to test. Instead, the run's processes inherit a *mark* by
//! which a scan finds them, and the tree is frozen before it is signalled.

mod broker_command;
mod command_line;
mod memory;
mod process_info;
mod process_table;
mod scan;
mod tracker;
pub mod windows_line;

pub use broker_command::is_broker_command;
pub use command_line::show_command;
pub use memory::{Measure, MemoryUsage, MemoryWatch, total_memory};
pub use process_info::{ProcessInfo, show_process};
pub use process_table::{Pid, Pipe, Process, ProcessState, ProcessTable, Signal, Since};
pub use scan::Roots;
pub use tracker::{TreeCommand, TreeReport, TreeTracker};
