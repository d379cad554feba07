//! The system calls on Unix sockets. The sockets that are made here do not block, and are closed on
//! `exec`, so that the programs that this process starts do not inherit them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketAddrUnix, SocketType,
};
use rustix::process::{Resource, geteuid, getrlimit};

use crate::os::ipc::PeerProcess;
use crate::os::sys;

/// The longest path that fits in a socket's address and leaves room for the closing NUL. The
/// address has 108 bytes for it on Linux, and 104 on macOS and the BSDs.
pub(crate) const MAX_SOCKET_PATH_BYTES: usize = if cfg!(target_os = "linux") { 107 } else { 103 };

/// Where the broker of a folder listens.
pub(crate) fn socket_of(folder: &Path) -> PathBuf {
    folder.join("broker.sock")
}

/// Connects, or fails with `WouldBlock` if the listener's queue is full. macOS gives
/// `ConnectionRefused` for that instead, which `Place::connect` makes up for.
pub(crate) fn connect(path: &Path) -> io::Result<OwnedFd> {
    let socket = new_socket()?;
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket)
}

/// Writes as much as the socket takes now. If the peer has gone, that is an error and no SIGPIPE.
pub(crate) fn send(socket: impl AsFd, bytes: &[u8]) -> io::Result<usize> {
    // macOS has this flag too, though rustix does not offer it there. The usual way on macOS,
    // `SO_NOSIGPIPE`, cannot be set once the peer has closed.
    let flags = SendFlags::from_bits_retain(libc::MSG_NOSIGNAL as _);
    Ok(retry_on_intr(|| net::send(&socket, bytes, flags))?)
}

/// Reads once from a socket. `recv` takes a shorter path through the kernel than `read` does.
pub fn recv(socket: BorrowedFd<'_>, buf: &mut [u8]) -> io::Result<usize> {
    let (count, _untruncated_len) =
        retry_on_intr(|| net::recv(socket, &mut *buf, RecvFlags::empty()))?;
    Ok(count)
}

pub(crate) fn shut_down_writing(socket: BorrowedFd<'_>) {
    match net::shutdown(socket, Shutdown::Write) {
        // If the peer has already gone, the next read reports that.
        Ok(()) | Err(Errno::NOTCONN) => {}
        Err(error) => tracing::debug!("cannot shut down a connection: {error}"),
    }
}

pub(crate) fn peer(socket: BorrowedFd<'_>) -> io::Result<PeerProcess> {
    let peer = sys::peer(socket)?;
    let other_user = if peer.uid == geteuid().as_raw() { None } else { Some(peer.uid) };
    Ok(PeerProcess { other_user, pid: peer.pid })
}

pub(crate) fn leaves_descriptors(socket: BorrowedFd<'_>, count: u64) -> bool {
    // `None` is no limit.
    let Some(limit) = getrlimit(Resource::Nofile).current else { return true };
    // The system gives out the lowest number that is free, so all below this stream's are in
    // use. Some higher numbers may be in use too, which this does not see.
    let in_use = socket.as_raw_fd() as u64 + 1;
    in_use + count <= limit
}

/// Whether a failure to connect is a sandbox's doing. A file's permissions give EACCES, so on a
/// socket, EPERM comes from a filter on system calls.
pub(crate) fn is_denied_by_sandbox(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::PERM)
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
    sys::between_spawns(|| set_flags(net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?))
}

/// Takes a waiting client, or fails with `WouldBlock`.
#[cfg(target_vendor = "apple")]
pub(super) fn accept(listener: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    sys::between_spawns(|| set_flags(net::accept(listener)?))
}

/// macOS cannot set these flags in the system call that makes the socket.
#[cfg(target_vendor = "apple")]
fn set_flags(socket: OwnedFd) -> io::Result<OwnedFd> {
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    Ok(socket)
}
