//! One end of a connection between a client and a broker.
//!
//! It starts as a [`Stream`], which needs no runtime, and becomes a [`Connection`] once a runtime's
//! reactor watches it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::task::{Context, Poll};

use rustix::io::Errno;
use rustix::net::{self, Shutdown};
use rustix::process::{Resource, geteuid, getrlimit};

use super::socket;
use crate::os::sys;
use crate::runtime::{Interest, Io, Runtime, recv};

/// The longest path that fits in a socket's address and leaves room for the closing NUL. The
/// address has 108 bytes for it on Linux, and 104 on macOS and the BSDs.
pub(crate) const MAX_SOCKET_PATH_BYTES: usize = if cfg!(target_os = "linux") { 107 } else { 103 };

/// A connection that no reactor watches.
#[derive(Debug)]
pub(crate) struct Stream(pub(super) OwnedFd);

/// The process at the other end of a [`Stream`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct PeerProcess {
    /// Its user, if that is not this process's.
    pub(crate) other_user: Option<u32>,
    /// `None` if the system does not tell, and 0 for a process outside our pid namespace.
    pub(crate) pid: Option<u32>,
}

impl Stream {
    /// Connects without blocking. It fails with `WouldBlock` if the listener's queue is full,
    /// except on macOS: see [`socket::connect`].
    pub(crate) fn connect(path: &Path) -> io::Result<Self> {
        socket::connect(path).map(Self)
    }

    /// Asks the system who is at the other end.
    pub(crate) fn peer(&self) -> io::Result<PeerProcess> {
        let peer = sys::peer(self.0.as_fd())?;
        let other_user = if peer.uid == geteuid().as_raw() { None } else { Some(peer.uid) };
        Ok(PeerProcess { other_user, pid: peer.pid })
    }

    /// Whether the limit on open files leaves `count` descriptor numbers above this new stream's.
    pub(crate) fn leaves_descriptors(&self, count: u64) -> bool {
        // `None` is no limit.
        let Some(limit) = getrlimit(Resource::Nofile).current else { return true };
        // The system gives out the lowest number that is free, so all below this stream's are in
        // use. Some higher numbers may be in use too, which this does not see.
        let in_use = self.0.as_raw_fd() as u64 + 1;
        in_use + count <= limit
    }

    /// Writes as much as the socket takes now.
    pub(crate) fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        socket::send(&self.0, bytes)
    }
}

/// Whether a failure to connect is a sandbox's doing. A file's permissions give EACCES, so on a
/// socket, EPERM comes from a filter on system calls.
pub(crate) fn is_denied_by_sandbox(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::PERM)
}

/// A connection that the reactor of the runtime `R` watches.
///
/// The `poll_` methods arrange a wake-up when they cannot go on. The `try_` methods do not involve
/// the reactor, and fail with `WouldBlock`.
#[derive(Debug)]
pub(crate) struct Connection<R: Runtime>(R::Io);

impl<R: Runtime> Connection<R> {
    /// Has the reactor watch `stream` for input, and for room to write.
    pub(crate) fn new(stream: Stream) -> io::Result<Self> {
        R::Io::new(stream.0).map(Self)
    }

    /// Has the reactor watch `stream` for input only, which saves a wake-up each time that the peer
    /// reads. [`Self::poll_write`] must not be called before [`Self::enable_writing`].
    pub(crate) fn for_reading(stream: Stream) -> io::Result<Self> {
        R::Io::for_reading(stream.0).map(Self)
    }

    /// Has the reactor watch for room to write too. It may forget a wake-up that
    /// [`Self::poll_read`] has arranged. After an error, the connection is closed.
    pub(crate) fn enable_writing(self) -> io::Result<Self> {
        self.0.enable_writing().map(Self)
    }

    pub(crate) fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.0.poll_read(cx, buffer)
    }

    /// Reads what has arrived, even if the reactor has not yet noticed it.
    pub(crate) fn try_read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        recv(self.0.as_fd(), buffer)
    }

    pub(crate) fn poll_write(&self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        // A socket nearly always has room, so the reactor is asked only after a first try.
        match self.try_write(bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.0.poll_io(cx, Interest::Write, |fd| socket::send(fd, bytes))
            }
            written => Poll::Ready(written),
        }
    }

    pub(crate) fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        socket::send(&self.0, bytes)
    }

    /// Lets the peer read to the end of what has been written. Reading here goes on.
    pub(crate) fn shut_down_writing(&self) {
        match net::shutdown(&self.0, Shutdown::Write) {
            // If the peer has already gone, the next read reports that.
            Ok(()) | Err(Errno::NOTCONN) => {}
            Err(error) => tracing::debug!("cannot shut down a connection: {error}"),
        }
    }
}
