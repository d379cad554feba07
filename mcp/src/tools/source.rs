//! Scans a folder or a file for tools, and tells cheaply whether that has to be done again.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use super::catalog::Catalog;
use super::definition::resolve;
use super::error::{ToolError, tool_error};
use super::file::{self, Entry, Format};

/// A folder of tool files, or one file.
#[derive(Debug)]
pub struct Source {
    path: PathBuf,
    /// It changes when a file is added, removed or replaced, but not when one is written to.
    folder: Option<Fingerprint>,
    files: BTreeMap<PathBuf, Scanned>,
}

#[derive(Debug)]
struct Scanned {
    fingerprint: Option<Fingerprint>,
    /// Each with whether its script and its folder were there.
    entries: Vec<(Entry, Result<(), ToolError>)>,
}

/// How much to look at for changes.
#[derive(Debug)]
pub enum Look {
    Folder,
    /// The folder, and this file with what its tools need.
    File(PathBuf),
    Everything,
}

impl Source {
    pub fn new(path: &Path) -> Self {
        let path = resolve(Path::new(""), path);
        // Handlers may run in another folder.
        let path = std::path::absolute(&path).unwrap_or(path);
        Self { path, folder: None, files: BTreeMap::new() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How many files the last scan has found.
    pub fn size(&self) -> usize {
        self.files.len()
    }

    /// The tools as they are now. Only files that may have changed are read.
    pub fn scan(&mut self) -> Catalog {
        let (mut known, mut catalog) = (std::mem::take(&mut self.files), Catalog::default());
        self.folder = fingerprint(&self.path);
        let paths = self.list().unwrap_or_else(|error| {
            let tool = Err(tool_error!("cannot read it: {error}"));
            catalog.add(&self.path, &Entry { name: None, index: None, tool }, &Ok(()));
            self.folder = None;
            Vec::new()
        });
        for path in paths {
            let fingerprint = fingerprint(&path);
            let entries =
                match known.remove(&path).filter(|old| is_same(old.fingerprint, fingerprint)) {
                    Some(old) => old.entries.into_iter().map(|(entry, _)| entry).collect(),
                    None => file::load(&path),
                };
            let check = |entry| {
                let paths = check_paths(&entry);
                catalog.add(&path, &entry, &paths);
                (entry, paths)
            };
            let is_transient = |entry: &Entry| entry.tool.as_ref().is_err_and(|it| it.is_transient);
            // With no fingerprint, it is read again.
            let fingerprint = fingerprint.filter(|_| !entries.iter().any(is_transient));
            let entries = entries.into_iter().map(check).collect();
            self.files.insert(path, Scanned { fingerprint, entries });
        }
        catalog
    }

    /// Whether that much is certainly as it was at the last scan.
    pub fn is_unchanged(&self, look: &Look) -> bool {
        let is_as_scanned = |(path, old): (&PathBuf, &Scanned)| {
            is_same(old.fingerprint, fingerprint(path))
                && old.entries.iter().all(|(entry, paths)| check_paths(entry) == *paths)
        };
        is_same(self.folder, fingerprint(&self.path))
            && match look {
                Look::Folder => true,
                Look::File(path) => self.files.get_key_value(path).is_some_and(is_as_scanned),
                // A network file system can cache a folder's times until it is opened.
                Look::Everything => {
                    self.unsorted().is_ok_and(|paths| paths.len() == self.files.len())
                        && self.files.iter().all(is_as_scanned)
                }
            }
    }

    fn list(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths = self.unsorted()?;
        paths.sort();
        Ok(paths)
    }

    fn unsorted(&self) -> io::Result<Vec<PathBuf>> {
        if !fs::metadata(&self.path)?.is_dir() {
            return Ok(vec![self.path.clone()]);
        }
        let mut paths = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            // Editors' lock and swap files are hidden, and so are macOS's `._` twins.
            let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            paths.extend(Some(entry.path()).filter(|path| !hidden && Format::of(path).is_some()));
        }
        Ok(paths)
    }
}

fn check_paths(entry: &Entry) -> Result<(), ToolError> {
    entry.tool.as_ref().map_or(Ok(()), |tool| tool.check_paths())
}

/// A file's identity, size and time of change. It changes whenever the file does.
type Fingerprint = ([u64; 3], [i64; 2]);

/// `None` for a file so new that a second write could get the same coarse time.
fn fingerprint(path: &Path) -> Option<Fingerprint> {
    let found = fs::metadata(path).ok()?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs().cast_signed();
    let settled = now.abs_diff(found.ctime()) > 2;
    settled.then(|| ([found.dev(), found.ino(), found.len()], [found.ctime(), found.ctime_nsec()]))
}

fn is_same(old: Option<Fingerprint>, new: Option<Fingerprint>) -> bool {
    old.is_some() && old == new
}
