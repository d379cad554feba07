//! The socket at which a broker accepts its clients.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::task::{Context, Poll};

use rustix::io::Errno;

use super::files::PRIVATE_FILE_MODE;
use super::socket;
use crate::os::ipc::{OwnedFile, Stream};
use crate::os::{AsEnd, sys};
use crate::runtime::{Interest, Io, Runtime};

/// What lets clients find a listener.
pub(crate) type SocketFile = OwnedFile;

/// A listening socket that the reactor of the runtime `R` watches.
#[derive(Debug)]
pub(crate) struct Listener<R: Runtime> {
    io: R::Io,
    /// A descriptor that is held only so that [`Self::reject_with_spare`] can close it to make
    /// room.
    spare: Option<File>,
}

impl<R: Runtime> Listener<R> {
    /// Listens at `path`, for this user alone. Nobody else may be listening there.
    ///
    /// Clients can connect until the returned file is dropped.
    pub(crate) fn bind(path: &Path) -> io::Result<(Self, SocketFile)> {
        // A broker that was killed may have left its socket's file behind.
        if let Err(error) = fs::remove_file(path)
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(error);
        }
        let listener = sys::between_spawns(|| UnixListener::bind(path))?;
        let socket_file = OwnedFile::at(path);
        fs::set_permissions(path, Permissions::from_mode(PRIVATE_FILE_MODE))?;
        listener.set_nonblocking(true)?;

        let io = R::Io::new(listener.into())?;
        Ok((Self { io, spare: open_spare() }, socket_file))
    }

    pub(crate) fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Stream>> {
        self.io.poll_io(cx, Interest::Read, socket::accept).map_ok(Stream)
    }

    /// Accepts one client although this process is out of descriptors, lets `explain` write to it,
    /// and closes it. Otherwise that client would wait in the queue and never learn why.
    pub(crate) fn reject_with_spare(&mut self, explain: impl FnOnce(&Stream)) -> io::Result<()> {
        self.spare = None;
        let result = match socket::accept(self.io.as_end()) {
            Ok(client) => {
                explain(&Stream(client));
                Ok(())
            }
            Err(error) => Err(error),
        };
        self.spare = open_spare();
        result
    }
}

/// Whether an error says that this process, or the whole system, can open no more files.
pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// `None` if no descriptor is free. A client that cannot be accepted then stays in the queue, and
/// [`Listener::reject_with_spare`] tries again to get a spare.
fn open_spare() -> Option<File> {
    File::open("/dev/null").ok()
}
