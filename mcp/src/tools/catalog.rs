//! The sound and the broken tools of a folder or a file.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use unwedge_tokio::Inert;

use super::definition::Definition;
use super::error::{ToolError, tool_error};
use super::file::Entry;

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
            if let warnings @ [_, ..] = &tool.schema.warnings()[..] {
                entry["warnings"] = warnings.into();
            }
            entry
        };
        let broken = |Broken { name, origin, error }: &Broken| json!({"name": name, "file": origin.file.to_string_lossy(), "reason": error.message});
        json!({
            "tools": self.served.values().map(served).collect::<Value>(),
            "broken": self.broken.iter().map(broken).collect::<Value>(),
        })
    }

    /// Of two sound tools with one name, the first is served.
    pub(super) fn add(&mut self, file: &Path, entry: &Entry, paths: &Result<(), ToolError>) {
        let origin = Origin { file: file.into(), index: entry.index };
        let error = match entry.tool.clone().and_then(|tool| paths.clone().map(|()| tool)) {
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
        write!(out, "{}: {}", self.origin, Inert(&self.error.message))
    }
}
