//! Locks on files and folders, which the system lets go of however their holder ends.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FlockOperation, flock};
use rustix::io::{Errno, FdFlags, fcntl_setfd};

use super::files::{FileId, open_without_waiting, private_file};

/// Internal: an exclusive lock on a file or a folder. It is held until this is dropped.
#[derive(Debug)]
pub struct FileLock(File);

impl FileLock {
    /// Locks a file, which is created if it is missing. Returns `None` if it is already locked.
    pub(crate) fn try_file(path: &Path) -> io::Result<Option<Self>> {
        let file = private_file().open(path)?;
        match flock(&file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(Some(Self(file))),
            Err(Errno::WOULDBLOCK) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Locks a folder. Returns `None` if it is already locked.
    ///
    /// Where folders cannot be locked, this succeeds and keeps nobody out. NFS is such a case: it
    /// locks only what is open for writing, which a folder never is.
    pub fn try_folder(path: &Path) -> io::Result<Option<Self>> {
        let folder = File::open(path)?;
        match flock(&folder, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => Ok(None),
            // `path` has been deleted, or replaced by a file, so this is a real failure.
            Err(error) if !path.is_dir() => Err(error.into()),
            // Any other error is taken to mean that this file system cannot lock folders. The
            // broker then relies on its lock file, from `try_file`.
            Ok(()) | Err(_) => Ok(Some(Self(folder))),
        }
    }

    /// Whether `path` still leads to what is locked. If that has been deleted or replaced, another
    /// process can lock the same path. If either cannot be looked at, the answer is no.
    pub(crate) fn is_on(&self, path: &Path) -> bool {
        FileId::at(path).is_some_and(|id| FileId::of(&self.0) == Some(id))
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        unlock(&self.0);
    }
}

/// Whether someone holds a [`FileLock`] on this file. If the file cannot be opened or tested, the
/// answer is no.
pub(crate) fn is_locked(path: &Path) -> bool {
    is_held(path).unwrap_or(false)
}

/// Whether someone has locked this file.
pub(crate) fn is_held(path: &Path) -> io::Result<bool> {
    let file = open_without_waiting(path)?;
    match flock(&file, FlockOperation::NonBlockingLockShared) {
        Ok(()) => {
            unlock(&file);
            Ok(false)
        }
        Err(Errno::WOULDBLOCK) => Ok(true),
        Err(error) => Err(error.into()),
    }
}

/// Creates a new file, which is locked for as long as any process has it open.
pub(crate) fn create_locked(path: &Path) -> io::Result<File> {
    let file = private_file().create_new(true).open(path)?;
    if let Err(error) = flock(&file, FlockOperation::NonBlockingLockExclusive) {
        fs::remove_file(path)?;
        return Err(error.into());
    }
    Ok(file)
}

/// Internal: has the children that this process starts from now on inherit a lease.
pub fn make_inheritable(lease: &OwnedFd) -> io::Result<()> {
    Ok(fcntl_setfd(lease, FdFlags::empty())?)
}

/// Closing a file unlocks it only if no copy of the descriptor is left. A child process that
/// another thread is starting has such a copy between its `fork` and its `exec`, so a lock is
/// undone explicitly.
fn unlock(file: impl AsFd) {
    if let Err(error) = flock(file, FlockOperation::Unlock) {
        tracing::debug!("cannot unlock a file: {error}");
    }
}
