//! The system calls that have no safe wrapper. No other module has `unsafe`.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::Errno;
use rustix::process::Pid;

/// The result of a call that fails with -1.
fn checked<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The other end of a Unix socket.
pub(crate) struct Peer {
    pub(crate) uid: u32,
    /// `None` if the system does not tell, and 0 for one outside our pid namespace.
    pub(crate) pid: Option<u32>,
}

#[cfg(any(target_os = "linux", target_os = "android"))]
pub(crate) fn peer(socket: BorrowedFd<'_>) -> io::Result<Peer> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut size = size_of::<libc::ucred>() as libc::socklen_t;
    let (fd, out) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `out` points to `size` writable bytes. rustix's wrapper will not do: it cannot hold
    // the pid 0 that the kernel reports for a peer outside our pid namespace.
    checked(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut size) })?;
    Ok(Peer { uid: peer.uid, pid: peer.pid.try_into().ok() })
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub(crate) fn peer(socket: BorrowedFd<'_>) -> io::Result<Peer> {
    let (mut uid, mut gid) = (0, 0);
    // SAFETY: both pointers are to live integers.
    checked(unsafe { libc::getpeereid(socket.as_raw_fd(), &mut uid, &mut gid) })?;
    Ok(Peer { uid, pid: None })
}

/// Makes `command` start as an orphan in a session of its own, holding only its three standard
/// streams. The child that `spawn` returns is a go-between that exits at once.
pub(crate) fn daemonize(command: &mut Command) {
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
            && !leads_its_session()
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

/// On Linux, has the process of `command` killed when the thread that starts it ends.
pub(crate) fn die_with_parent(command: &mut Command) {
    let parent = rustix::process::getpid();
    let arm = move || {
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        // It may have ended before that.
        if rustix::process::getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: the hook makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(arm) };
}

/// Ends this process as a signal does that nobody catches.
pub fn die_of(signal: rustix::process::Signal) {
    // SAFETY: neither call touches memory, and no handler is installed. rustix wraps neither.
    unsafe {
        libc::signal(signal.as_raw(), libc::SIG_DFL);
        libc::raise(signal.as_raw());
    }
}

fn leads_its_session() -> bool {
    // SAFETY: the call touches no memory. rustix's wrapper cannot hold the 0 of a session that
    // began outside our pid namespace.
    unsafe { libc::getsid(0) == libc::getpid() }
}

/// The group of a process, if it exists and has one in our pid namespace.
pub fn group_of(pid: Pid) -> Option<Pid> {
    // SAFETY: the call touches no memory. rustix's wrappers cannot hold the group 0.
    Pid::from_raw(unsafe { libc::getpgid(pid.as_raw_pid()) }.max(0))
}

/// Signals the group that the pidfd's process founded, even after that process was reaped, and
/// never a later group of the same number. With `None`, only checks that it has members.
#[cfg(target_os = "linux")]
pub(crate) fn pidfd_signal_group(
    pidfd: BorrowedFd<'_>,
    signal: Option<rustix::process::Signal>,
) -> rustix::io::Result<()> {
    const PIDFD_SIGNAL_PROCESS_GROUP: libc::c_uint = 1 << 2;
    let (fd, signal) = (pidfd.as_raw_fd(), signal.map_or(0, |signal| signal.as_raw()));
    let (call, info) = (libc::SYS_pidfd_send_signal, std::ptr::null::<libc::siginfo_t>());
    // SAFETY: the one pointer may be null. rustix's wrapper takes no flags.
    let sent =
        checked(unsafe { libc::syscall(call, fd, signal, info, PIDFD_SIGNAL_PROCESS_GROUP) });
    sent.map(drop).map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::NOSYS))
}

/// Makes SIGKILL to `group` the signal that `fd` sends while it is in `O_ASYNC` mode.
#[cfg(target_os = "linux")]
pub(crate) fn kill_group_on_io(fd: BorrowedFd<'_>, group: Pid) -> io::Result<()> {
    const F_SETSIG: libc::c_int = 10;
    for (request, value) in [(libc::F_SETOWN, -group.as_raw_pid()), (F_SETSIG, libc::SIGKILL)] {
        // SAFETY: both requests take an integer, and touch no memory.
        checked(unsafe { libc::fcntl(fd.as_raw_fd(), request, value) })?;
    }
    Ok(())
}
