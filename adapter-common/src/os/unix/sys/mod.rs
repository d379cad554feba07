//! Safe wrappers for the system calls that std and rustix lack. No other module has `unsafe` code.
//!
//! Some of this runs in a child between `fork` and `exec`. Another thread of the host may have held any
//! lock at the time of the fork, so such code must be *async-signal-safe*: it must not allocate, take a
//! lock or log. A function may be used there only if its comment, or its module's, says so.

#![allow(unsafe_code)]

mod hooks;
mod keeper;
#[cfg(target_os = "macos")]
pub(crate) mod libproc;
mod limits;
#[cfg(target_os = "linux")]
mod pidfd;
mod process;
mod signals;
mod socket;
#[cfg(target_os = "linux")]
mod spawn;

use std::io;
use std::sync::Mutex;

pub(crate) use hooks::{
    daemonize, isolate, open_terminal, pass_on, reset_signals, set_limit_in_child, take_terminal,
};
pub(crate) use keeper::{fork_keeper, is_keeper};
pub(crate) use limits::SoftLimit;
#[cfg(target_os = "macos")]
pub(crate) use process::overwrite_arguments;
pub(crate) use process::{Spawned, at_exit, ended_child, exists, session_of, wait_and_reap};
pub use process::{fork_into_new_session, group_of};
pub(crate) use signals::block_signals;
pub use signals::{is_ignored, raise_uncaught};
#[cfg_attr(not(feature = "broker"), allow(unused_imports))]
pub(crate) use socket::peer;
#[cfg(target_os = "linux")]
pub(crate) use {
    keeper::{become_keeper, before_main},
    limits::{set_soft_limit_of, soft_limit},
    pidfd::{PidfdReceiver, pidfd_exit_status, pidfd_signal_group},
    process::signal_main_thread,
    spawn::{Isolation, Spawn},
};

use crate::sync::lock;

/// Makes a pipe or a socket, or starts a child, while no other thread does so through this function.
///
/// macOS sets close-on-exec in a second system call. A child that started between the two would keep the
/// descriptor open. Starting a child makes a pipe too, through which std learns of a failed `exec`.
pub(crate) fn between_spawns<T>(work: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    if !cfg!(any(target_vendor = "apple", feature = "like-macos")) {
        return work();
    }
    let _turn = lock(&TURN);
    work()
}

/// Turns the -1 with which a C function fails into the error in `errno`. It is async-signal-safe.
fn checked<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The error in `errno`, in the form in which rustix gives errors. Right after a system call has failed
/// there always is one, so the default is only there for the type's sake.
#[cfg(target_os = "linux")]
fn last_errno() -> rustix::io::Errno {
    use rustix::io::Errno;

    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::NOSYS)
}
