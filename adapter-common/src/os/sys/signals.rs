//! This process's signal masks and dispositions, none of which rustix wraps.

use std::{mem, ptr};

use libc::{c_int, sigset_t};
use rustix::process::Signal;

#[cfg(target_os = "linux")]
const LAST_SIGNAL: c_int = 64;
#[cfg(not(target_os = "linux"))]
const LAST_SIGNAL: c_int = 31;

/// The signals that a new process would inherit as blocked or ignored.
#[derive(Clone, Copy)]
pub(super) struct InheritedSignals {
    blocked: sigset_t,
    /// A bit for each.
    ignored: u128,
}

impl InheritedSignals {
    /// `None` if there are none. SIGPIPE does not count, since std resets that.
    pub(super) fn of_this_thread() -> Option<Self> {
        let blocked = change_mask(libc::SIG_BLOCK, None);
        let ignored = (1..=LAST_SIGNAL).filter(|&raw| raw != libc::SIGPIPE && ignores(raw));
        let ignored = ignored.fold(0, |bits, raw| bits | 1 << raw);
        // SAFETY: the set is initialised.
        let blocks = (1..=LAST_SIGNAL).any(|raw| unsafe { libc::sigismember(&blocked, raw) } == 1);
        (blocks || ignored != 0).then_some(Self { blocked, ignored })
    }

    /// Undoes them, and leaves alone any others that a hook of the caller's has set.
    pub(super) fn reset(&self) {
        for raw in (1..=LAST_SIGNAL).filter(|raw| self.ignored >> raw & 1 == 1) {
            swap_action(raw, Some(&default_action()));
        }
        change_mask(libc::SIG_UNBLOCK, Some(&self.blocked));
    }
}

/// Whether this process ignores a signal.
pub fn is_ignored(signal: Signal) -> bool {
    ignores(signal.as_raw())
}

/// Does what a signal does when nobody catches it. For one that stops this process, it returns once
/// the process is continued.
pub fn raise_uncaught(signal: Signal) {
    let caught = swap_action(signal.as_raw(), Some(&default_action()));
    // SAFETY: the call touches no memory.
    unsafe { libc::raise(signal.as_raw()) };
    swap_action(signal.as_raw(), Some(&caught));
}

/// Blocks all signals in this thread, and gives its earlier mask.
pub(crate) fn block_signals() -> sigset_t {
    let mut all = no_signals();
    // SAFETY: the pointer is to a live set.
    unsafe { libc::sigfillset(&mut all) };
    change_mask(libc::SIG_BLOCK, Some(&all))
}

pub(super) fn restore_mask(mask: &sigset_t) {
    change_mask(libc::SIG_SETMASK, Some(mask));
}

/// Gives each signal its default action, and then unblocks all. It is async-signal-safe.
#[cfg(target_os = "linux")]
pub(super) fn reset_all_signals() {
    for raw in 1..=LAST_SIGNAL {
        swap_action(raw, Some(&default_action()));
    }
    restore_mask(&no_signals());
}

fn ignores(raw: c_int) -> bool {
    swap_action(raw, None).sa_sigaction == libc::SIG_IGN
}

fn default_action() -> libc::sigaction {
    // SAFETY: all zeros is `SIG_DFL`, with no flags and an empty mask.
    unsafe { mem::zeroed() }
}

/// Sets a signal's action if one is given, and gives the earlier one.
fn swap_action(raw: c_int, new: Option<&libc::sigaction>) -> libc::sigaction {
    let mut old = default_action();
    // SAFETY: the pointers are live or null, and `new` is the default or came from this call.
    unsafe { libc::sigaction(raw, new.map_or(ptr::null(), ptr::from_ref), &mut old) };
    old
}

fn no_signals() -> sigset_t {
    // SAFETY: all zeros is the empty set.
    unsafe { mem::zeroed() }
}

/// Changes this thread's mask if a set is given, and gives the earlier one.
fn change_mask(how: c_int, set: Option<&sigset_t>) -> sigset_t {
    let mut old = no_signals();
    // SAFETY: the pointers are live or null.
    unsafe { libc::pthread_sigmask(how, set.map_or(ptr::null(), ptr::from_ref), &mut old) };
    old
}
