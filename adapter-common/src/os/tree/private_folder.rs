//! [`PrivateFolder`]: a temporary folder that does not outlast this process, however that ends.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use super::keeper::Registration;

/// A folder that only this user can enter. Dropping it deletes it. If this process dies first, its keeper
/// does that.
pub(crate) struct PrivateFolder {
    /// This is dropped first, so the keeper forgets the folder only once it is gone.
    folder: TempDir,
    _registration: Registration,
}

impl PrivateFolder {
    /// Makes an empty folder under `TMPDIR`, whose name begins with `prefix`.
    pub(crate) fn new(prefix: &str) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        let folder = builder.prefix(prefix).permissions(Permissions::from_mode(0o700)).tempdir()?;
        Ok(Self { _registration: Registration::of_folder(folder.path())?, folder })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }
}
