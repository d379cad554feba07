//! A tool's definition, parsed and checked field by field.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use unwedge_tokio::{Background, parse_size};

use super::builtin::Builtin;
use super::error::{ToolError, tool_error};
use super::handler::Handler;
use super::schema::{Schema, check_depth};
use crate::shared::flags;
use crate::shared::json::{Object, as_text};
use crate::shared::terminal::clip;

/// The fields of a tool file, in the order in which they are saved.
pub const FIELDS: [&str; 14] = [
    "name",
    "description",
    "input_schema",
    "handler_type",
    "handler_code",
    "handler_path",
    "timeout",
    "max_output",
    "cwd",
    "env",
    "stdin",
    "background",
    "max_memory",
    "pty",
];
const MAX_NAME: usize = 100;
const MAX_DESCRIPTION: usize = 1000;

/// What a handler reads on stdin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stdin {
    Arguments,
    None,
}

#[derive(Debug)]
pub struct Definition {
    pub name: String,
    pub description: String,
    pub schema: Schema,
    pub handler: Handler,
    pub timeout: Option<Duration>,
    pub max_output: Option<u64>,
    pub cwd: Option<PathBuf>,
    pub env: Vec<String>,
    pub stdin: Option<Stdin>,
    pub background: Background,
    pub max_memory: Option<u64>,
    pub pty: bool,
    /// Errors in `stdin`, `background`, `max_memory` and `pty`. The tool is served without that field,
    /// as a stored file may have another use for its name.
    pub unusable: Vec<ToolError>,
    /// The fields that mean nothing here: a table's other columns, or slips.
    pub ignored: Vec<String>,
}

impl Definition {
    /// Relative paths start at `folder`. It does not look at the disk: see [`Self::check_paths`].
    pub fn parse(value: &Value, folder: &Path) -> Result<Self, ToolError> {
        let fields = value.as_object().map(Fields);
        let fields = fields.ok_or_else(|| tool_error!("a tool must be an object with a name"))?;
        check_depth(value)?;
        let name = fields.required("name")?;
        check_name(name)?;
        let description = fields.required("description")?;
        if description.chars().count() > MAX_DESCRIPTION {
            return Err(tool_error!("description is longer than {MAX_DESCRIPTION} characters"));
        }
        let unknown = fields.0.keys().filter(|key| !FIELDS.iter().any(|field| spells(key, field)));
        let stdin =
            fields.choice("stdin", [("arguments", Stdin::Arguments), ("none", Stdin::None)]);
        let background =
            fields.choice("background", [("kill", Background::Kill), ("keep", Background::Keep)]);
        let max_memory = fields.quantity("max_memory", flags::memory);
        // A table has no booleans.
        let pty =
            fields.choice("pty", [("true", true), ("false", false), ("1", true), ("0", false)]);
        let unusable = [
            stdin.as_ref().err(),
            background.as_ref().err(),
            max_memory.as_ref().err(),
            pty.as_ref().err(),
        ];
        Ok(Self {
            unusable: unusable.into_iter().flatten().cloned().collect(),
            stdin: stdin.ok().flatten(),
            background: background.ok().flatten().unwrap_or(Background::Kill),
            max_memory: max_memory.ok().flatten(),
            pty: pty == Ok(Some(true)),
            name: name.into(),
            description: description.into(),
            schema: Schema::parse(fields.get("input_schema"))?,
            handler: fields.handler(folder)?,
            timeout: fields.quantity("timeout", flags::timeout)?,
            max_output: fields.quantity("max_output", parse_size)?,
            cwd: fields.text("cwd")?.map(|cwd| resolve(folder, cwd)),
            env: fields.variables()?,
            ignored: unknown.map(|key| clip(key, 100)).collect(),
        })
    }

    /// Whether the script and the working folder are there now.
    pub fn check_paths(&self) -> Result<(), ToolError> {
        if let Some(cwd) = self.cwd.as_ref().filter(|cwd| !cwd.is_dir()) {
            return Err(tool_error!("cwd {} is not a folder", cwd.display()));
        }
        self.handler.check()
    }

    /// A warning for each field that is unusable.
    pub fn ignored(&self) -> impl Iterator<Item = String> {
        self.unusable.iter().map(|error| format!("{error}, so it is ignored"))
    }

    /// What is likely to go wrong, though the tool is served.
    pub fn warnings(&self) -> Vec<String> {
        let searches = self.stdin.is_none() && self.handler.may_search_stdin();
        let searches = searches.then(|| {
            r#"rg, ag and ack search the arguments on stdin, not the folder; set stdin = "none""#.into()
        });
        self.ignored().chain(self.schema.warnings()).chain(searches).collect()
    }
}

#[derive(Clone, Copy)]
struct Fields<'a>(&'a Object);

impl<'a> Fields<'a> {
    /// A table's unused columns are null or blank.
    fn get(self, field: &str) -> Option<&'a Value> {
        let respelled = || Some(self.0.iter().find(|(key, _)| spells(key, field))?.1);
        let value = self.0.get(field).or_else(respelled)?;
        let blank = value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty());
        (!blank).then_some(value)
    }

    fn text(self, field: &str) -> Result<Option<&'a str>, ToolError> {
        let Some(value) = self.get(field) else { return Ok(None) };
        value.as_str().map(Some).ok_or_else(|| tool_error!("{field} must be a string"))
    }

    fn required(self, field: &str) -> Result<&'a str, ToolError> {
        self.text(field)?.ok_or_else(|| tool_error!("{field} is missing or empty"))
    }

    /// A number, or a string with a unit.
    fn quantity<T, E: std::fmt::Display>(
        self,
        field: &str,
        parse: fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ToolError> {
        let Some(text) = self.get(field).map(as_text) else { return Ok(None) };
        parse(&text).map(Some).map_err(|why| tool_error!("{field} {:?}: {why}", clip(&text, 40)))
    }

    /// One of some words, of which an error names the first two.
    fn choice<T: Copy, const N: usize>(
        self,
        field: &str,
        words: [(&str, T); N],
    ) -> Result<Option<T>, ToolError> {
        let Some(text) = self.get(field).map(as_text) else { return Ok(None) };
        let chosen = words.iter().find(|(word, _)| text.trim().eq_ignore_ascii_case(word));
        chosen.map(|&(_, value)| Some(value)).ok_or_else(|| {
            tool_error!(
                "{field} must be {:?} or {:?}, not {:?}",
                words[0].0,
                words[1].0,
                clip(&text, 40)
            )
        })
    }

    fn handler(self, folder: &Path) -> Result<Handler, ToolError> {
        let kind = self.text("handler_type")?.unwrap_or("shell");
        match &*kind.trim().to_ascii_lowercase() {
            "script" => {
                let path = self.required("handler_path")?;
                let is_relative = resolve(Path::new(""), path).is_relative();
                Ok(Handler::Script(resolve(folder, path), is_relative.then(|| folder.into())))
            }
            "shell" => match self.required("handler_code") {
                Ok(code) if code.contains('\0') => Err(tool_error!("handler_code holds a NUL")),
                Ok(code) if code.len() >= Handler::MAX_WORD => {
                    Err(tool_error!("handler_code must be under 128 KiB; move it into a script"))
                }
                Err(error) if self.get("handler_path").is_some() => Err(tool_error!(
                    r#"{error}; to run handler_path, set handler_type to "script""#
                )),
                code => Ok(Handler::Shell(code?.into())),
            },
            _ => Err(tool_error!(
                r#"handler_type must be "shell" or "script", not {:?}"#,
                clip(kind, 40)
            )),
        }
    }

    fn variables(self) -> Result<Vec<String>, ToolError> {
        let name = |item: &Value| {
            let name = item.as_str().filter(|name| !name.is_empty());
            name.filter(|name| !name.contains(['=', '\0', ' ', ','])).map(str::to_owned)
        };
        let names = match self.get("env") {
            Some(Value::Array(items)) => items.iter().map(name).collect(),
            one => one.into_iter().map(name).collect::<Option<_>>(),
        };
        names.ok_or_else(|| {
            tool_error!(r#"env must be a list of names to pass on, like ["GH_TOKEN"]"#)
        })
    }
}

/// Ignoring MCP's own `inputSchema` as an unknown field would silently drop a tool's checks.
fn spells(key: &str, field: &str) -> bool {
    let letters = |text: &str| text.replace(['_', '-', ' '], "").to_ascii_lowercase();
    letters(key) == letters(field)
}

pub fn name_of(tool: &Value) -> Option<String> {
    Some(Fields(tool.as_object()?).get("name")?.as_str()?.into())
}

fn check_name(name: &str) -> Result<(), ToolError> {
    let allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '_');
    if !name.starts_with(|c: char| c.is_ascii_lowercase()) || !name.chars().all(allowed) {
        Err(tool_error!("name must match [a-z][a-z0-9_]*, like disk_usage"))
    } else if name.len() > MAX_NAME {
        Err(tool_error!("name is longer than {MAX_NAME} characters"))
    } else if name.parse::<Builtin>().is_ok() {
        Err(tool_error!("the name is reserved for a built-in tool"))
    } else {
        Ok(())
    }
}

/// A path from a config file, where no shell has expanded a leading `~`.
pub fn resolve(base: &Path, path: impl AsRef<Path>) -> PathBuf {
    match (path.as_ref().strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => base.join(path),
    }
}
