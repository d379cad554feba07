//! The result of a scan: the tools that are served, and those that are broken.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};
use unwedge_tokio::Inert;

use super::definition::Definition;
use super::error::{ToolError, tool_error};

/// Where a tool is defined.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub file: PathBuf,
    /// The tool's position, from 0, if the file holds an array of tools.
    pub index: Option<usize>,
}

/// A tool that clients can list and call.
#[derive(Clone, Debug)]
pub struct Served {
    pub tool: Arc<Definition>,
    pub origin: Origin,
}

/// A tool, or a whole file, that cannot be served.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Broken {
    /// The tool's name, if one can be made out.
    pub name: Option<String>,
    pub origin: Origin,
    pub error: ToolError,
}

/// All tools of a [`Source`](super::Source).
#[derive(Debug, Default)]
pub struct Catalog {
    /// By name.
    pub served: BTreeMap<String, Served>,
    /// In the order of their files, and of their positions in those.
    pub broken: Vec<Broken>,
}

impl Catalog {
    /// Adds a sound tool. If one with its name is served already, the new one counts as broken.
    pub(super) fn add(&mut self, tool: Arc<Definition>, origin: Origin) {
        let name = tool.name.clone();
        if let Some(first) = self.served.get(&name) {
            let error = tool_error!("duplicate name: it is already defined in {}", first.origin);
            self.broken.push(Broken { name: Some(name), origin, error });
        } else {
            self.served.insert(name, Served { tool, origin });
        }
    }

    /// Whether `tools/list` would give the same for both catalogs.
    pub fn has_same_listing(&self, other: &Self) -> bool {
        let is_listed_alike = |one: &Definition, other: &Definition| {
            one.name == other.name
                && one.description == other.description
                && one.schema.json() == other.schema.json()
        };
        // Both maps are sorted by name, so equal lists pair up by position.
        let mut pairs = self.served.values().zip(other.served.values());
        self.served.len() == other.served.len()
            && pairs.all(|(one, other)| is_listed_alike(&one.tool, &other.tool))
    }

    pub fn broken_named(&self, name: &str) -> Option<&Broken> {
        self.broken.iter().find(|broken| broken.name.as_deref() == Some(name))
    }

    /// The output of `unwedge tools check --json` and of `list_dynamic_tools`:
    ///
    /// ```text
    /// {"tools": [{"name", "description", "input_schema", "file", "warnings"?}],
    ///  "broken": [{"name", "file", "reason"}]}
    /// ```
    pub fn to_json(&self) -> Value {
        let tools: Value = self.served.values().map(Served::to_json).collect();
        let broken: Value = self.broken.iter().map(Broken::to_json).collect();
        json!({"tools": tools, "broken": broken})
    }
}

impl Served {
    fn to_json(&self) -> Value {
        let mut entry = json!({
            "name": self.tool.name,
            "description": self.tool.description,
            "input_schema": **self.tool.schema.json(),
            "file": self.origin.file.to_string_lossy(),
        });
        let warnings = self.tool.schema.warnings();
        if !warnings.is_empty() {
            entry["warnings"] = warnings.into();
        }
        entry
    }
}

impl Broken {
    fn to_json(&self) -> Value {
        json!({
            "name": self.name,
            "file": self.origin.file.to_string_lossy(),
            "reason": self.error.message,
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // `Inert` escapes control characters, which a terminal would otherwise act on.
        Inert(&self.file.to_string_lossy()).fmt(out)?;
        if let Some(index) = self.index {
            write!(out, " (entry {})", index + 1)?;
        }
        Ok(())
    }
}

/// One line with the tool, the file and the reason.
impl fmt::Display for Broken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.name {
            write!(out, "tool {name:?} in ")?;
        }
        write!(out, "{}: {}", self.origin, Inert(&self.error.message))
    }
}
