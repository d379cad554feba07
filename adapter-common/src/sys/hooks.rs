//! What a command's process does between `fork` and `exec`.

use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::Errno;
use rustix::process::getpid;

use super::calls::{checked, session_of};
use super::signals::InheritedSignals;

/// Makes `command` start as an orphan in a session of its own, holding only its three standard
/// streams. The child that `spawn` returns is a go-between that exits at once.
pub(crate) fn daemonize(command: &mut Command) {
    reset_signals(command);
    let listed = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let listed = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let high = Vec::from_iter(listed.filter(|&fd: &libc::c_int| fd >= 1024));
    let detach = move || {
        rustix::process::setsid()?;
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
        if rustix::process::setsid().is_err()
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
    let our_group = super::calls::group_of(getpid());
    let take = move || {
        // The leader of a group cannot make a session, and the caller's own settings can make one.
        if session_of(getpid()) != Some(getpid()) {
            let _ = rustix::process::setpgid(None, our_group.or(rustix::process::getppid()));
            rustix::process::setsid()?;
        }
        // SAFETY: this request takes an integer.
        checked(unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCSCTTY as _, 0) }).map(drop)
    };
    // SAFETY: the hook makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(take) };
}

/// On Linux, has the process of `command` killed when the thread that starts it ends.
pub(crate) fn die_with_parent(command: &mut Command) {
    let parent = getpid();
    let arm = move || {
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        // It may have ended before that.
        if rustix::process::getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: the hook makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(arm) };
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

/// Puts a subreaper between us and the process of `command`, which leads a new session.
///
/// The child that `spawn` returns is the subreaper: a copy of this process that holds only `link`,
/// blocks all signals, and exits when `supervise` returns. That is given the program's pid, `link`,
/// and a descriptor that can be read after SIGCHLD. As it runs after a `fork`, it must not allocate
/// or take a lock.
#[cfg(target_os = "linux")]
pub(crate) fn under_subreaper(
    command: &mut Command,
    link: std::os::fd::OwnedFd,
    mut supervise: impl FnMut(rustix::process::Pid, [std::os::fd::BorrowedFd<'_>; 2])
    + Send
    + Sync
    + 'static,
) {
    use std::os::fd::AsFd;

    use rustix::process::{Pid, Resource, getrlimit, set_child_subreaper, setsid};

    use super::signals::{block_signals, restore_mask, watch_children};

    let host = getpid();
    let split = move || -> std::io::Result<()> {
        // In another pid namespace, the number that it tells would be a stranger's to the host.
        if rustix::process::getppid() != Some(host) {
            return Err(Errno::OPNOTSUPP.into());
        }
        set_child_subreaper(Some(getpid()))?;
        let mask = block_signals();
        let ended = watch_children()?;
        // SAFETY: this process has one thread, and neither side allocates or takes a lock.
        let Some(program) = Pid::from_raw(checked(unsafe { libc::fork() })?) else {
            restore_mask(&mask);
            setsid()?;
            return Ok(());
        };
        let mut kept = [link.as_raw_fd(), ended.as_raw_fd()].map(i32::unsigned_abs);
        kept.sort_unstable();
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20) as u32;
        for gap in [0..kept[0], kept[0] + 1..kept[1], kept[1] + 1..u32::MAX] {
            // SAFETY: the owners of these descriptors never run again, as this ends in `_exit`.
            unsafe {
                if !gap.is_empty()
                    && libc::syscall(libc::SYS_close_range, gap.start, gap.end - 1, 0) != 0
                {
                    // Before Linux 5.9.
                    (gap.start..gap.end.min(limit)).for_each(|fd| _ = libc::close(fd as i32));
                }
            }
        }
        supervise(program, [link.as_fd(), ended.as_fd()]);
        // SAFETY: `_exit` runs no destructors or handlers.
        unsafe { libc::_exit(0) }
    };
    // SAFETY: the hook and its one caller's `supervise` make only async-signal-safe calls.
    unsafe { command.pre_exec(split) };
}
