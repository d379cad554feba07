//! Turning a copy of this program into a keeper: a process that runs one function and exits.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, setpgid};

use super::calls::{checked, open_descriptors};
use super::signals::{block_signals, restore_mask};

static IS_KEEPER: AtomicBool = AtomicBool::new(false);

/// Whether this process is a keeper.
pub(crate) fn is_keeper() -> bool {
    IS_KEEPER.load(Ordering::Relaxed)
}

/// Runs `keep` in a `fork` of this process, in a process group of its own. If this process has
/// threads, `keep` must take no lock but the allocator's.
pub(crate) fn fork_keeper(link: OwnedFd, keep: impl FnOnce(OwnedFd)) -> io::Result<Pid> {
    let mask = block_signals();
    // SAFETY: the copy runs only `keep` and exits. The C library's allocator is usable after a fork.
    let forked = checked(unsafe { libc::fork() });
    if matches!(forked, Ok(0)) {
        run(link, keep);
    }
    restore_mask(&mask);
    let keeper = Pid::from_raw(forked?).expect("only the copy gets 0");
    // From here, so that no signal to our group can reach it, however late it first runs. This fails
    // only if it has been killed, which its first message shows.
    let _ = setpgid(Some(keeper), Some(keeper));
    Ok(keeper)
}

/// Runs `keep` on stdin in place of this program's `main`, which must not have begun.
#[cfg(target_os = "linux")]
pub(crate) fn become_keeper(keep: impl FnOnce(OwnedFd)) -> ! {
    // SAFETY: the calls touch no memory, and nothing else owns stdin before `main`.
    unsafe {
        // A set-user-ID program must not kill what its caller names.
        if libc::getauxval(libc::AT_SECURE) != 0 {
            libc::_exit(1);
        }
        block_signals();
        run(std::os::fd::FromRawFd::from_raw_fd(libc::STDIN_FILENO), keep)
    }
}

fn run(link: OwnedFd, keep: impl FnOnce(OwnedFd)) -> ! {
    IS_KEEPER.store(true, Ordering::Relaxed);
    // A pipe that it held would keep its reader waiting, and a locked file its next holder.
    for number in open_descriptors().into_iter().filter(|number| *number != link.as_raw_fd()) {
        // SAFETY: the owners of these descriptors never run again, as this ends in `_exit`.
        unsafe { libc::close(number) };
    }
    let has_panicked = catch_unwind(AssertUnwindSafe(|| keep(link))).is_err();
    // SAFETY: `_exit` runs none of the host's destructors or handlers.
    unsafe { libc::_exit(has_panicked.into()) }
}

/// Defines a static through which the loader calls a function, before `main` and before the
/// program's own constructors.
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
