//! Parses a tool file into entries, one for each tool. Each is sound or broken by itself.
//!
//! A TOML file holds one tool. A JSON file holds one tool, or an array of them. Each element of an
//! array is parsed on its own, and if the array has a syntax error, [`salvage`] finds its elements.

mod salvage;
mod syntax_error;
pub mod text;

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;
use unwedge_cli_common::clip;

use super::MAX_SHOWN_NAME;
use super::definition::{self, Definition};
use super::error::{ToolError, tool_error};

/// The most tools in one file. Without a limit, a file of `[1,1,1,…]` would give millions of broken
/// entries. The number is a generous guess.
const MAX_ENTRIES: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Toml,
}

impl Format {
    /// The format that the extension of `path` stands for.
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "json" => Some(Self::Json),
            "toml" => Some(Self::Toml),
            _ => None,
        }
    }
}

/// The part of a file that was meant to be one tool.
#[derive(Debug)]
pub struct Entry {
    /// The tool's name, if one can be made out.
    pub name: Option<String>,
    /// The entry's position, if the file holds an array.
    pub index: Option<usize>,
    pub tool: Result<Arc<Definition>, ToolError>,
}

impl Entry {
    /// Makes an entry from its `text`, and the result of parsing that as JSON or TOML.
    fn new(text: &str, parsed: Result<Value, ToolError>, folder: &Path) -> Self {
        let name = match &parsed {
            Ok(value) => definition::unchecked_name(value),
            Err(_) => salvage::guess_name(text),
        };
        let name = name.map(|name| clip(name, MAX_SHOWN_NAME));
        let tool = parsed.and_then(|value| Definition::parse(&value, folder));
        Self { name, index: None, tool: tool.map(Arc::new) }
    }

    /// An entry for an error that belongs to no one tool.
    fn for_whole_file(error: ToolError) -> Self {
        Self { name: None, index: None, tool: Err(error) }
    }
}

/// Reads and parses the file at `path`.
pub fn load(path: &Path) -> Vec<Entry> {
    match try_load(path) {
        Ok(entries) => entries,
        Err(error) => vec![Entry::for_whole_file(error)],
    }
}

fn try_load(path: &Path) -> Result<Vec<Entry>, ToolError> {
    let text = text::read(path)?;
    let folder = path.parent().unwrap_or(path);
    let is_blank = text.trim().is_empty();
    match Format::of(path) {
        None => Err(tool_error!("its name must end in .json or .toml")),
        Some(Format::Toml) if is_blank => Err(tool_error!("the file is empty")),
        Some(Format::Toml) => Ok(vec![parse_toml(&text, folder)]),
        // Tools may be exported from a database with `sqlite3 -json`, which prints nothing at all
        // for a table with no rows. So a blank JSON file is no error.
        Some(Format::Json) if is_blank => Ok(Vec::new()),
        Some(Format::Json) if text.trim_start().starts_with('[') => parse_json_array(&text, folder),
        Some(Format::Json) => Ok(vec![parse_json(&text, &text, folder)]),
    }
}

fn parse_toml(text: &str, folder: &Path) -> Entry {
    let parsed = toml::from_str(text).map_err(|error| syntax_error::in_toml(text, &error));
    Entry::new(text, parsed, folder)
}

/// Parses one tool, whose `tool_text` is a slice of `file_text`.
fn parse_json(file_text: &str, tool_text: &str, folder: &Path) -> Entry {
    let parsed = serde_json::from_str(tool_text)
        .map_err(|error| syntax_error::in_json(file_text, tool_text, &error));
    Entry::new(tool_text, parsed, folder)
}

fn parse_json_array(text: &str, folder: &Path) -> Result<Vec<Entry>, ToolError> {
    let (elements, array_error) = match array_elements(text) {
        Ok(elements) => (elements, None),
        // One more than the limit is enough to tell that there are too many.
        Err(error) => (salvage::find_objects(text, MAX_ENTRIES + 1), Some(error)),
    };
    if elements.len() > MAX_ENTRIES {
        return Err(tool_error!("the file holds too many tools: the limit is {MAX_ENTRIES}"));
    }

    let mut entries = Vec::new();
    for (index, element) in elements.iter().enumerate() {
        entries.push(Entry { index: Some(index), ..parse_json(text, element, folder) });
    }
    // If an element has a syntax error, its own entry reports that. If none has, the array's error
    // lies between the elements, as a missing comma does, and needs an entry of its own.
    if let Some(error) = array_error
        && elements.iter().all(|element| is_json(element))
    {
        entries.push(Entry::for_whole_file(error));
    }
    Ok(entries)
}

/// The text of each element of a JSON array.
pub fn array_elements(text: &str) -> Result<Vec<&str>, ToolError> {
    let elements: Vec<&RawValue> =
        serde_json::from_str(text).map_err(|error| syntax_error::in_json(text, text, &error))?;
    Ok(elements.into_iter().map(RawValue::get).collect())
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<&RawValue>(text).is_ok()
}
