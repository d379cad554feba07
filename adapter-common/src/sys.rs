//! The system calls that have no safe wrapper. No other module has `unsafe`.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// The user at the other end of a Unix socket.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(crate) fn peer_uid(socket: BorrowedFd<'_>) -> io::Result<u32> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut size = size_of::<libc::ucred>() as libc::socklen_t;
    let (fd, out) = (std::os::fd::AsRawFd::as_raw_fd(&socket), (&raw mut peer).cast());
    // SAFETY: `out` points to `size` writable bytes. rustix's wrapper will not do: it cannot hold
    // the pid 0 that the kernel reports for a peer outside our pid namespace.
    match unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut size) } {
        0 => Ok(peer.uid),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The user at the other end of a Unix socket.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub(crate) fn peer_uid(socket: BorrowedFd<'_>) -> io::Result<u32> {
    let (mut uid, mut gid) = (0, 0);
    // SAFETY: both pointers are to live integers.
    match unsafe { libc::getpeereid(std::os::fd::AsRawFd::as_raw_fd(&socket), &mut uid, &mut gid) }
    {
        0 => Ok(uid),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Makes `command` start as an orphan in a session of its own, holding only its three standard
/// streams. The child that `spawn` returns is a go-between that exits at once.
pub(crate) fn daemonize(command: &mut Command) {
    let detach = || {
        rustix::process::setsid()?;
        // An inherited pipe would keep its reader waiting for as long as the daemon lives.
        for fd in 3..1024 {
            // SAFETY: setting a flag touches no memory, and fails harmlessly on a closed number.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        // SAFETY: this process has one thread, and both sides go straight to exec or exit.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => Ok(()),
            // SAFETY: `_exit` runs no destructors or handlers.
            _ => unsafe { libc::_exit(0) },
        }
    };
    // SAFETY: the hook makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(detach) };
}
