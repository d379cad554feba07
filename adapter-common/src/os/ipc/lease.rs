//! A lease: a locked file, by which a broker sees that a holder on its own machine still lives.
//!
//! The system keeps the lock for as long as any process has the file open, also a stopped one, and
//! whatever becomes of a connection or of the broker.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use unwedge_protocol::frame::Lease;
use unwedge_protocol::store::{Done, SLOTS_FOLDER};
use uuid::Uuid;

use crate::place::private_file;

/// The holder's side. Dropping it deletes the file, so that a copy in a child holds nothing.
#[derive(Debug)]
pub(crate) struct HeldLease {
    name: Lease,
    path: PathBuf,
    file: File,
    owner: u32,
}

impl HeldLease {
    /// It fails unless a broker has prepared this `folder`.
    pub(crate) fn take(folder: &Path) -> io::Result<Self> {
        let name = Lease(Uuid::new_v4());
        let path = path(folder, name);
        let file = private_file().create_new(true).open(&path)?;
        let lease = Self { name, path, file, owner: std::process::id() };
        flock(&lease.file, FlockOperation::NonBlockingLockExclusive)?;
        Ok(lease)
    }

    pub(crate) fn name(&self) -> Lease {
        self.name
    }

    pub(crate) fn share(&self) -> Option<OwnedFd> {
        self.file.try_clone().ok().map(OwnedFd::from)
    }
}

impl Drop for HeldLease {
    fn drop(&mut self) {
        // A `fork` of the holder has a copy of this, and no say in it.
        if self.owner == std::process::id() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// The broker's side: [`Done::Alive`], [`Done::Unlocked`], or [`Done::Nothing`] if there is no file.
pub(crate) fn look(folder: &Path, lease: Lease) -> io::Result<Done> {
    let file = match File::open(path(folder, lease)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Done::Nothing),
        file => file?,
    };
    match flock(&file, FlockOperation::NonBlockingLockShared) {
        Ok(()) => Ok(Done::Unlocked),
        Err(Errno::WOULDBLOCK) => Ok(Done::Alive),
        Err(error) => Err(error.into()),
    }
}

/// As [`look`], and deletes a file that its holder has left behind.
pub(crate) fn check(folder: &Path, lease: Lease) -> io::Result<Done> {
    let found = look(folder, lease)?;
    if found == Done::Unlocked {
        let _ = fs::remove_file(path(folder, lease));
    }
    Ok(found)
}

fn path(folder: &Path, lease: Lease) -> PathBuf {
    folder.join(SLOTS_FOLDER).join(String::from(lease))
}
