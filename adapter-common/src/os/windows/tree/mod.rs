//! A run's process tree on Windows.
//!
//! Each run has a job object, which its processes cannot leave. The core's tracker decides as it does on
//! Unix, whose notions have these meanings here:
//!
//! | On Unix | On Windows |
//! | --- | --- |
//! | The mark | Being in the run's job |
//! | The child's group | The job's processes that are attached to our console. The others are daemons. |
//! | SIGSTOP, SIGCONT | Suspending and resuming a process |
//! | SIGTERM | Ctrl-Break. A process that cannot be sent that is ended, as if it had no handler. |
//! | SIGKILL | Terminating a process |
//! | The keeper | The kernel, which ends a job when the host's handle on it closes |
//!
//! | Module | Owns |
//! | --- | --- |
//! | [`lookup`], [`launch`] | Finding a program's file, and starting it |
//! | [`child`] | The child's handle and exit status |
//! | [`job`] | A run's job, and which of its processes we have suspended |
//! | [`table`] | The core's `ProcessTable`, over a job |
//! | [`keeper`] | The jobs of this host |
//! | [`system`] | What concerns no single run |

mod child;
mod job;
pub(crate) mod keeper;
mod launch;
pub(crate) mod lookup;
mod system;
mod table;

use std::io;
use std::path::Path;
use std::process::ExitStatus;

pub(crate) use self::child::{Child, ExitWatch};
pub(super) use self::launch::spawn_detached;
pub(super) use self::lookup::system_folder;
pub use self::system::parent_id;
pub(crate) use self::system::{Origin, SystemKind};
pub(crate) use self::table::SystemTable;

/// Conversions between the system's pids and the core's, which here are the same.
pub(crate) mod pids {
    use unwedge_core::run::internal::Pid;

    pub(crate) fn to_core(pid: Pid) -> Pid {
        pid
    }

    pub(crate) fn from_core(pid: Pid) -> Option<Pid> {
        from_number(pid.0)
    }

    /// No process has the pid 0.
    pub(crate) fn from_number(number: u32) -> Option<Pid> {
        if number == 0 { None } else { Some(Pid(number)) }
    }
}

/// Every process ends with an exit code.
pub(crate) fn signal_of(_status: ExitStatus) -> Option<i32> {
    None
}

/// Internal: a `Shell`'s folder, which would have to go when this process dies. Nothing here could delete it
/// then, so there is none.
#[derive(Debug)]
pub enum PrivateFolder {}

impl PrivateFolder {
    pub(crate) fn new_in(_parent: &Path, _prefix: &str) -> io::Result<Self> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "a shell that keeps its state needs Unix"))
    }

    pub(crate) fn path(&self) -> &Path {
        match *self {}
    }
}
