//! [`PrivateFolder`]: a temporary folder that does not outlast this process, however that ends.

use std::path::Path;
use std::{fmt, io};

use tempfile::TempDir;

use super::keeper::Registration;
use crate::os::ipc::create_private_temp_folder;

/// Internal: a folder that only this user can enter. Dropping it deletes it. If this process dies first, its keeper
/// does that.
pub struct PrivateFolder {
    /// This is dropped first, so the keeper forgets the folder only once it is gone.
    folder: TempDir,
    _registration: Registration,
}

impl PrivateFolder {
    /// Makes an empty folder under `TMPDIR`, whose name begins with `prefix`.
    pub fn new(prefix: &str) -> io::Result<Self> {
        Self::new_in(&std::env::temp_dir(), prefix)
    }

    pub(crate) fn new_in(parent: &Path, prefix: &str) -> io::Result<Self> {
        let folder = create_private_temp_folder(parent, prefix)?;
        Ok(Self { _registration: Registration::of_folder(folder.path())?, folder })
    }

    /// Its absolute path.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl fmt::Debug for PrivateFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.folder.fmt(f)
    }
}
