//! Unix socket calls that never block and never raise SIGPIPE.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::task::{Context, Poll};

use rustix::io::Errno;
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
