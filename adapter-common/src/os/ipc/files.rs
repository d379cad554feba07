//! Files and folders that only their owner can use, and telling a file from its replacement.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::process::geteuid;

pub(super) const PRIVATE_FILE_MODE: u32 = 0o600;
const PRIVATE_FOLDER_MODE: u32 = 0o700;
/// The sticky bit, and write permission for everyone: what `/tmp` has.
const SHARED_FOLDER_BITS: u32 = 0o1002;

/// The options to open a file for writing, and to create it as private if it is missing.
pub(crate) fn private_file() -> OpenOptions {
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

/// Makes the names that have been added to a folder survive a power cut.
pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Reads an open file from `offset` to its end. This does not use the file's own position, which
/// moves whenever a child process writes to its copy of the descriptor.
pub(crate) fn read_from_offset(file: &File, offset: u64) -> io::Result<Vec<u8>> {
    let length = file.metadata()?.len().saturating_sub(offset);
    let mut bytes = vec![0; usize::try_from(length).map_err(io::Error::other)?];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

/// Whose a folder is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum FolderOwner {
    ThisUser,
    OtherUser {
        uid: u32,
    },
    /// This user owns it, but it is meant for everyone, as `/tmp` is when this user is root.
    Shared,
}

pub(crate) fn folder_owner(folder: &Metadata) -> FolderOwner {
    if folder.uid() != geteuid().as_raw() {
        FolderOwner::OtherUser { uid: folder.uid() }
    } else if folder.mode() & SHARED_FOLDER_BITS == SHARED_FOLDER_BITS {
        FolderOwner::Shared
    } else {
        FolderOwner::ThisUser
    }
}

/// Tells a file from another that has since been put at its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub(super) fn of(file: &Metadata) -> Self {
        Self { device: file.dev(), inode: file.ino() }
    }

    /// The id of whatever is at `path`, without following a symbolic link. `None` if nothing is
    /// there, or if it cannot be looked at.
    fn at(path: &Path) -> Option<Self> {
        let metadata = fs::symlink_metadata(path).ok()?;
        Some(Self::of(&metadata))
    }
}

/// A file that is deleted when this is dropped, unless another file has taken its place.
#[derive(Debug)]
pub(crate) struct OwnedFile {
    path: PathBuf,
    /// `None` if the file was gone at once, or has been disowned.
    id: Option<FileId>,
}

impl OwnedFile {
    /// Takes charge of the file that is at `path` now.
    pub(crate) fn at(path: &Path) -> Self {
        Self { path: path.into(), id: FileId::at(path) }
    }

    /// Whether the same file is still at its path.
    pub(crate) fn exists(&self) -> bool {
        self.id.is_some() && FileId::at(&self.path) == self.id
    }

    /// Drops this without deleting anything. The system can give a deleted file's id to a new one,
    /// so a plain drop could delete a file that another process has since put at this path.
    pub(crate) fn disown(mut self) {
        self.id = None;
    }
}

impl Drop for OwnedFile {
    fn drop(&mut self) {
        if self.exists()
            && let Err(error) = fs::remove_file(&self.path)
        {
            tracing::debug!("cannot remove {}: {error}", self.path.display());
        }
    }
}
