//! Reading, replacing and removing one file.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::place::{create_private, private_file};

/// Who writes. Each writes one file at a time in a folder, and so needs just one name for its drafts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Writer {
    /// The threads for the disk.
    Owner,
    /// The pid file is written from the broker's own task.
    Lock,
    /// A broker that has lost the folder to another, and saves its last mail there.
    Guest,
}

impl Writer {
    /// Replaces a file atomically. If `durable`, the result also survives a power cut.
    pub(crate) fn replace(self, path: &Path, contents: &str, durable: bool) -> io::Result<()> {
        let folder = self.put(path, contents, durable)?;
        if durable { sync(folder) } else { Ok(()) }
    }

    /// As [`Self::replace`], but the sync of its folder is left to the caller.
    pub(crate) fn put<'a>(
        self,
        path: &'a Path,
        contents: &str,
        durable: bool,
    ) -> io::Result<&'a Path> {
        let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        if !folder.is_dir() {
            create_private(folder)?;
            folder.parent().filter(|_| durable).map_or(Ok(()), sync)?;
        }
        let draft = self.draft(folder);
        let written = private_file().truncate(true).open(&draft).and_then(|mut file| {
            file.write_all(contents.as_bytes())?;
            if durable { file.sync_all() } else { Ok(()) }
        });
        written
            .and_then(|()| fs::rename(&draft, path))
            .inspect_err(|_| _ = fs::remove_file(&draft))?;
        Ok(folder)
    }

    /// It is short, as the real name may only just fit.
    pub(crate) fn draft(self, folder: &Path) -> PathBuf {
        folder.join(match self {
            Self::Owner => ".tmp",
            Self::Lock => ".tmp-pid",
            Self::Guest => ".tmp-guest",
        })
    }
}

pub(crate) fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_file(path)).map(drop)
}

pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would block.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut contents = Vec::new();
    File::open(path)?.take(256 << 20).read_to_end(&mut contents)?;
    Ok(contents)
}

pub(crate) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
