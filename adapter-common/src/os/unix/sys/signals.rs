//! This thread's signal mask and this process's signal actions, which rustix does not wrap.
//!
//! All the functions here are async-signal-safe. None reports an error, since these system calls fail
//! only for a signal that cannot be changed, and such a signal is rightly left as it is.

use std::{mem, ptr};

use libc::{c_int, sigset_t};
use rustix::process::Signal;

/// The highest signal number.
#[cfg(target_os = "linux")]
const LAST_SIGNAL: c_int = 64;
#[cfg(not(target_os = "linux"))]
const LAST_SIGNAL: c_int = 31;

/// The signals that a new child would inherit as blocked or ignored.
#[derive(Clone, Copy)]
pub(super) struct InheritedSignals {
    blocked: sigset_t,
    /// Bit `n` is set if signal `n` is ignored.
    ignored: u128,
}

impl InheritedSignals {
    /// Returns `None` if there are no such signals.
    pub(super) fn of_this_thread() -> Option<Self> {
        let blocked = change_mask(libc::SIG_BLOCK, None);
        let blocks_any = (1..=LAST_SIGNAL).any(|number| set_contains(&blocked, number));

        let mut ignored = 0;
        for number in 1..=LAST_SIGNAL {
            // Rust programs ignore SIGPIPE, and std already resets that in every child.
            if number != libc::SIGPIPE && is_number_ignored(number) {
                ignored |= 1 << number;
            }
        }

        if blocks_any || ignored != 0 { Some(Self { blocked, ignored }) } else { None }
    }

    /// Gives these signals their default actions, and unblocks them. Other signals stay as they are,
    /// since the library's user may have set them on purpose, in an earlier hook of the command.
    pub(super) fn reset(&self) {
        for number in 1..=LAST_SIGNAL {
            if self.ignored & (1 << number) != 0 {
                swap_action(number, Some(&default_action()));
            }
        }
        change_mask(libc::SIG_UNBLOCK, Some(&self.blocked));
    }
}

/// Whether this process ignores a signal.
pub fn is_ignored(signal: Signal) -> bool {
    is_number_ignored(signal.as_raw())
}

/// Has a signal take its default effect on this process, even if a handler is installed.
///
/// The calling thread must not block the signal. For a signal that stops the process, this returns
/// once the process is continued.
pub fn raise_uncaught(signal: Signal) {
    let old_action = swap_action(signal.as_raw(), Some(&default_action()));
    // SAFETY: `raise` takes an integer, and with the default action runs no handler.
    unsafe { libc::raise(signal.as_raw()) };
    swap_action(signal.as_raw(), Some(&old_action));
}

/// Blocks all signals in this thread, and returns the thread's earlier mask.
pub(crate) fn block_signals() -> sigset_t {
    let mut all_signals = empty_set();
    // SAFETY: the pointer is to a live set.
    unsafe { libc::sigfillset(&mut all_signals) };
    change_mask(libc::SIG_BLOCK, Some(&all_signals))
}

/// Sets this thread's mask to one that [`block_signals`] has returned.
pub(super) fn restore_mask(mask: &sigset_t) {
    change_mask(libc::SIG_SETMASK, Some(mask));
}

/// Gives each signal its default action, and only then unblocks all, so that no handler can run.
#[cfg(target_os = "linux")]
pub(super) fn reset_all_signals() {
    for number in 1..=LAST_SIGNAL {
        swap_action(number, Some(&default_action()));
    }
    change_mask(libc::SIG_SETMASK, Some(&empty_set()));
}

fn is_number_ignored(number: c_int) -> bool {
    swap_action(number, None).sa_sigaction == libc::SIG_IGN
}

fn default_action() -> libc::sigaction {
    // SAFETY: all zeros is `SIG_DFL`, with no flags and an empty mask.
    unsafe { mem::zeroed() }
}

/// Sets a signal's action if one is given, and returns the earlier action.
///
/// Some signals cannot be changed, such as SIGKILL. For those it does nothing, and returns the default.
fn swap_action(number: c_int, new_action: Option<&libc::sigaction>) -> libc::sigaction {
    let new_action = new_action.map_or(ptr::null(), ptr::from_ref);
    let mut old_action = default_action();
    // SAFETY: each pointer is live or null. The new action is either the default, or one that this
    // function has returned, so any handler in it is valid.
    unsafe { libc::sigaction(number, new_action, &mut old_action) };
    old_action
}

fn empty_set() -> sigset_t {
    // SAFETY: all zeros is the empty set.
    unsafe { mem::zeroed() }
}

fn set_contains(set: &sigset_t, number: c_int) -> bool {
    // SAFETY: the pointer is to a live set.
    unsafe { libc::sigismember(set, number) == 1 }
}

/// Applies `operation` to this thread's mask if a set is given, and returns the earlier mask.
fn change_mask(operation: c_int, set: Option<&sigset_t>) -> sigset_t {
    let set = set.map_or(ptr::null(), ptr::from_ref);
    let mut old_mask = empty_set();
    // SAFETY: each pointer is live or null.
    unsafe { libc::pthread_sigmask(operation, set, &mut old_mask) };
    old_mask
}
