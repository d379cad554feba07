//! What is the same for the files of every system.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::FileId;
use super::native::files::read_exact_at;

/// Reads an open file from `offset` to its end. This does not use the file's own position, which
/// moves whenever a child process writes to its copy of the descriptor.
pub(crate) fn read_from_offset(file: &File, offset: u64) -> io::Result<Vec<u8>> {
    let length = file.metadata()?.len().saturating_sub(offset);
    let mut bytes = vec![0; usize::try_from(length).map_err(io::Error::other)?];
    read_exact_at(file, &mut bytes, offset)?;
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
