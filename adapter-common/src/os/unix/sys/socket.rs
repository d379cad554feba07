//! Asking who is at the other end of a Unix socket.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::checked;

/// The process at the other end of a Unix socket.
pub(crate) struct Credentials {
    pub(crate) uid: u32,
    /// This is `None` if the system does not tell, and 0 for a process outside our pid namespace.
    pub(crate) pid: Option<u32>,
}

/// The credentials of a connected socket's peer.
///
/// rustix has a wrapper, but its pid cannot hold the 0 of a peer outside our pid namespace.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(crate) fn peer(socket: BorrowedFd<'_>) -> io::Result<Credentials> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut size = size_of::<libc::ucred>() as libc::socklen_t;
    let buffer = (&raw mut peer).cast();
    // SAFETY: `buffer` points to `size` writable bytes.
    checked(unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, buffer, &mut size)
    })?;
    Ok(Credentials { uid: peer.uid, pid: peer.pid.try_into().ok() })
}

/// The credentials of a connected socket's peer.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub(crate) fn peer(socket: BorrowedFd<'_>) -> io::Result<Credentials> {
    let mut uid = 0;
    let mut gid = 0;
    // SAFETY: both pointers are to live integers.
    checked(unsafe { libc::getpeereid(socket.as_raw_fd(), &mut uid, &mut gid) })?;
    Ok(Credentials { uid, pid: peer_pid(socket) })
}

/// The process that has last used the peer's end. It is unknown once the peer has closed that.
#[cfg(target_os = "macos")]
fn peer_pid(socket: BorrowedFd<'_>) -> Option<u32> {
    let mut pid: libc::pid_t = 0;
    let mut size = size_of_val(&pid) as libc::socklen_t;
    let buffer = (&raw mut pid).cast();
    // SAFETY: `buffer` points to `size` writable bytes.
    let result = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_LOCAL,
            libc::LOCAL_PEERPID,
            buffer,
            &mut size,
        )
    };
    if result == 0 { pid.try_into().ok() } else { None }
}

#[cfg(not(any(target_os = "linux", target_os = "android", target_os = "macos")))]
fn peer_pid(_socket: BorrowedFd<'_>) -> Option<u32> {
    None
}
