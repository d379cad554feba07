//! Unix socket calls that never block and never raise SIGPIPE.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::task::{Context, Poll};

use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketType};

use crate::runtime::{Interest, Io};

/// Connects, or fails with `WouldBlock` if the listener's queue is full.
pub(crate) fn connect(path: &Path) -> io::Result<OwnedFd> {
    #[cfg(not(target_vendor = "apple"))]
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
    #[cfg(target_vendor = "apple")]
    let socket = set_flags(net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?)?;
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket)
}

#[cfg(not(target_vendor = "apple"))]
const FLAGS: net::SocketFlags = net::SocketFlags::CLOEXEC.union(net::SocketFlags::NONBLOCK);

pub(crate) fn accept(listener: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    #[cfg(not(target_vendor = "apple"))]
    return Ok(net::accept_with(listener, FLAGS)?);
    #[cfg(target_vendor = "apple")]
    set_flags(net::accept(listener)?)
}

#[cfg(target_vendor = "apple")]
fn set_flags(socket: OwnedFd) -> io::Result<OwnedFd> {
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    Ok(socket)
}

/// Whether an attempt to connect has found a process that listens, even a frozen one.
pub(crate) fn shows_a_listener(attempt: io::Result<OwnedFd>) -> bool {
    attempt.err().is_none_or(|error| error.kind() == io::ErrorKind::WouldBlock)
}

pub(crate) fn send(socket: impl AsFd, bytes: &[u8]) -> io::Result<usize> {
    // macOS has this flag too. Its `SO_NOSIGPIPE` cannot be set once the peer has closed.
    let flags = SendFlags::from_bits_retain(libc::MSG_NOSIGNAL as _);
    Ok(rustix::io::retry_on_intr(|| net::send(&socket, bytes, flags))?)
}

/// Sends without asking the reactor first, since a socket nearly always has room.
pub(crate) fn poll_send(
    io: &impl Io,
    cx: &mut Context<'_>,
    bytes: &[u8],
) -> Poll<io::Result<usize>> {
    match send(io, bytes) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            io.poll_io(cx, Interest::Write, |fd| send(fd, bytes))
        }
        sent => Poll::Ready(sent),
    }
}

pub(crate) fn shut_write(socket: impl AsFd) {
    // It fails only when the peer has gone, which the next read reports.
    let _ = net::shutdown(socket, net::Shutdown::Write);
}
