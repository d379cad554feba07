//! `FolderLock`: it admits one broker to a folder, and the system releases it however that ends.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::error::BindError;
use super::store;
use crate::place::{PlaceError, private_file};
use crate::runtime::Runtime;
use crate::{clock, socket};

#[derive(Debug)]
pub(super) struct FolderLock {
    lock: File,
    socket: Option<OwnFile>,
    pid_file: Option<OwnFile>,
}

impl FolderLock {
    pub(super) async fn acquire<R: Runtime>(
        folder: &Path,
        socket: &Path,
    ) -> Result<(Self, UnixListener), BindError> {
        let taken = || BindError::AlreadyRunning { folder: folder.into() };
        let path = folder.join("broker.lock");
        let lock = private_file().open(&path).map_err(PlaceError::at(&path))?;
        // A holder that does not listen is starting or stopping, so give it a moment to do either.
        let mut patience = 0..300;
        while let Err(error) = flock(&lock, FlockOperation::NonBlockingLockExclusive) {
            if error != Errno::WOULDBLOCK {
                return Err(PlaceError::at(&path)(error.into()).into());
            }
            if socket::is_live(socket) || patience.next().is_none() {
                return Err(taken());
            }
            clock::sleep::<R>(Duration::from_millis(10)).await;
        }
        let mut held = Self { lock, socket: None, pid_file: None };
        // pi-intercom's broker takes no lock.
        if socket::is_live(socket) {
            return Err(taken());
        }
        // First, so that whoever can connect can read it. It only informs, so a full disk may pass.
        let path = folder.join("broker.pid");
        match store::replace(&path, &std::process::id().to_string(), false) {
            Ok(()) => held.pid_file = OwnFile::at(&path).ok(),
            Err(error) => tracing::warn!("cannot write {}: {error}", path.display()),
        }
        let listener = held.listen(socket).map_err(PlaceError::at(socket))?;
        Ok((held, listener))
    }

    fn listen(&mut self, socket: &Path) -> io::Result<UnixListener> {
        store::remove(socket)?;
        let listener = UnixListener::bind(socket)?;
        self.socket = Some(OwnFile::at(socket)?);
        fs::set_permissions(socket, Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    }

    pub(super) fn turn_clients_away(&mut self) {
        self.socket = None;
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        (self.socket, self.pid_file) = (None, None);
        // Closing is not enough while a child, between fork and exec, has a copy of the descriptor.
        let _ = flock(&self.lock, FlockOperation::Unlock);
    }
}

/// A file that is removed on drop, unless someone has put another in its place.
#[derive(Debug)]
struct OwnFile {
    path: PathBuf,
    inode: u64,
}

impl OwnFile {
    fn at(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), inode: fs::symlink_metadata(path)?.ino() })
    }
}

impl Drop for OwnFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|meta| meta.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
