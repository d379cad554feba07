//! A lease: a locked file, by which a broker sees that the holder of a slot still lives.
//!
//! Nothing else tells that reliably. A connection can end while its holder works on, a pid means
//! nothing across namespaces or after reuse, and a stopped process answers no ping. The system's
//! lock is right in all three cases, since it lasts for as long as any process has the file open.
//! It also outlasts the broker, and can be handed to a child process.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::native::lock::{create_locked, is_held};
use crate::os::Handle;

/// The holder's side of a lease.
///
/// Dropping it deletes the file, which ends the lease even if a child process still has it open.
#[derive(Debug)]
pub(crate) struct LeaseFile {
    path: PathBuf,
    file: File,
    /// The process that created the file.
    owner_pid: u32,
}

/// A second handle on a [`LeaseFile`], which keeps it locked for a child process that inherits it.
pub(crate) type SharedLease = Handle;

impl LeaseFile {
    /// Creates a new file in an existing folder, and locks it.
    pub(crate) fn create(path: PathBuf) -> io::Result<Self> {
        Ok(Self { file: create_locked(&path)?, path, owner_pid: std::process::id() })
    }

    pub(crate) fn share(&self) -> io::Result<SharedLease> {
        self.file.try_clone().map(Handle::from)
    }
}

impl Drop for LeaseFile {
    fn drop(&mut self) {
        // A `fork` of the holder has a copy of this value, and must not end its parent's lease.
        if self.owner_pid != std::process::id() {
            return;
        }
        if let Err(error) = fs::remove_file(&self.path) {
            tracing::debug!("cannot remove {}: {error}", self.path.display());
        }
    }
}

/// What a broker sees of a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LeaseState {
    /// Its holder lives.
    Locked,
    /// Its holder has died, and has left the file behind.
    Unlocked,
    /// Its holder has ended it, or is on another machine.
    Missing,
}

/// Looks at the lease whose file is at `path`.
pub(crate) fn lease_state(path: &Path) -> io::Result<LeaseState> {
    match is_held(path) {
        Ok(true) => Ok(LeaseState::Locked),
        Ok(false) => Ok(LeaseState::Unlocked),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(LeaseState::Missing),
        Err(error) => Err(error),
    }
}
