//! The system calls on Unix sockets. The sockets that are made here do not block, and are closed on
//! `exec`, so that the programs that this process starts do not inherit them.
//!
//! On macOS there is a gap: the close-on-exec flag takes a second system call, and a program that
//! another thread starts between the two does inherit the socket. The other end then sees the
//! connection close only once that program has exited too.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketType};

/// Connects, or fails with `WouldBlock` if the listener's queue is full. macOS gives
/// `ConnectionRefused` for that instead, which `Place::connect` makes up for.
pub(super) fn connect(path: &Path) -> io::Result<OwnedFd> {
    let socket = new_socket()?;
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket)
}

/// Writes as much as the socket takes now. If the peer has gone, that is an error and no SIGPIPE.
pub(crate) fn send(socket: impl AsFd, bytes: &[u8]) -> io::Result<usize> {
    // macOS has this flag too, though rustix does not offer it there. The usual way on macOS,
    // `SO_NOSIGPIPE`, cannot be set once the peer has closed.
    let flags = SendFlags::from_bits_retain(libc::MSG_NOSIGNAL as _);
    Ok(rustix::io::retry_on_intr(|| net::send(&socket, bytes, flags))?)
}

#[cfg(not(target_vendor = "apple"))]
const FLAGS: net::SocketFlags = net::SocketFlags::CLOEXEC.union(net::SocketFlags::NONBLOCK);

#[cfg(not(target_vendor = "apple"))]
fn new_socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?)
}

/// Takes a waiting client, or fails with `WouldBlock`.
#[cfg(not(target_vendor = "apple"))]
pub(super) fn accept(listener: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    Ok(net::accept_with(listener, FLAGS)?)
}

#[cfg(target_vendor = "apple")]
fn new_socket() -> io::Result<OwnedFd> {
    set_flags(net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?)
}

/// Takes a waiting client, or fails with `WouldBlock`.
#[cfg(target_vendor = "apple")]
pub(super) fn accept(listener: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    set_flags(net::accept(listener)?)
}

/// macOS cannot set these flags in the system call that makes the socket.
#[cfg(target_vendor = "apple")]
fn set_flags(socket: OwnedFd) -> io::Result<OwnedFd> {
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    Ok(socket)
}
