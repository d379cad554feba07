//! Spill files: the private files that hold the output which did not fit into a result.
//!
//! They are in one private folder under `TMPDIR`, which is made when it is first needed and removed
//! when the server ends. A server holds a lock on its folder. So a folder that is not locked was
//! left by a server that was killed, and the next server removes it.

use std::collections::VecDeque;
use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::{Builder, TempDir, TempPath};
use unwedge_adapter::internal::{FileLock, create_private_temp_folder, is_own_folder};
use unwedge_cli_common::disk;

use crate::budget::{keep_ends, weight};

/// The most output of a tool that its spill file takes. This and the next two limits keep a tool
/// that prints without end from filling `TMPDIR`. They are generous guesses, which `docs/mcp.md`
/// states.
pub const MAX_FILE_BYTES: u64 = 64 << 20;
/// The oldest files are deleted to stay within these two limits.
const MAX_FILES: usize = 32;
const MAX_TOTAL_BYTES: u64 = 256 << 20;
const FOLDER_PREFIX: &str = "unwedge-output-";
/// After this long, the disk is taken to hang, and a result goes out with no file. It is a guess.
const DISK_TIMEOUT: Duration = Duration::from_secs(2);

/// The spill files of this process. Every method that is not `async` blocks on the disk.
#[derive(Debug, Default)]
pub struct Spills {
    folder: Mutex<Option<LockedFolder>>,
    /// The files that results have named, the oldest first.
    kept: Mutex<VecDeque<KeptFile>>,
}

/// Dropping this removes the folder.
#[derive(Debug)]
struct LockedFolder {
    /// This is dropped first, since on Windows it is a file in the folder.
    _lock: FileLock,
    folder: TempDir,
}

/// Dropping this deletes the file.
#[derive(Debug)]
struct KeptFile {
    _path: TempPath,
    size: u64,
}

impl Spills {
    /// Creates an empty file. Dropping the result deletes it, unless it is given to [`Self::keep`].
    pub fn create(&self) -> io::Result<TempPath> {
        self.create_in_folder(|folder| {
            let file = Builder::new().prefix("").suffix(".txt").tempfile_in(folder)?;
            Ok(file.into_temp_path())
        })
    }

    /// Makes sure that there is a subfolder for other files that should go with the server.
    pub fn subfolder(&self, name: &str) -> io::Result<PathBuf> {
        self.create_in_folder(|folder| {
            let path = folder.join(name);
            match fs::create_dir(&path) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
                _ => Ok(path),
            }
        })
    }

    /// Calls `create` with the folder. If that fails, it is tried once more in a new folder, since
    /// a cleaner of `TMPDIR` may have removed the old one. Whatever is left of the old folder is
    /// then removed, with the files that earlier results have named.
    fn create_in_folder<T>(&self, create: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
        // A thread that hangs on the disk may hold this lock for ever.
        let mut current = self.folder.try_lock_for(DISK_TIMEOUT).ok_or(io::ErrorKind::TimedOut)?;
        if let Some(existing) = &*current
            && let Ok(created) = create(existing.folder.path())
        {
            return Ok(created);
        }

        remove_abandoned_folders();
        let folder = create_private_temp_folder(&std::env::temp_dir(), FOLDER_PREFIX)?;
        let new = current.insert(LockedFolder { _lock: lock(folder.path())?, folder });
        create(new.folder.path())
    }

    /// Keeps a file of `size` bytes until newer ones need its room.
    pub fn keep(&self, file: TempPath, size: u64) {
        let total_bytes =
            |files: &VecDeque<KeptFile>| files.iter().map(|file| file.size).sum::<u64>();

        let mut kept = self.kept.lock();
        kept.push_back(KeptFile { _path: file, size });
        while kept.len() > MAX_FILES || total_bytes(&kept) > MAX_TOTAL_BYTES {
            // This deletes the oldest file.
            kept.pop_front();
        }
    }

    /// Returns `text` if it fits into `room`. Otherwise this saves it to a file, and returns both
    /// of its ends, with a line between them that names the file.
    pub async fn fit(self: &Arc<Self>, text: String, room: usize) -> String {
        if weight(&text) <= room {
            return text;
        }
        let text = Arc::new(text);
        let saved = match self.save(text.clone()).await {
            Some(path) => Saved::All(path),
            None => Saved::Nothing,
        };
        keep_ends(&text, room, &truncation_line(text.len() as u64, &saved))
    }

    /// Writes `text` to a new file, and keeps that. Returns `None` if the disk fails or is too
    /// slow.
    pub async fn save(self: &Arc<Self>, text: Arc<String>) -> Option<PathBuf> {
        let this = self.clone();
        let write = move || -> io::Result<PathBuf> {
            let file = this.create()?;
            let path = file.to_path_buf();
            fs::write(&path, text.as_bytes())?;
            this.keep(file, text.len() as u64);
            Ok(path)
        };
        match disk::within(DISK_TIMEOUT, write).await? {
            Ok(path) => Some(path),
            Err(error) => {
                tracing::debug!("cannot save a long result to a file: {error}");
                None
            }
        }
    }

    /// Removes the folder, with all files in it.
    pub fn remove(&self) {
        *self.folder.lock() = None;
    }
}

/// How much of an output that was cut is in a file.
#[derive(Debug)]
pub enum Saved {
    All(PathBuf),
    /// Only the first `bytes`, as the file has reached its limit or the disk has failed.
    Start {
        path: PathBuf,
        bytes: u64,
    },
    /// Only the two ends that the run's report has kept, which are longer than those in the result.
    /// `server::runner::saved_output` saves these if the whole output may hold a secret.
    Ends(PathBuf),
    Nothing,
}

/// The line that stands for the middle of an output of `total_bytes`.
pub fn truncation_line(total_bytes: u64, saved: &Saved) -> String {
    // The space before the closing bracket keeps a reader from taking that for part of the path.
    let location = match saved {
        Saved::All(path) => format!("all of the output is in {}", path.display()),
        Saved::Start { path, bytes } => {
            format!("the first {bytes} bytes are in {}", path.display())
        }
        Saved::Ends(path) => format!("more of both ends is in {}", path.display()),
        Saved::Nothing => "it could not be saved to a file".into(),
    };
    format!("[truncated: the middle of {total_bytes} bytes is left out; {location} ]")
}

/// Locks `folder` until the result is dropped. It fails if another process has the lock.
fn lock(folder: &Path) -> io::Result<FileLock> {
    FileLock::try_folder(folder)?.ok_or(io::ErrorKind::WouldBlock.into())
}

/// Removes the folders of this user's servers that were killed, as far as it can. What cannot be
/// listed or removed only takes up room, and the next server tries again.
fn remove_abandoned_folders() {
    let Ok(entries) = fs::read_dir(std::env::temp_dir()) else { return };
    for entry in entries.flatten() {
        if is_abandoned(&entry)
            && let Err(error) = fs::remove_dir_all(entry.path())
        {
            tracing::debug!("cannot remove {}: {error}", entry.path().display());
        }
    }
}

fn is_abandoned(entry: &DirEntry) -> bool {
    /// Far longer than a server takes from making its folder to locking it.
    const TIME_TO_LOCK: Duration = Duration::from_secs(60);

    if !entry.file_name().as_encoded_bytes().starts_with(FOLDER_PREFIX.as_bytes()) {
        return false;
    }
    let path = entry.path();
    if !is_own_folder(&path) {
        return false;
    }

    // A new, empty folder may belong to a server that has just made it, and is about to lock it.
    let has_files = fs::read_dir(&path).is_ok_and(|mut files| files.next().is_some());
    let changed = entry.metadata().and_then(|metadata| metadata.modified());
    let is_old = changed.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > TIME_TO_LOCK));
    (has_files || is_old) && lock(&path).is_ok()
}
