//! Unix socket calls that never block and never raise SIGPIPE.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketType};

/// Connects, or fails with `WouldBlock` if the listener's queue is full.
pub(crate) fn connect(path: &Path) -> io::Result<OwnedFd> {
    let socket = open()?;
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket)
}

#[cfg(not(target_vendor = "apple"))]
fn open() -> io::Result<OwnedFd> {
    let flags = net::SocketFlags::CLOEXEC | net::SocketFlags::NONBLOCK;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?)
}

#[cfg(target_vendor = "apple")]
fn open() -> io::Result<OwnedFd> {
    let socket = net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    net::sockopt::set_socket_nosigpipe(&socket, true)?;
    Ok(socket)
}

/// Whether some process listens at `path`, even a frozen one.
pub(crate) fn is_live(path: &Path) -> bool {
    connect(path).map_or_else(|error| Errno::from_io_error(&error) == Some(Errno::AGAIN), |_| true)
}

pub(crate) fn send(socket: impl AsFd, bytes: &[u8]) -> io::Result<usize> {
    #[cfg(not(target_vendor = "apple"))]
    let flags = SendFlags::NOSIGNAL;
    #[cfg(target_vendor = "apple")]
    let flags = SendFlags::empty();
    Ok(rustix::io::retry_on_intr(|| net::send(&socket, bytes, flags))?)
}

pub(crate) fn shut_write(socket: impl AsFd) {
    // It fails only when the peer has gone, which the next read reports.
    let _ = net::shutdown(socket, net::Shutdown::Write);
}
