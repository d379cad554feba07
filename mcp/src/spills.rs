//! The private files that hold what did not fit into a result.

use std::collections::VecDeque;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{FlockOperation, flock};
use tempfile::{Builder, TempDir, TempPath};
use unwedge_cli_common::disk;

use crate::budget::{keep_ends, weight};

pub const MAX_FILE: u64 = 64 << 20;
const MAX_FILES: usize = 32;
const MAX_BYTES: u64 = 256 << 20;
const PREFIX: &str = "unwedge-output-";
const PATIENCE: Duration = Duration::from_secs(2);

/// All but [`Self::fit`] block on the disk.
#[derive(Debug, Default)]
pub struct Spills {
    /// It is locked for as long as we live, which tells it from those of servers that were killed.
    folder: Mutex<Option<(TempDir, File)>>,
    /// The oldest first, each with its size.
    kept: Mutex<VecDeque<(TempPath, u64)>>,
}

impl Spills {
    /// An empty file, which is deleted when this is dropped.
    pub fn create(&self) -> io::Result<TempPath> {
        self.in_folder(|folder| {
            Ok(Builder::new().prefix("").suffix(".txt").tempfile_in(folder)?.into_temp_path())
        })
    }

    /// A folder for other things, which goes when these files do.
    pub fn subfolder(&self, name: &str) -> io::Result<PathBuf> {
        self.in_folder(|folder| match fs::create_dir(folder.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => Ok(folder.join(name)),
        })
    }

    fn in_folder<T>(&self, make: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
        let mut folder = self.folder.try_lock_for(PATIENCE).ok_or(io::ErrorKind::TimedOut)?;
        // Cleaners of the temporary folder remove what is old.
        if let Some((old, _)) = &*folder
            && let Ok(made) = make(old.path())
        {
            return Ok(made);
        }
        remove_abandoned();
        let new =
            Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir()?;
        let lock = lock(new.path())?;
        make(folder.insert((new, lock)).0.path())
    }

    /// Keeps a file until newer ones need its room.
    pub fn keep(&self, file: TempPath, size: u64) {
        let mut kept = self.kept.lock();
        kept.push_back((file, size));
        while kept.len() > MAX_FILES || kept.iter().map(|(_, size)| size).sum::<u64>() > MAX_BYTES {
            kept.pop_front();
        }
    }

    /// `text` if it fits, or else both of its ends and the name of a file with all of it.
    pub async fn fit(self: &Arc<Self>, text: String, room: usize) -> String {
        if weight(&text) <= room {
            return text;
        }
        let (spills, text) = (self.clone(), Arc::new(text));
        let whole = text.clone();
        let saved = disk::within(PATIENCE, move || spills.save(&whole).ok()).await.flatten();
        let saved = saved.as_deref().map_or(Saved::Nothing, Saved::All);
        keep_ends(&text, room, &notice(text.len() as u64, saved))
    }

    fn save(&self, text: &str) -> io::Result<PathBuf> {
        let file = self.create()?;
        let path = file.to_path_buf();
        fs::write(&path, text)?;
        self.keep(file, text.len() as u64);
        Ok(path)
    }

    pub fn remove(&self) {
        self.folder.lock().take();
    }
}

/// How much of a cut output is in a file.
#[derive(Clone, Copy, Debug)]
pub enum Saved<'a> {
    All(&'a Path),
    Start { path: &'a Path, bytes: u64 },
    Nothing,
}

/// The line at a cut in `size` bytes.
pub fn notice(size: u64, saved: Saved<'_>) -> String {
    let rest = match saved {
        Saved::All(path) => format!("all of the output is in {}", path.display()),
        Saved::Start { path, bytes } => {
            format!("the first {bytes} bytes are in {}", path.display())
        }
        Saved::Nothing => "it could not be saved to a file".into(),
    };
    format!("[truncated: the middle of {size} bytes is left out; {rest} ]")
}

fn lock(folder: &Path) -> io::Result<File> {
    let handle = File::open(folder)?;
    flock(&handle, FlockOperation::NonBlockingLockExclusive)?;
    Ok(handle)
}

fn remove_abandoned() {
    let entries = fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
    for entry in
        entries.filter(|it| it.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()))
    {
        let is_ours = |found: fs::Metadata| {
            found.is_dir() && found.uid() == rustix::process::geteuid().as_raw()
        };
        // An empty one may be about to be locked.
        let has_files = || fs::read_dir(entry.path()).is_ok_and(|mut files| files.next().is_some());
        if entry.metadata().is_ok_and(is_ours) && has_files() && lock(&entry.path()).is_ok() {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
