//! All that differs between operating systems. The rest of the crate makes no system call that std
//! does not make everywhere, except for one `recv` on a socket in `runtime/io.rs`.
//!
//! | Module | A system supplies |
//! | --- | --- |
//! | [`tree`] | A run's processes: start a child, list and signal its descendants, tell when all are gone |
//! | [`stdio`] | The pipes and the terminal of a child |
//! | [`ipc`] | What joins a broker and its clients: connections, file locks, private files and leases |
//! | [`threads`] | Helper threads that take none of the host's signals |
//!
//! [`sys`] wraps the system calls that need `unsafe`, for these modules. `lib.rs` also exports three of
//! its functions to our own programs.

pub(crate) mod ipc;
pub(crate) mod stdio;
pub(crate) mod sys;
pub(crate) mod threads;
pub(crate) mod tree;
