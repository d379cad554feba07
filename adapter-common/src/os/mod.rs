//! All that differs between operating systems. The rest of the crate makes no system call that std
//! does not make everywhere.
//!
//! | Module | Gives the rest of the crate |
//! | --- | --- |
//! | [`tree`] | A run's processes: start a child, list and signal its descendants, tell when all are gone |
//! | [`stdio`] | The pipes and the terminal of a child |
//! | [`ipc`] | What joins a broker and its clients: connections, file locks, private files and leases |
//! | [`threads`] | Helper threads that take none of the host's signals |
//!
//! Those modules have what is the same everywhere. `unix` and `windows` each supply the rest, in modules
//! of the same names and with the same items. Their `sys` wraps the system calls that need `unsafe`.

pub(crate) mod ipc;
pub(crate) mod stdio;
pub(crate) mod threads;
pub(crate) mod tree;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

pub(crate) use self::native::sys;
pub use self::native::{AsEnd, End, Handle, OwnedEnd};
#[cfg(unix)]
use self::unix as native;
#[cfg(windows)]
use self::windows as native;
