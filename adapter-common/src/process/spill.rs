//! The file that takes a run's full output.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::SpawnError;
use crate::place::private_file;

/// What went into a run's spill file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spill {
    path: PathBuf,
    written: u64,
    truncated: bool,
    error: Option<String>,
}

impl Spill {
    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How many bytes it holds.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Whether it lacks the end of the output, because of its limit or an error.
    pub fn is_truncated(&self) -> bool {
        self.truncated
    }

    /// The error that stopped the writing, such as a full disk.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }
}

pub(super) struct SpillFile {
    file: File,
    limit: u64,
    pub(super) summary: Spill,
}

impl SpillFile {
    /// Opens the file, but leaves what it holds until [`Self::begin`].
    pub(super) fn open(path: PathBuf, limit: u64) -> Result<Self, SpawnError> {
        let file =
            open_private(&path).map_err(|cause| SpawnError::Spill { path: path.clone(), cause })?;
        Ok(Self { file, limit, summary: Spill { path, written: 0, truncated: false, error: None } })
    }

    /// Empties the file, now that the child has started.
    pub(super) fn begin(mut self) -> Self {
        if let Err(error) = self.file.set_len(0) {
            self.fail(&error);
        }
        self
    }

    pub(super) fn wants_more(&self) -> bool {
        !self.summary.truncated
    }

    pub(super) fn write(&mut self, bytes: &[u8]) {
        if !self.wants_more() {
            return;
        }
        let room = (self.limit - self.summary.written).min(bytes.len() as u64);
        self.summary.truncated = room < bytes.len() as u64;
        match self.file.write_all(&bytes[..room as usize]) {
            Ok(()) => self.summary.written += room,
            Err(error) => self.fail(&error),
        }
    }

    fn fail(&mut self, error: &io::Error) {
        self.summary.written = self.file.metadata().map_or(self.summary.written, |file| file.len());
        self.summary.truncated = true;
        self.summary.error = Some(error.to_string());
    }
}

/// A link could lead the output anywhere, and a FIFO or device could stall the run.
fn open_private(path: &Path) -> io::Result<File> {
    let irregular = || io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file");
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(irregular());
    }
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = private_file().custom_flags(flags).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(irregular());
    }
    file.set_permissions(Permissions::from_mode(0o600))?;
    Ok(file)
}
