//! Files and folders that only their owner can use, and telling a file from its replacement.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::os::windows::io::AsHandle;
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT, FILE_READ_ATTRIBUTES, READ_CONTROL,
};

use crate::os::ipc::FolderOwner;
use crate::os::sys::{self, Owner};

/// Internal: the options to open a file for writing, and to create it if it is missing. It is as private as
/// its folder.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true);
    options
}

pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::create_dir(path)?;
    make_folder_private(path)
}

pub(crate) fn create_private_folder_all(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    // It may be another user's, which the caller finds out.
    match folder_owner(path)? {
        FolderOwner::ThisUser => make_folder_private(path),
        _ => Ok(()),
    }
}

/// Internal: makes a private folder in `parent`, whose name begins with `prefix`.
pub fn create_private_temp_folder(parent: &Path, prefix: &str) -> io::Result<TempDir> {
    let folder = tempfile::Builder::new().prefix(prefix).tempdir_in(parent)?;
    make_folder_private(folder.path())?;
    Ok(folder)
}

pub(crate) fn make_folder_private(path: &Path) -> io::Result<()> {
    sys::make_private(path)
}

pub(crate) fn make_file_private(_file: &File, path: &Path) -> io::Result<()> {
    sys::make_private(path)
}

/// Internal: makes the names that have been added to a folder survive a power cut.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?.sync_all()
}

/// This moves the file's position, which does no harm to those that append to it.
pub(crate) fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    if file.seek_read(bytes, offset)? < bytes.len() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(())
}

/// Internal: opens a file for reading. Nothing on Windows makes that wait.
pub fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::open(path)
}

pub(crate) fn open_to_overwrite(path: &Path) -> io::Result<File> {
    private_file().custom_flags(FILE_FLAG_OPEN_REPARSE_POINT).open(path)
}

/// Opens a file or a folder only to ask about it, which no lock prevents.
fn open_to_ask(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.access_mode(FILE_READ_ATTRIBUTES | READ_CONTROL);
    options.custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
}

pub(crate) fn folder_owner(path: &Path) -> io::Result<FolderOwner> {
    /// The last number in the id of Everyone, who owns all that is on a disk without access lists.
    const EVERYONE: u32 = 0;

    Ok(match sys::owner_of(open_to_ask(path)?.as_handle())? {
        Owner::ThisUser => FolderOwner::ThisUser,
        Owner::Other(EVERYONE) => FolderOwner::Shared,
        Owner::Other(uid) => FolderOwner::OtherUser { uid },
    })
}

/// Internal: whether a path is itself a folder of this user's, and no link.
pub fn is_own_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|folder| folder.is_dir())
        && matches!(folder_owner(path), Ok(FolderOwner::ThisUser))
}

/// Internal: tells a file from another that has since been put at its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId {
    volume: u32,
    index: u64,
}

impl FileId {
    /// The id of an open file, if it can be looked at.
    pub fn of(file: &File) -> Option<Self> {
        let (volume, index) = sys::file_id(file.as_handle()).ok()?;
        Some(Self { volume, index })
    }

    /// The id of what `path` leads to. `None` if nothing is there, or if it cannot be looked at.
    pub fn at(path: &Path) -> Option<Self> {
        Self::of(&open_to_ask(path).ok()?)
    }
}

/// The time since 1970 of a file's last change. Unlike its modification time, a copy does not set that back.
pub fn change_time(path: &Path, _file: &Metadata) -> Option<Duration> {
    /// Windows counts in steps of 100 ns, from 1601.
    const STEPS_TO_1970: i64 = 116_444_736_000_000_000;

    let steps = sys::change_time(open_to_ask(path).ok()?.as_handle()).ok()?;
    let steps = u64::try_from(steps.checked_sub(STEPS_TO_1970)?).ok()?;
    Some(Duration::from_nanos(steps.checked_mul(100)?))
}

/// Whether a file is known to have more than one name.
pub fn has_hard_links(path: &Path) -> bool {
    open_to_ask(path)
        .and_then(|file| sys::link_count(file.as_handle()))
        .is_ok_and(|count| count > 1)
}
