//! Registers and unregisters tools in the folder.
//!
//! Each change is one rename or unlink, and a file with a broken tool in it is never touched.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};
use serde_json::Value;

use super::catalog::{Catalog, Origin};
use super::definition::Definition;
use super::error::{ToolError, tool_error};
use super::fields::Fields;
use super::file::{self, Format};
use super::source::Source;
use super::text;

impl Source {
    /// Saves a tool, in place of a sound one with its name. Tells where, and whether there was one.
    pub fn register(&mut self, given: &Value) -> Result<(PathBuf, bool), ToolError> {
        let tool = Definition::parse(given, self.path())?;
        tool.check_paths()?;
        let text = format!("{:#}", Fields::of(given)?.known());
        fs::create_dir_all(self.path()).map_err(|error| cannot_change(self.path(), &error))?;
        let (_lock, catalog) = (lock(self.path())?, self.scan());
        match editable(&catalog, &tool.name)? {
            Some(origin) if Format::of(&origin.file) == Some(Format::Toml) => Err(tool_error!(
                "it is defined in {origin}; edit that file, or unregister it first"
            )),
            Some(origin) => replace(origin, Some(&text)).map(|()| (origin.file.clone(), true)),
            None => {
                let (mut path, mut copies) = (self.path().join(format!("{}.json", tool.name)), 1);
                while path.symlink_metadata().is_ok() {
                    refuse_if_broken(&catalog, &path)?;
                    copies += 1;
                    path.set_file_name(format!("{}-{copies}.json", tool.name));
                }
                write(&path, &text).map(|()| (path, false))
            }
        }
    }

    /// Removes a sound tool, but not its script.
    pub fn unregister(&mut self, name: &str) -> Result<(), ToolError> {
        let (_lock, catalog) = (lock(self.path())?, self.scan());
        let origin = editable(&catalog, name)?;
        replace(origin.ok_or_else(|| tool_error!("there is no such tool"))?, None)
    }
}

/// Where the tool with this name is, unless that is for the operator to mend.
fn editable<'a>(catalog: &'a Catalog, name: &str) -> Result<Option<&'a Origin>, ToolError> {
    if let Some(broken) = catalog.broken_named(name) {
        refuse_if_broken(catalog, &broken.origin.file)?;
    }
    let Some(served) = catalog.served.get(name) else { return Ok(None) };
    refuse_if_broken(catalog, &served.origin.file).map(|()| Some(&served.origin))
}

fn refuse_if_broken(catalog: &Catalog, file: &Path) -> Result<(), ToolError> {
    catalog.broken.iter().find(|broken| broken.origin.file == file).map_or(Ok(()), |broken| {
        Err(tool_error!("a file with a broken tool is left for the operator to mend ({broken})"))
    })
}

/// The other tools of an array keep their text.
fn replace(Origin { file, index }: &Origin, tool: Option<&str>) -> Result<(), ToolError> {
    let text = match *index {
        None => tool.map(str::to_owned),
        Some(index) => {
            let old = text::read(file)?;
            let keep = |(at, part)| if at == index { tool } else { Some(part) };
            let parts: Vec<_> =
                file::elements(&old)?.into_iter().enumerate().filter_map(keep).collect();
            (!parts.is_empty()).then(|| format!("[{}]", parts.join(",\n")))
        }
    };
    match text {
        Some(text) => write(file, &text),
        None => fs::remove_file(file).map_err(|error| cannot_change(file, &error)),
    }
}

fn write(path: &Path, text: &str) -> Result<(), ToolError> {
    if text.len() >= text::MAX_FILE_BYTES {
        return Err(tool_error!("{} would be too large to load", path.display()));
    }
    let folder = path.parent().unwrap_or(path);
    let attempt = || {
        // Its name is hidden, so no scan sees it.
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(draft, "{text}")?;
        if let Ok(old) = fs::metadata(path) {
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(folder)?.sync_all()
    };
    attempt().map_err(|error| cannot_change(path, &error))
}

/// Keeps out other servers that share the folder.
fn lock(folder: &Path) -> Result<File, ToolError> {
    let handle = File::open(folder).map_err(|error| cannot_change(folder, &error))?;
    for _ in 0..500 {
        match flock(&handle, FlockOperation::NonBlockingLockExclusive) {
            Err(rustix::io::Errno::WOULDBLOCK) => std::thread::sleep(Duration::from_millis(10)),
            // Some network file systems have no locks.
            _ => return Ok(handle),
        }
    }
    Err(tool_error!("another process keeps {} locked; try again", folder.display()))
}

fn cannot_change(path: &Path, error: &io::Error) -> ToolError {
    tool_error!("cannot change {}: {error}", path.display())
}
