//! Locks on files and folders, which the system lets go of however their holder ends.
//!
//! A file is locked by being open for writing, with no share in that for others. Unlike the system's locks on
//! ranges of bytes, that lasts while any process has the handle, even one that has inherited it.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsHandle, OwnedHandle};
use std::path::Path;

use windows_sys::Win32::Foundation::{ERROR_DELETE_PENDING, ERROR_SHARING_VIOLATION};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_DELETE_ON_CLOSE, FILE_SHARE_DELETE, FILE_SHARE_READ,
};

use super::files::{FileId, private_file};
use crate::os::sys;

/// A folder is locked through this file in it, which is there only for that time.
const FOLDER_LOCK_FILE: &str = ".unwedge-lock";

/// Internal: an exclusive lock on a file or a folder. It is held until this is dropped.
#[derive(Debug)]
pub struct FileLock(File);

fn locking() -> OpenOptions {
    let mut options = private_file();
    options.share_mode(FILE_SHARE_READ | FILE_SHARE_DELETE);
    options
}

impl FileLock {
    pub(crate) fn try_file(path: &Path) -> io::Result<Option<Self>> {
        Self::from_attempt(locking().open(path))
    }

    /// Locks a folder. Returns `None` if it is already locked.
    pub fn try_folder(path: &Path) -> io::Result<Option<Self>> {
        let file = path.join(FOLDER_LOCK_FILE);
        Self::from_attempt(locking().custom_flags(FILE_FLAG_DELETE_ON_CLOSE).open(file))
    }

    fn from_attempt(attempt: io::Result<File>) -> io::Result<Option<Self>> {
        match attempt {
            Ok(file) => Ok(Some(Self(file))),
            Err(error) if sys::is_error(&error, ERROR_SHARING_VIOLATION) => Ok(None),
            // Its last holder is letting go of it.
            Err(error) if sys::is_error(&error, ERROR_DELETE_PENDING) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn is_on(&self, path: &Path) -> bool {
        let file = if path.is_dir() { &path.join(FOLDER_LOCK_FILE) } else { path };
        FileId::at(file).is_some_and(|id| FileId::of(&self.0) == Some(id))
    }
}

pub(crate) fn is_locked(path: &Path) -> bool {
    is_held(path).unwrap_or(false)
}

pub(crate) fn is_held(path: &Path) -> io::Result<bool> {
    match File::options().write(true).open(path) {
        Ok(_) => Ok(false),
        Err(error) if sys::is_error(&error, ERROR_SHARING_VIOLATION) => Ok(true),
        // Its holder has deleted it, and some child still has it open.
        Err(error) if sys::is_error(&error, ERROR_DELETE_PENDING) => {
            Err(io::ErrorKind::NotFound.into())
        }
        Err(error) => Err(error),
    }
}

pub(crate) fn create_locked(path: &Path) -> io::Result<File> {
    locking().create_new(true).open(path)
}

/// Internal: has the children that std starts from now on inherit a lease.
pub fn make_inheritable(lease: &OwnedHandle) -> io::Result<()> {
    sys::set_inheritable(lease.as_handle())
}
