//! Saves and removes tools in the folder, for `register_tool` and `unregister_tool`.
//!
//! - Each change is one rename or one unlink, so a crash or another reader never sees half of it.
//! - Servers that share the folder take turns, by a lock on it, if its file system has locks.
//! - A user's editor takes no lock. So just before a tool is replaced or removed, its file is read
//!   again, and the change fails if the tool is no longer where the scan has found it. Only a save
//!   between that read and the rename can still be lost.
//! - A file in which the scan has found a broken tool is not rewritten or deleted, since that could
//!   lose what its author has written.
//! - If a tool's file is a symbolic link, the link is replaced or removed, and not its target.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use tempfile::NamedTempFile;
use unwedge_adapter::internal::{FileLock, sync_folder};

use super::catalog::{Broken, Catalog, Origin};
use super::definition::{Definition, unchecked_name};
use super::error::{ToolError, tool_error};
use super::fields::Fields;
use super::file::{self, Format, text};
use super::source::Source;

/// The folder's lock is tried this often, with this pause in between: for 5 s in all. That is
/// a generous guess at the time that another server needs for a scan and a write.
const LOCK_ATTEMPTS: usize = 500;
const LOCK_RETRY_PAUSE: Duration = Duration::from_millis(10);

/// The result of [`Source::register`].
#[derive(Debug)]
pub struct Registered {
    /// The file that holds the tool.
    pub file: PathBuf,
    /// Whether the tool has replaced one with the same name.
    pub has_replaced: bool,
}

impl Source {
    /// Saves the tool that has these `fields` as `NAME.json`. If a JSON file has a tool with that
    /// name already, the new one takes its position there.
    pub fn register(&mut self, fields: &Value) -> Result<Registered, ToolError> {
        let tool = Definition::parse(fields, self.path())?;
        tool.check_paths()?;
        let json = format!("{:#}", Fields::of(fields)?.to_canonical());

        fs::create_dir_all(self.path()).map_err(|error| cannot_change(self.path(), &error))?;
        let _lock = lock_folder(self.path())?;
        let catalog = self.scan();

        let Some(origin) = find_editable(&catalog, &tool.name)? else {
            let file = free_file_name(&catalog, self.path(), &tool.name)?;
            write_file(&file, &json)?;
            return Ok(Registered { file, has_replaced: false });
        };
        // Tools are saved only as JSON, which cannot go into a `.toml` file.
        if Format::of(&origin.file) == Some(Format::Toml) {
            return Err(tool_error!(
                "it is defined in {origin}; edit that file, or unregister it first"
            ));
        }
        replace_tool(origin, &tool.name, &json)?;
        Ok(Registered { file: origin.file.clone(), has_replaced: true })
    }

    /// Removes the tool `name` from its file, and the file if that was its last tool. If the
    /// tool runs a script (its `handler_path`), that script is not deleted.
    pub fn unregister(&mut self, name: &str) -> Result<(), ToolError> {
        let _lock = lock_folder(self.path())?;
        let catalog = self.scan();
        match find_editable(&catalog, name)? {
            Some(origin) => remove_tool(origin, name),
            None => Err(tool_error!("there is no such tool")),
        }
    }
}

/// Where the tool `name` is defined, if anywhere. This fails if a tool with that name is broken, or
/// shares its file with a broken one.
fn find_editable<'a>(catalog: &'a Catalog, name: &str) -> Result<Option<&'a Origin>, ToolError> {
    if let Some(broken) = catalog.broken_named(name) {
        return Err(left_to_operator(broken));
    }
    let Some(served) = catalog.served.get(name) else { return Ok(None) };
    check_has_no_broken_tool(catalog, &served.origin.file)?;
    Ok(Some(&served.origin))
}

fn check_has_no_broken_tool(catalog: &Catalog, file: &Path) -> Result<(), ToolError> {
    match catalog.broken.iter().find(|broken| broken.origin.file == file) {
        Some(broken) => Err(left_to_operator(broken)),
        None => Ok(()),
    }
}

fn left_to_operator(broken: &Broken) -> ToolError {
    tool_error!("a file with a broken tool is left for the operator to mend ({broken})")
}

/// The first of `NAME.json`, `NAME-2.json` and so on that does not exist. This fails at a broken
/// file among those, which may well hold a tool with this name.
fn free_file_name(catalog: &Catalog, folder: &Path, name: &str) -> Result<PathBuf, ToolError> {
    let mut path = folder.join(format!("{name}.json"));
    let mut number = 1;
    while path.symlink_metadata().is_ok() {
        check_has_no_broken_tool(catalog, &path)?;
        number += 1;
        path.set_file_name(format!("{name}-{number}.json"));
    }
    Ok(path)
}

/// Puts `json` in place of the tool `name`, which a scan has found at `origin`. The other tools of
/// an array keep their exact text.
fn replace_tool(origin: &Origin, name: &str, json: &str) -> Result<(), ToolError> {
    let Some(index) = origin.index else {
        check_holds_only(&origin.file, name)?;
        return write_file(&origin.file, json);
    };

    let old_text = text::read(&origin.file)?;
    let mut elements = file::array_elements(&old_text)?;
    if !has_tool_at(&elements, index, name) {
        return Err(changed_since_scan(&origin.file));
    }
    elements[index] = json;
    write_array(&origin.file, &elements)
}

/// Removes the tool `name`, which a scan has found at `origin`.
fn remove_tool(origin: &Origin, name: &str) -> Result<(), ToolError> {
    let Some(index) = origin.index else {
        check_holds_only(&origin.file, name)?;
        return remove_file(&origin.file);
    };

    let old_text = text::read(&origin.file)?;
    let mut elements = file::array_elements(&old_text)?;
    if !has_tool_at(&elements, index, name) {
        return Err(changed_since_scan(&origin.file));
    }
    elements.remove(index);
    write_array(&origin.file, &elements)
}

/// Fails unless the file at `path` still holds the tool `name` and no other.
fn check_holds_only(path: &Path, name: &str) -> Result<(), ToolError> {
    match &file::load(path)[..] {
        [only] if only.name.as_deref() == Some(name) => Ok(()),
        _ => Err(changed_since_scan(path)),
    }
}

/// Whether the array with these `elements` has the tool `name` at `index`.
fn has_tool_at(elements: &[&str], index: usize, name: &str) -> bool {
    let Some(element) = elements.get(index) else { return false };
    serde_json::from_str(element).is_ok_and(|tool: Value| unchecked_name(&tool) == Some(name))
}

fn changed_since_scan(path: &Path) -> ToolError {
    tool_error!("{} has just been changed by another program; try again", path.display())
}

/// Writes an array of tools, or removes the file if there are none.
fn write_array(path: &Path, elements: &[&str]) -> Result<(), ToolError> {
    if elements.is_empty() {
        return remove_file(path);
    }
    write_file(path, &format!("[{}]", elements.join(",\n")))
}

fn remove_file(path: &Path) -> Result<(), ToolError> {
    fs::remove_file(path).map_err(|error| cannot_change(path, &error))
}

fn write_file(path: &Path, content: &str) -> Result<(), ToolError> {
    if content.len() + "\n".len() > text::MAX_FILE_BYTES {
        return Err(tool_error!("{} would be too large to load", path.display()));
    }
    write_atomically(path, content).map_err(|error| cannot_change(path, &error))
}

/// Writes `content` and a line feed, durably. A file that is replaced keeps its permissions.
fn write_atomically(path: &Path, content: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    // The draft's name starts with a dot, so no scan sees it.
    let mut draft = NamedTempFile::new_in(folder)?;
    writeln!(draft, "{content}")?;
    // With no old file to copy them from, the permissions stay the draft's: for its owner only.
    if let Ok(old) = fs::metadata(path) {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_all()?;

    draft.persist(path)?;
    sync_folder(folder)
}

/// Keeps other servers from changing `folder`, until the result is dropped.
fn lock_folder(folder: &Path) -> Result<FileLock, ToolError> {
    for _ in 0..LOCK_ATTEMPTS {
        match FileLock::try_folder(folder).map_err(|error| cannot_change(folder, &error))? {
            Some(lock) => return Ok(lock),
            None => std::thread::sleep(LOCK_RETRY_PAUSE),
        }
    }
    Err(tool_error!("another process keeps {} locked; try again", folder.display()))
}

fn cannot_change(path: &Path, error: &io::Error) -> ToolError {
    tool_error!("cannot change {}: {error}", path.display())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn tool(name: &str) -> Value {
        json!({"name": name, "description": "A tool", "handler_code": "true"})
    }

    #[test]
    fn a_tool_that_has_moved_since_the_scan_is_neither_replaced_nor_removed() {
        let pair = json!([tool("other"), tool("target")]);
        for (scanned, edited) in [
            (pair.clone(), json!([tool("target"), tool("other")])),
            (pair, json!([tool("target")])),
            (tool("target"), tool("other")),
            (tool("target"), json!([tool("target"), tool("other")])),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("tools.json");
            fs::write(&path, scanned.to_string()).unwrap();
            let catalog = Source::new(folder.path()).scan();
            let origin = &catalog.served["target"].origin;

            fs::write(&path, edited.to_string()).unwrap();
            let refusal = Err(changed_since_scan(&path));
            assert_eq!(replace_tool(origin, "target", &tool("target").to_string()), refusal);
            assert_eq!(remove_tool(origin, "target"), refusal);
            assert_eq!(fs::read_to_string(&path).unwrap(), edited.to_string());
        }
    }
}
