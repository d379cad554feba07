//! What a command's process does between `fork` and `exec`.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, setpgid, waitpid};

use super::calls::{checked, new_session, open_descriptors, session_of};
use super::limits::{SoftLimit, set_soft_limit};
use super::signals::InheritedSignals;

/// Makes `command` start as an orphan in a session of its own, holding only its three standard
/// streams. The child that `spawn` returns is a go-between that exits at once.
pub(crate) fn daemonize(command: &mut Command) {
    reset_signals(command);
    let high: Vec<_> = open_descriptors().into_iter().filter(|number| *number >= 1024).collect();
    let detach = move || {
        new_session()?;
        // An inherited pipe would keep its reader waiting for as long as the daemon lives.
        for fd in (3..1024).chain(high.iter().copied()) {
            // SAFETY: setting a flag touches no memory, and fails harmlessly on a closed number.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        // SAFETY: this process has one thread, and both sides go straight to exec or exit.
        match checked(unsafe { libc::fork() })? {
            0 => Ok(()),
            // SAFETY: `_exit` runs no destructors or handlers.
            _ => unsafe { libc::_exit(0) },
        }
    };
    // SAFETY: the hook makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(detach) };
}

/// Opens this process's controlling terminal, if it has one.
pub(crate) fn open_terminal() -> Result<std::os::fd::OwnedFd, Errno> {
    use rustix::fs::{Mode, OFlags, open};
    open(c"/dev/tty", OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
}

/// Makes `command` start as the leader of a process group, with no controlling terminal.
pub(crate) fn isolate(command: &mut Command) {
    let leave = || {
        // `setsid` fails only for the leader of a group, which the caller's own settings can make.
        if new_session().is_err()
            && session_of(getpid()) != Some(getpid())
            && let Ok(terminal) = open_terminal()
        {
            // SAFETY: this request takes no argument.
            unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY as _) };
        }
        Ok(())
    };
    // SAFETY: the hook makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(leave) };
}

/// Makes `command` start as the leader of a session, whose controlling terminal is its stdout.
pub(crate) fn take_terminal(command: &mut Command) {
    let take = || {
        // The leader of a group cannot make a session, and the caller's own settings can make one.
        if session_of(getpid()) != Some(getpid()) && new_session().is_err() {
            leave_own_group()?;
            new_session()?;
        }
        // SAFETY: this request takes an integer.
        checked(unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCSCTTY as _, 0) }).map(drop)
    };
    // SAFETY: the hook makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(take) };
}

/// Joins a group that a helper makes for the purpose. The host's own group would not always do: one
/// that was made outside our pid namespace has no number here. It is async-signal-safe.
fn leave_own_group() -> io::Result<()> {
    // SAFETY: this process has one thread, and the helper only waits to be killed.
    let Some(helper) = Pid::from_raw(checked(unsafe { libc::fork() })?) else {
        loop {
            // SAFETY: the call takes nothing.
            unsafe { libc::pause() };
        }
    };
    let joined = setpgid(Some(helper), Some(helper)).and_then(|()| setpgid(None, Some(helper)));
    kill_process(helper, Signal::KILL)?;
    // It fails only if SIGCHLD is ignored, and then the kernel has reaped the helper.
    let _ = retry_on_intr(|| waitpid(Some(helper), WaitOptions::empty()));
    Ok(joined?)
}

/// Makes `command` start with this limit, if it can be set.
pub(crate) fn set_limit_in_child(command: &mut Command, limit: SoftLimit) {
    let set = move || {
        // The caller's own hook may have put a hard limit in its way.
        let _ = set_soft_limit(None, limit);
        Ok(())
    };
    // SAFETY: the hook makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(set) };
}

/// Keeps `command` from inheriting the signals that this thread blocks or ignores. It costs a hook
/// only if there are any.
pub(crate) fn reset_signals(command: &mut Command) {
    if let Some(inherited) = InheritedSignals::of_this_thread() {
        let reset = move || {
            inherited.reset();
            Ok(())
        };
        // SAFETY: the hook makes only async-signal-safe calls, and does not allocate.
        unsafe { command.pre_exec(reset) };
    }
}
