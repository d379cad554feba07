//! A tool's definition, parsed and checked field by field.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use unwedge_cli_common::{clip, limits};
use unwedge_tokio::{Background, Detached, parse_size};

use super::builtin::Builtin;
use super::error::{ToolError, tool_error};
use super::fields::Fields;
use super::handler::Handler;
use super::schema::{Schema, check_depth};
use super::searchers;

const MAX_NAME: usize = 100;
const MAX_DESCRIPTION: usize = 1000;

/// A table has no booleans, and people have several words for them.
const YES: &[&str] = &["true", "1", "yes", "on"];
const NO: &[&str] = &["false", "0", "no", "off"];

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
    pub detached: Detached,
    pub max_memory: Option<u64>,
    pub pty: bool,
    /// The fields that mean nothing here, such as a table's other columns.
    pub ignored: Vec<String>,
}

impl Definition {
    /// Relative paths start at `folder`. It does not look at the disk: see [`Self::check_paths`].
    pub fn parse(value: &Value, folder: &Path) -> Result<Self, ToolError> {
        let fields = Fields::of(value)?;
        check_depth(value)?;
        let ignored = fields.unknown()?;
        let name = fields.required("name")?;
        check_name(name)?;
        let description = fields.required("description")?;
        if description.chars().count() > MAX_DESCRIPTION {
            return Err(tool_error!("description is longer than {MAX_DESCRIPTION} characters"));
        }
        let arguments = [&["arguments"], YES].concat();
        let none = [&["none"], NO].concat();
        let stdin =
            fields.choice("stdin", &[(Stdin::Arguments, &arguments), (Stdin::None, &none)])?;
        let background = [(Background::Kill, &["kill"][..]), (Background::Keep, &["keep"])];
        let detached = [
            (Detached::Auto, &["auto"][..]),
            (Detached::Kill, &["kill"]),
            (Detached::Keep, &["keep"]),
        ];
        let handler = handler(fields, folder)?;
        if stdin.is_none() {
            searchers::check(&handler)?;
        }
        Ok(Self {
            name: name.into(),
            description: description.into(),
            schema: Schema::parse(fields.get("input_schema"))?,
            handler,
            timeout: fields.quantity("timeout", limits::parse_timeout)?,
            max_output: fields.quantity("max_output", parse_size)?,
            cwd: fields.text("cwd")?.map(|cwd| resolve(folder, cwd)),
            env: variables(fields)?,
            stdin,
            background: fields.choice("background", &background)?.unwrap_or(Background::Kill),
            detached: fields.choice("detached", &detached)?.unwrap_or(Detached::Auto),
            max_memory: fields.quantity("max_memory", limits::parse_memory)?,
            pty: fields.choice("pty", &[(true, YES), (false, NO)])?.unwrap_or(false),
            ignored,
        })
    }

    /// Whether the script and the working folder are there now.
    pub fn check_paths(&self) -> Result<(), ToolError> {
        if let Some(cwd) = self.cwd.as_ref().filter(|cwd| !cwd.is_dir()) {
            return Err(tool_error!("cwd {} is not a folder", cwd.display()));
        }
        self.handler.check()
    }
}

fn handler(fields: Fields<'_>, folder: &Path) -> Result<Handler, ToolError> {
    let kind = fields.text("handler_type")?.unwrap_or("shell");
    match &*kind.trim().to_ascii_lowercase() {
        "script" => {
            let path = fields.required("handler_path")?;
            let is_relative = resolve(Path::new(""), path).is_relative();
            let base = if is_relative { Some(folder.into()) } else { None };
            Ok(Handler::Script(resolve(folder, path), base))
        }
        "shell" => match fields.required("handler_code") {
            Ok(code) if code.contains('\0') => Err(tool_error!("handler_code holds a NUL")),
            Ok(code) if code.len() >= Handler::MAX_WORD => {
                Err(tool_error!("handler_code must be under 128 KiB; move it into a script"))
            }
            Err(error) if fields.get("handler_path").is_some() => {
                Err(tool_error!(r#"{error}; to run handler_path, set handler_type to "script""#))
            }
            code => Ok(Handler::Shell(code?.into())),
        },
        _ => Err(tool_error!(
            r#"handler_type must be "shell" or "script", not {:?}"#,
            clip(kind, 40)
        )),
    }
}

fn variables(fields: Fields<'_>) -> Result<Vec<String>, ToolError> {
    let name = |item: &Value| {
        let name = item.as_str().filter(|name| !name.is_empty());
        name.filter(|name| !name.contains(['=', '\0', ' ', ','])).map(str::to_owned)
    };
    let names = match fields.get("env") {
        Some(Value::Array(items)) => items.iter().map(name).collect(),
        one => one.into_iter().map(name).collect::<Option<_>>(),
    };
    names.ok_or_else(|| tool_error!(r#"env must be a list of names to pass on, like ["GH_TOKEN"]"#))
}

pub fn name_of(tool: &Value) -> Option<String> {
    Some(Fields::of(tool).ok()?.get("name")?.as_str()?.into())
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
