//! Files and folders that only their owner can use, and telling a file from its replacement.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::process::geteuid;
use tempfile::TempDir;

use crate::os::ipc::FolderOwner;

pub(super) const PRIVATE_FILE_MODE: u32 = 0o600;
const PRIVATE_FOLDER_MODE: u32 = 0o700;
/// The sticky bit, and write permission for everyone: what `/tmp` has.
const SHARED_FOLDER_BITS: u32 = 0o1002;

/// Internal: the options to open a file for writing, and to create it as private if it is missing.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(PRIVATE_FILE_MODE);
    options
}

/// As [`fs::create_dir`], for a private folder.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(PRIVATE_FOLDER_MODE).create(path)
}

/// As [`fs::create_dir_all`], for private folders.
pub(crate) fn create_private_folder_all(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE_FOLDER_MODE).create(path)
}

/// Takes away other users' access to an existing folder.
pub(crate) fn make_folder_private(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(PRIVATE_FOLDER_MODE))
}

/// Internal: makes the names that have been added to a folder survive a power cut.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub(crate) fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(bytes, offset)
}

/// Internal: opens a file for reading. If it is a FIFO or a device, that has no effect, and does not wait.
pub fn open_without_waiting(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

/// Opens a file for writing, in a way that is harmless if it is a link, a FIFO or a device.
pub(crate) fn open_to_overwrite(path: &Path) -> io::Result<File> {
    private_file().custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

/// Takes away other users' access to the file that is open at `path`.
pub(crate) fn make_file_private(file: &File, _path: &Path) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(PRIVATE_FILE_MODE))
}

/// Internal: makes a private folder in `parent`, whose name begins with `prefix`.
pub fn create_private_temp_folder(parent: &Path, prefix: &str) -> io::Result<TempDir> {
    let private = Permissions::from_mode(PRIVATE_FOLDER_MODE);
    tempfile::Builder::new().prefix(prefix).permissions(private).tempdir_in(parent)
}

/// Internal: whether a path is itself a folder of this user's, and no link.
pub fn is_own_folder(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|folder| folder.is_dir() && folder.uid() == geteuid().as_raw())
}

pub(crate) fn folder_owner(path: &Path) -> io::Result<FolderOwner> {
    let folder = fs::metadata(path)?;
    Ok(if folder.uid() != geteuid().as_raw() {
        FolderOwner::OtherUser { uid: folder.uid() }
    } else if folder.mode() & SHARED_FOLDER_BITS == SHARED_FOLDER_BITS {
        FolderOwner::Shared
    } else {
        FolderOwner::ThisUser
    })
}

/// Internal: tells a file from another that has since been put at its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    fn from_metadata(file: &Metadata) -> Self {
        Self { device: file.dev(), inode: file.ino() }
    }

    /// The id of an open file, if it can be looked at.
    pub fn of(file: &File) -> Option<Self> {
        Some(Self::from_metadata(&file.metadata().ok()?))
    }

    /// The id of what `path` leads to. `None` if nothing is there, or if it cannot be looked at.
    pub fn at(path: &Path) -> Option<Self> {
        Some(Self::from_metadata(&fs::metadata(path).ok()?))
    }
}

/// The time since 1970 of a file's last change. Unlike its modification time, that cannot be set back.
pub fn change_time(_path: &Path, file: &Metadata) -> Option<Duration> {
    Some(Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?))
}

/// Whether a file is known to have more than one name.
pub fn has_hard_links(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.nlink() > 1)
}
