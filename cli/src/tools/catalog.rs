//! Scans a folder or a file into a catalog of its sound and broken tools.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fmt, fs, io};

use serde_json::{Value, json};
use unwedge_tokio::Inert;

use super::definition::{Definition, resolve};
use super::error::{ToolError, tool_error};
use super::file::{self, Entry, Format};

/// Where a tool is written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub file: PathBuf,
    /// Its place in an array.
    pub index: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Served {
    pub tool: Arc<Definition>,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Broken {
    pub name: Option<String>,
    pub origin: Origin,
    pub error: ToolError,
}

#[derive(Debug, Default)]
pub struct Catalog {
    pub served: BTreeMap<String, Served>,
    pub broken: Vec<Broken>,
}

impl Catalog {
    /// Whether a client would see the same list.
    pub fn lists_as(&self, other: &Self) -> bool {
        let listing = |Served { tool, .. }: &Served| {
            (tool.name.clone(), tool.description.clone(), tool.schema.json().clone())
        };
        self.served.values().map(listing).eq(other.served.values().map(listing))
    }

    pub fn broken_named(&self, name: &str) -> Option<&Broken> {
        self.broken.iter().find(|broken| broken.name.as_deref() == Some(name))
    }

    /// What `tools check --json` and `list_dynamic_tools` give.
    pub fn to_json(&self) -> Value {
        let served = |Served { tool, origin }: &Served| {
            let mut entry = json!({
                "name": tool.name,
                "description": tool.description,
                "input_schema": **tool.schema.json(),
                "file": origin.file.to_string_lossy(),
            });
            if let warnings @ [_, ..] = &tool.warnings()[..] {
                entry["warnings"] = warnings.into();
            }
            entry
        };
        let broken = |Broken { name, origin, error }: &Broken| json!({"name": name, "file": origin.file.to_string_lossy(), "reason": error.0});
        json!({
            "tools": self.served.values().map(served).collect::<Value>(),
            "broken": self.broken.iter().map(broken).collect::<Value>(),
        })
    }

    /// Of two sound tools with one name, the first is served.
    fn add(&mut self, file: &Path, entry: &Entry) {
        let origin = Origin { file: file.into(), index: entry.index };
        let error = match entry.tool.clone().and_then(|tool| tool.check_paths().map(|()| tool)) {
            Err(error) => error,
            Ok(tool) => match self.served.get(&tool.name) {
                Some(first) => {
                    tool_error!("duplicate name: it is already defined in {}", first.origin)
                }
                None => {
                    return drop(self.served.insert(tool.name.clone(), Served { tool, origin }));
                }
            },
        };
        self.broken.push(Broken { name: entry.name.clone(), origin, error });
    }
}

/// A folder of tool files or one file, which can be scanned again cheaply.
#[derive(Debug)]
pub struct Source {
    path: PathBuf,
    files: BTreeMap<PathBuf, (Option<Fingerprint>, Vec<Entry>)>,
}

impl Source {
    pub fn new(path: &Path) -> Self {
        let path = resolve(Path::new(""), path);
        // Handlers may run in another folder.
        Self { path: std::path::absolute(&path).unwrap_or(path), files: BTreeMap::new() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The tools as they are now. Only files that may have changed are read.
    pub fn scan(&mut self) -> Catalog {
        let (mut known, mut catalog) = (std::mem::take(&mut self.files), Catalog::default());
        let paths = self.list().unwrap_or_else(|error| {
            let tool = Err(tool_error!("cannot read it: {error}"));
            catalog.add(&self.path, &Entry { name: None, index: None, tool });
            Vec::new()
        });
        for path in paths {
            let fingerprint = fingerprint(&path);
            let entries = match known.remove(&path) {
                Some((Some(old), entries)) if Some(old) == fingerprint => entries,
                _ => file::load(&path),
            };
            entries.iter().for_each(|entry| catalog.add(&path, entry));
            self.files.insert(path, (fingerprint, entries));
        }
        catalog
    }

    fn list(&self) -> io::Result<Vec<PathBuf>> {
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
        paths.sort();
        Ok(paths)
    }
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

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Inert(&self.file.to_string_lossy()).fmt(out)?;
        self.index.map_or(Ok(()), |index| write!(out, " (entry {})", index + 1))
    }
}

/// One line with the tool, the file and the cause.
impl fmt::Display for Broken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.name {
            write!(out, "tool {name:?} in ")?;
        }
        write!(out, "{}: {}", self.origin, Inert(&self.error.0))
    }
}
