//! Hooks for a `std::process::Command`, which run in the child between `fork` and `exec`.
//!
//! Each closure here, and all that it calls, must be async-signal-safe.
//!
//! A `Command` can come from the library's user, with settings and hooks of its own. Those take effect
//! before ours, so the child may already lead a process group or a Unix session when our hook runs.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, getpid, kill_process, setpgid};

use super::checked;
use super::limits::{SoftLimit, try_set_own_soft_limit};
use super::process::{
    FIRST_OTHER_DESCRIPTOR, USUAL_DESCRIPTOR_LIMIT, new_session, open_descriptors, session_of,
    wait_and_reap,
};
use super::signals::InheritedSignals;

/// Makes `command` start as a daemon: an orphan in a Unix session of its own, which holds only its
/// three standard streams. A client starts the broker in this way, for example.
///
/// The child that `spawn` returns is not the daemon, but its parent, which exits at once.
pub(crate) fn daemonize(command: &mut Command) {
    reset_signals(command);

    // The hook cannot allocate, so it cannot list descriptors. It tries all the low numbers, and those
    // high numbers that are open now. Only a high one that another thread opens meanwhile is missed.
    let mut high_descriptors = open_descriptors();
    high_descriptors.retain(|descriptor| *descriptor >= USUAL_DESCRIPTOR_LIMIT);

    let hook = move || {
        new_session()?;

        // An inherited pipe would keep its reader waiting for as long as the daemon lives.
        for descriptor in FIRST_OTHER_DESCRIPTOR..USUAL_DESCRIPTOR_LIMIT {
            close_on_exec(descriptor);
        }
        for &descriptor in &high_descriptors {
            close_on_exec(descriptor);
        }

        // SAFETY: this process has one thread, and both copies go straight on to `exec` or `_exit`.
        let is_parent = checked(unsafe { libc::fork() })? != 0;
        if is_parent {
            // SAFETY: `_exit` runs no destructors or exit handlers.
            unsafe { libc::_exit(0) }
        }
        Ok(())
    };
    // SAFETY: the hook is async-signal-safe.
    unsafe { command.pre_exec(hook) };
}

/// Makes `command` start as the leader of a process group, with no controlling terminal.
pub(crate) fn isolate(command: &mut Command) {
    let hook = || {
        // A new Unix session gives both. `setsid` fails only if the child already leads a group, so that
        // just the terminal is left to deal with. If the child leads a Unix session too, it has already
        // left the host's terminal. If not, it gives that terminal up.
        let has_new_session = new_session().is_ok();
        if !has_new_session && !leads_session() {
            give_up_terminal();
        }
        Ok(())
    };
    // SAFETY: the hook is async-signal-safe.
    unsafe { command.pre_exec(hook) };
}

/// Makes `command` start as the leader of a Unix session, with its stdout as the controlling terminal.
pub(crate) fn take_terminal(command: &mut Command) {
    let hook = || {
        if !leads_session() {
            let has_new_session = new_session().is_ok();
            if !has_new_session {
                // The child already leads a group, and such a process cannot found a Unix session.
                join_a_new_group()?;
                new_session()?;
            }
        }
        make_stdout_the_controlling_terminal()
    };
    // SAFETY: the hook is async-signal-safe.
    unsafe { command.pre_exec(hook) };
}

/// Makes `command` start with this limit, if it can be set.
pub(crate) fn set_limit_in_child(command: &mut Command, limit: SoftLimit) {
    let hook = move || {
        try_set_own_soft_limit(limit);
        Ok(())
    };
    // SAFETY: the hook is async-signal-safe.
    unsafe { command.pre_exec(hook) };
}

/// Makes `command` inherit a descriptor, which no other child of this process gets.
pub(crate) fn pass_on(command: &mut Command, descriptor: OwnedFd) {
    let hook = move || Ok(fcntl_setfd(&descriptor, FdFlags::empty())?);
    // SAFETY: the hook is async-signal-safe.
    unsafe { command.pre_exec(hook) };
}

/// Keeps `command` from inheriting the signals that this thread blocks or ignores.
///
/// It adds a hook only if there are such signals, since any hook forces std to use a slow `fork`.
pub(crate) fn reset_signals(command: &mut Command) {
    let Some(inherited) = InheritedSignals::of_this_thread() else { return };
    let hook = move || {
        inherited.reset();
        Ok(())
    };
    // SAFETY: the hook is async-signal-safe.
    unsafe { command.pre_exec(hook) };
}

/// Opens this process's controlling terminal, and fails if it has none. It is async-signal-safe.
pub(crate) fn open_terminal() -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(c"/dev/tty", flags, Mode::empty())
}

/// This process must lead a Unix session that has no terminal yet. It is async-signal-safe.
pub(super) fn make_stdout_the_controlling_terminal() -> io::Result<()> {
    // SAFETY: `TIOCSCTTY` takes an integer, and touches no memory.
    checked(unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCSCTTY as _, 0) })?;
    Ok(())
}

/// Detaches this process from its controlling terminal, if it has one.
///
/// A failure is ignored. The program can still run, and at worst is stopped if it reads the terminal.
fn give_up_terminal() {
    if let Ok(terminal) = open_terminal() {
        // SAFETY: `TIOCNOTTY` takes no argument, and touches no memory.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY as _) };
    }
}

fn leads_session() -> bool {
    let this_process = getpid();
    session_of(this_process) == Some(this_process)
}

/// Moves this process into a group that it does not lead, which a short-lived helper process founds.
///
/// Joining the host's group would not always work: a group that was founded outside our pid namespace
/// has no id here.
fn join_a_new_group() -> io::Result<()> {
    // SAFETY: this process has one thread, and the helper only waits to be killed.
    let forked = checked(unsafe { libc::fork() })?;
    let Some(helper) = Pid::from_raw(forked) else {
        // `fork` has returned 0, so this is the helper.
        loop {
            // SAFETY: `pause` takes no argument, and touches no memory.
            unsafe { libc::pause() };
        }
    };

    // The helper must be killed even if this fails.
    let joined = join_group_of(helper);
    kill_process(helper, Signal::KILL)?;
    wait_and_reap(helper);
    joined
}

/// Makes a child the leader of a new group, and moves this process into that group.
fn join_group_of(child: Pid) -> io::Result<()> {
    setpgid(Some(child), Some(child))?;
    setpgid(None, Some(child))?;
    Ok(())
}

fn close_on_exec(descriptor: RawFd) {
    // SAFETY: setting a flag touches no memory, and fails harmlessly if the descriptor is not open.
    unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
}
