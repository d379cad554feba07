//! Process trees on Linux, with `/proc`, pidfds, and marks in resource limits.
//!
//! | Module | Does |
//! | --- | --- |
//! | [`system`], [`view`] | Implement the two traits that a system supplies |
//! | [`procfs`], [`stat`] | Read and parse the files in `/proc` |
//! | [`snapshot`] | Describes one process for the core |
//! | [`search`], [`pid_order`] | Find the processes that have started since some moment |
//! | [`limits`] | Stores a run's mark in a resource limit, and reads it back |
//! | [`memory`] | Measures the memory of processes |
//! | [`waits`] | Finds what processes are waiting for |
//! | [`keeper_name`] | Gives the keeper a name of its own |
//! | `like_macos` | For tests: tells only what macOS would |
//!
//! A process can end at any moment, and `/proc` may hide it. So a file that cannot be read is no error
//! here: functions return `None` or an empty list. The keeper runs this code too, so none of it logs.
//!
//! Two things limit what `/proc` tells. Its mount option `hidepid` hides other users' processes. And
//! gVisor, a sandbox for containers that imitates Linux, leaves out some files and fields.

#![cfg_attr(feature = "like-macos", allow(dead_code, reason = "Linux's aids are turned off"))]

pub(super) mod keeper_name;
#[cfg(feature = "like-macos")]
pub(super) mod like_macos;
mod limits;
mod memory;
mod pid_order;
pub(super) mod procfs;
mod search;
mod snapshot;
pub(super) mod stat;
mod system;
mod view;
mod waits;

#[cfg(not(feature = "like-macos"))]
pub(super) use system::Linux;
