//! Reading, replacing and removing one file of the broker's folder.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::os::ipc;

/// No file of ours comes near this size, and a stray file must not fill the broker's memory. A
/// longer file is cut here, and so fails to parse.
const MAX_READ_BYTES: u64 = 256 << 20;

/// Whether a write must survive a power cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Durability {
    Synced,
    Unsynced,
}

/// Who writes a file.
///
/// A file is replaced by writing a draft beside it and renaming that. Each writer writes one file
/// at a time in any one folder, so it needs just one name for its drafts, which no other writer uses.
#[derive(Clone, Copy, Debug)]
pub(super) enum Writer {
    /// The disk threads of the broker that has the folder. Two of them write drafts, but never in
    /// the same subfolder: one has the synced files, and the other has slots and pending asks.
    Owner,
    /// That broker's async task, when it writes the pid file while the disk threads are running.
    PidFile,
    /// A broker that has lost the folder to another, and saves its last mail there.
    FormerOwner,
}

impl Writer {
    /// Replaces a file atomically, or creates it along with its folder.
    pub(super) fn replace(
        self,
        path: &Path,
        contents: &str,
        durability: Durability,
    ) -> io::Result<()> {
        self.replace_without_folder_sync(path, contents, durability)?;
        if durability == Durability::Synced {
            ipc::sync_folder(parent(path)?)?;
        }
        Ok(())
    }

    /// As [`Self::replace`], but the file's name is durable only once the caller has synced its folder.
    pub(super) fn replace_without_folder_sync(
        self,
        path: &Path,
        contents: &str,
        durability: Durability,
    ) -> io::Result<()> {
        let folder = parent(path)?;
        if !folder.is_dir() {
            create_folder(folder, durability)?;
        }

        let draft = self.draft_path(folder);
        let result = write(&draft, contents, durability).and_then(|()| fs::rename(&draft, path));
        if result.is_err() {
            try_remove(&draft);
        }
        result
    }

    /// Where this writer's draft is. Its name does not include the name of the file to be replaced,
    /// which may already be as long as a name can be.
    pub(super) fn draft_path(self, folder: &Path) -> PathBuf {
        folder.join(match self {
            Self::Owner => ".tmp",
            Self::PidFile => ".tmp-pid",
            Self::FormerOwner => ".tmp-guest",
        })
    }
}

fn parent(path: &Path) -> io::Result<&Path> {
    path.parent().ok_or(io::ErrorKind::InvalidInput.into())
}

fn create_folder(folder: &Path, durability: Durability) -> io::Result<()> {
    ipc::create_private_folder_all(folder)?;
    if durability == Durability::Synced
        && let Some(parent) = folder.parent()
    {
        ipc::sync_folder(parent)?;
    }
    Ok(())
}

fn write(path: &Path, contents: &str, durability: Durability) -> io::Result<()> {
    let mut file = ipc::private_file().truncate(true).open(path)?;
    file.write_all(contents.as_bytes())?;
    if durability == Durability::Synced {
        file.sync_all()?;
    }
    Ok(())
}

/// Removes a file. It is no error if there is none.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Removes a file that does no harm if it stays.
pub(super) fn try_remove(path: &Path) {
    if let Err(error) = remove(path) {
        tracing::debug!("cannot remove {}: {error}", path.display());
    }
}

/// Reads a regular file.
pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a named pipe would block.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut contents = Vec::new();
    File::open(path)?.take(MAX_READ_BYTES).read_to_end(&mut contents)?;
    Ok(contents)
}

/// The names in a folder. A name that is not UTF-8 is left out, since no broker has written it.
pub(super) fn file_names(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        match entry.map(|entry| entry.file_name().into_string()) {
            Ok(Ok(name)) => names.push(name),
            Ok(Err(_not_utf8)) => {}
            // The names that could be read are still of use.
            Err(error) => tracing::debug!("cannot list all of {}: {error}", folder.display()),
        }
    }
    Ok(names)
}

/// The names of a folder's JSON files. `x.json` is listed also if only `x.json.bak` is left.
pub(super) fn json_file_names(folder: &Path) -> BTreeSet<String> {
    let all_names = match file_names(folder) {
        Ok(names) => names,
        Err(error) => {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!("cannot read {}: {error}", folder.display());
            }
            return BTreeSet::new();
        }
    };

    let without_backup_suffix = all_names.iter().map(|name| name.trim_end_matches(".bak"));
    without_backup_suffix.filter(|name| name.ends_with(".json")).map(String::from).collect()
}

/// Logs that a stored file cannot be used.
pub(super) fn warn_skipped(path: &Path, reason: impl Display) {
    tracing::warn!("skipping {}: {reason}", path.display());
}
