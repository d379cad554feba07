//! The decisions about a run's processes.

mod census;
mod command_line;
mod containment;
mod memory;
mod process_info;
mod processes;

pub use census::Roots;
pub use command_line::show_command;
pub use containment::{Account, Containment, Order};
pub use memory::{Measure, MemoryWatch, Usage, total_memory};
pub use process_info::ProcessInfo;
pub use processes::{Pid, Pipe, Process, Processes, Signal, Since, State};
