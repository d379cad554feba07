//! Turning a copy of this program into a keeper: the process that ends a host's runs if the host dies.
//! `tree/keeper` supplies the function that it runs.
//!
//! A keeper blocks all signals, and closes every descriptor but its socket to the host.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, setpgid};

use super::checked;
use super::process::open_descriptors;
use super::signals::{block_signals, restore_mask};

static IS_KEEPER: AtomicBool = AtomicBool::new(false);

/// Whether this process is a keeper.
pub(crate) fn is_keeper() -> bool {
    IS_KEEPER.load(Ordering::Relaxed)
}

/// Runs `keeper_main` in a `fork` of this process, in a process group of its own. Returns its pid.
///
/// If this process has other threads, `keeper_main` must take no lock but the allocator's.
pub(crate) fn fork_keeper(socket: OwnedFd, keeper_main: impl FnOnce(OwnedFd)) -> io::Result<Pid> {
    // The keeper inherits this mask, so none of the host's signal handlers ever runs in it.
    let old_mask = block_signals();
    // SAFETY: the copy runs only `keeper_main`, and then exits. The C library keeps its allocator
    // usable after a fork.
    let forked = checked(unsafe { libc::fork() });
    if matches!(forked, Ok(0)) {
        run_and_exit(socket, keeper_main);
    }
    restore_mask(&old_mask);
    let keeper = Pid::from_raw(forked?).expect("`fork` returns 0 only in the copy");

    // The host moves the keeper, as the keeper itself may first run much later. From here on, a signal
    // to the host's group cannot reach the keeper.
    if let Err(error) = setpgid(Some(keeper), Some(keeper)) {
        tracing::debug!(%error, "a new keeper was killed, and is replaced at the first message");
    }
    Ok(keeper)
}

/// Runs `keeper_main` in place of this program's `main`, with stdin as its socket. `main` must not have
/// begun.
#[cfg(target_os = "linux")]
pub(crate) fn become_keeper(keeper_main: impl FnOnce(OwnedFd)) -> ! {
    use std::os::fd::FromRawFd;

    // A keeper kills the processes that it is told of. A set-user-ID program must not offer that to
    // whoever starts it.
    // SAFETY: `getauxval` takes an integer, and only reads what the kernel passed to this program.
    let is_privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    if is_privileged {
        // SAFETY: `_exit` runs no destructors or exit handlers.
        unsafe { libc::_exit(1) }
    }

    block_signals();
    // SAFETY: nothing else owns stdin before `main`, and `main` never runs.
    let socket = unsafe { OwnedFd::from_raw_fd(libc::STDIN_FILENO) };
    run_and_exit(socket, keeper_main)
}

fn run_and_exit(socket: OwnedFd, keeper_main: impl FnOnce(OwnedFd)) -> ! {
    IS_KEEPER.store(true, Ordering::Relaxed);

    // An inherited pipe would keep its reader waiting, and an inherited file would stay locked.
    for descriptor in open_descriptors() {
        if descriptor != socket.as_raw_fd() {
            // SAFETY: the descriptor's owner never runs again, as this function ends in `_exit`.
            unsafe { libc::close(descriptor) };
        }
    }

    // A panic must not unwind into the host's code, of which a fork has a copy on its stack.
    let exit_code = match catch_unwind(AssertUnwindSafe(|| keeper_main(socket))) {
        Ok(()) => 0,
        Err(_panic) => 1,
    };
    // SAFETY: `_exit` runs none of the host's destructors or exit handlers.
    unsafe { libc::_exit(exit_code) }
}

/// Defines a static through which the loader calls `$function` before `main`.
///
/// The loader calls each function that is listed in an `.init_array` section, lowest number first. 101 is
/// the lowest that programs may use, so the function also runs before the program's ordinary
/// constructors.
#[cfg(target_os = "linux")]
macro_rules! before_main {
    ($name:ident, $function:path) => {
        #[allow(unsafe_code, reason = "this section holds pointers to functions of this type")]
        #[used]
        #[unsafe(link_section = ".init_array.00101")]
        static $name: extern "C" fn() = $function;
    };
}
#[cfg(target_os = "linux")]
pub(crate) use before_main;
