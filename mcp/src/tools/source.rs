//! Scans a folder or a file for tools, and tells cheaply whether another scan is needed.
//!
//! A scan remembers each file's entries with a [`Fingerprint`] of the file, and reads the file
//! again only if that has changed. A tool can also break or heal while its file stays the same, as
//! when its script is deleted, so the paths that it names are checked each time.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, io, mem};

use unwedge_adapter::internal::{FileId, change_time};

use super::catalog::{Broken, Catalog, Origin};
use super::definition::expand_home;
use super::error::{ToolError, tool_error};
use super::file::{self, Entry, Format};

/// The coarsest timestamps of a common file system (FAT), in seconds.
const TIMESTAMP_RESOLUTION: u64 = 2;

/// A folder of tool files, or one file. In a folder, hidden files and subfolders are skipped.
#[derive(Debug)]
pub struct Source {
    path: PathBuf,
    /// The fingerprint of `path` at the last scan. A folder's changes when a file in it is added,
    /// removed or replaced, but not when one is written to.
    fingerprint: Option<Fingerprint>,
    files: BTreeMap<PathBuf, ScannedFile>,
}

/// How much [`Source::is_unchanged`] checks.
#[derive(Debug)]
pub enum ChangeCheck {
    /// Only the folder itself, which misses a file that was edited in place.
    Folder,
    /// The folder, this file, and the paths that its tools name.
    FolderAndFile(PathBuf),
    /// The folder, every file, and the paths that their tools name.
    Everything,
}

impl Source {
    /// `path` may start with `~`, and need not exist yet.
    pub fn new(path: &Path) -> Self {
        let path = expand_home(path);
        // Scripts' paths are made from this one, and a tool may run in another working folder.
        // If it cannot be made absolute, it cannot be read either, which the scan reports.
        let path = std::path::absolute(&path).unwrap_or(path);
        Self { path, fingerprint: None, files: BTreeMap::new() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How many tool files the last scan has found.
    pub fn file_count(&self) -> usize {
        self.files.len()
    }

    /// The tools as they are now. Of two sound tools with one name, the first by file name and
    /// position is served. No tool is run, so a mistake in a tool's own code shows only in a tool
    /// call.
    ///
    /// This blocks on the disk, and for up to a second on each schema that is costly to compile. It
    /// needs a tokio runtime for those, and must not run on that runtime's own thread.
    pub fn scan(&mut self) -> Catalog {
        let mut previous = mem::take(&mut self.files);
        let mut catalog = Catalog::default();

        self.fingerprint = Fingerprint::of(&self.path);
        let mut paths = match self.list_files() {
            Ok(paths) => paths,
            Err(error) => {
                self.fingerprint = None;
                let origin = Origin { file: self.path.clone(), index: None };
                let error = tool_error!("cannot read it: {error}");
                catalog.broken.push(Broken { name: None, origin, error });
                return catalog;
            }
        };

        paths.sort();
        for path in paths {
            let file = ScannedFile::scan(&path, previous.remove(&path));
            file.add_to(&mut catalog, &path);
            self.files.insert(path, file);
        }
        catalog
    }

    /// Whether all that `check` covers is certainly as it was at the last scan.
    pub fn is_unchanged(&self, check: &ChangeCheck) -> bool {
        if !is_certainly_same(self.fingerprint, Fingerprint::of(&self.path)) {
            return false;
        }
        match check {
            ChangeCheck::Folder => true,
            ChangeCheck::FolderAndFile(path) => {
                self.files.get(path).is_some_and(|file| file.is_unchanged(path))
            }
            ChangeCheck::Everything => {
                // The folder's fingerprint should have shown a file that was added. But a network
                // file system may cache a folder's timestamps until the folder is listed, so the
                // files are counted too.
                let has_same_count =
                    self.list_files().is_ok_and(|paths| paths.len() == self.files.len());
                has_same_count && self.files.iter().all(|(path, file)| file.is_unchanged(path))
            }
        }
    }

    /// The tool files, in no particular order.
    fn list_files(&self) -> io::Result<Vec<PathBuf>> {
        if !fs::metadata(&self.path)?.is_dir() {
            return Ok(vec![self.path.clone()]);
        }

        let mut paths = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            // Editors' lock and swap files are hidden, and so are macOS's `._` files.
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            let path = entry.path();
            if !is_hidden && Format::of(&path).is_some() {
                paths.push(path);
            }
        }
        Ok(paths)
    }
}

/// What the last scan has found in one file.
#[derive(Debug)]
struct ScannedFile {
    /// If this is `None`, the next scan reads the file again.
    fingerprint: Option<Fingerprint>,
    entries: Vec<ScannedEntry>,
}

#[derive(Debug)]
struct ScannedEntry {
    entry: Entry,
    /// What was wrong with the tool's script or working folder.
    path_error: Option<ToolError>,
}

impl ScannedFile {
    /// Reads the file, unless it is unchanged since the `previous` scan.
    fn scan(path: &Path, previous: Option<Self>) -> Self {
        let mut fingerprint = Fingerprint::of(path);
        let entries: Vec<Entry> = match previous {
            Some(previous) if is_certainly_same(previous.fingerprint, fingerprint) => {
                previous.entries.into_iter().map(|scanned| scanned.entry).collect()
            }
            _ => file::load(path),
        };

        // An error such as a lack of descriptors can pass while the file stays the same. With no
        // fingerprint, the next scan reads the file again.
        let is_transient =
            |entry: &Entry| entry.tool.as_ref().is_err_and(|error| error.is_transient);
        if entries.iter().any(is_transient) {
            fingerprint = None;
        }

        let check = |entry: Entry| ScannedEntry { path_error: find_path_error(&entry), entry };
        Self { fingerprint, entries: entries.into_iter().map(check).collect() }
    }

    fn add_to(&self, catalog: &mut Catalog, path: &Path) {
        for ScannedEntry { entry, path_error } in &self.entries {
            let origin = Origin { file: path.to_owned(), index: entry.index };
            match (&entry.tool, path_error) {
                (Ok(tool), None) => catalog.add(tool.clone(), origin),
                (Err(error), _) | (Ok(_), Some(error)) => {
                    let name = entry.name.clone();
                    catalog.broken.push(Broken { name, origin, error: error.clone() });
                }
            }
        }
    }

    fn is_unchanged(&self, path: &Path) -> bool {
        is_certainly_same(self.fingerprint, Fingerprint::of(path))
            && self
                .entries
                .iter()
                .all(|scanned| find_path_error(&scanned.entry) == scanned.path_error)
    }
}

fn find_path_error(entry: &Entry) -> Option<ToolError> {
    match &entry.tool {
        Ok(tool) => tool.check_paths().err(),
        // The tool is broken already, and its entry has the reason.
        Err(_) => None,
    }
}

/// Metadata that changes whenever a file does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Fingerprint {
    file: FileId,
    size: u64,
    /// The time since 1970 of its last change.
    changed: Duration,
}

impl Fingerprint {
    /// `None` if the file cannot be examined, or has changed so recently that a second write could
    /// get the same timestamp.
    fn of(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok()?;
        let changed = change_time(path, &metadata)?;
        if UNIX_EPOCH.elapsed().ok()?.as_secs().abs_diff(changed.as_secs()) <= TIMESTAMP_RESOLUTION
        {
            return None;
        }
        Some(Self { file: FileId::at(path)?, size: metadata.len(), changed })
    }
}

/// A file with no fingerprint counts as changed.
fn is_certainly_same(old: Option<Fingerprint>, new: Option<Fingerprint>) -> bool {
    old.is_some() && old == new
}
