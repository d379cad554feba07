//! A run's process tree on Unix.
//!
//! The host gives each child that it starts a `Mark`, which the child's descendants inherit. The core's
//! tracker finds them by that mark and by their links to the child. If the host dies, its [`keeper`] runs
//! the same tracker for each run that was open.
//!
//! | Module | Owns |
//! | --- | --- |
//! | [`lookup`], [`launch`] | Finding a program's file, and starting it |
//! | [`child`], [`reaping`] | The child's pid, process group and exit status, under one lock |
//! | [`origin`] | When and where a run began |
//! | [`table`] | The core's `ProcessTable`, over a system's view |
//! | [`keeper`] | The process that outlives the host, and ends the host's runs |
//! | [`system`] | The two traits that one Unix or another implements |
//! | `linux` | Those traits with `/proc`, pidfds and marks in resource limits |
//! | `listing` | Those traits for a system that only lists its processes, as macOS does |
//! | `outsiders` | The rules by which both tell servers and brokers from a run's own processes |

mod child;
pub(crate) mod keeper;
mod launch;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(target_os = "macos", all(target_os = "linux", feature = "like-macos")))]
pub(crate) mod listing;
pub(crate) mod lookup;
mod origin;
#[cfg(any(target_os = "linux", target_os = "macos"))]
mod outsiders;
pub(crate) mod pids;
mod private_folder;
mod reaping;
mod system;
mod table;

use std::os::unix::process::ExitStatusExt;
pub use std::os::unix::process::parent_id;
use std::process::ExitStatus;

pub(crate) use self::child::{Child, ExitWatch};
pub(crate) use self::origin::Origin;
pub use self::private_folder::PrivateFolder;
pub(crate) use self::reaping::without_reaping_orphans;
pub use self::reaping::{adopts_orphans, reap_orphans};
pub use self::system::HAS_LINUX_AIDS;
use self::system::System;
pub(crate) use self::system::SystemKind;
pub(crate) use self::table::SystemTable;
use crate::os::tree::{Mark, Program};

/// The signal that has ended a process.
pub(crate) fn signal_of(status: ExitStatus) -> Option<i32> {
    status.signal()
}

/// Internal: makes `title` all that other processes see of this one's command line. Nothing may read its
/// arguments afterwards.
pub fn replace_command_line(title: &[u8]) -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    return linux::keeper_name::overwrite_arguments(title);
    #[cfg(target_os = "macos")]
    return crate::os::sys::overwrite_arguments(title);
    #[cfg(not(any(target_os = "linux", target_os = "macos")))]
    Err(std::io::Error::other(format!("this system cannot show {} instead", title.escape_ascii())))
}
