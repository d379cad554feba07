//! One end of a connection between a client and a broker.
//!
//! It starts as a [`Stream`], which needs no runtime, and becomes a [`Connection`] once a runtime's
//! reactor watches it.

use std::io;
use std::path::Path;
use std::task::{Context, Poll};

use super::native::socket;
use crate::os::{AsEnd, OwnedEnd};
use crate::runtime::{Interest, Io, Runtime};

/// A connection that no reactor watches.
#[derive(Debug)]
pub(crate) struct Stream(pub(in crate::os) OwnedEnd);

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
    /// except on macOS, which gives `ConnectionRefused`.
    pub(crate) fn connect(path: &Path) -> io::Result<Self> {
        socket::connect(path).map(Self)
    }

    /// Asks the system who is at the other end.
    pub(crate) fn peer(&self) -> io::Result<PeerProcess> {
        socket::peer(self.0.as_end())
    }

    /// Whether the limit on open files leaves `count` descriptor numbers above this new stream's.
    pub(crate) fn leaves_descriptors(&self, count: u64) -> bool {
        socket::leaves_descriptors(self.0.as_end(), count)
    }

    /// Writes as much as the socket takes now.
    pub(crate) fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        socket::send(self.0.as_end(), bytes)
    }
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
        socket::recv(self.0.as_end(), buffer)
    }

    pub(crate) fn poll_write(&self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        // A socket nearly always has room, so the reactor is asked only after a first try.
        match self.try_write(bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.0.poll_io(cx, Interest::Write, |end| socket::send(end, bytes))
            }
            written => Poll::Ready(written),
        }
    }

    pub(crate) fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        socket::send(self.0.as_end(), bytes)
    }

    /// Lets the peer read to the end of what has been written. Reading here goes on, until the peer
    /// has closed its end. On Windows, it ends once the peer has read all.
    pub(crate) fn shut_down_writing(&self) {
        socket::shut_down_writing(self.0.as_end());
    }
}
