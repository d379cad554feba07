//! A tool's definition, parsed and checked field by field.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use unwedge_cli_common::{clip, limits};
use unwedge_tokio::{Background, Detached, parse_size};

use super::builtin::Builtin;
use super::error::{ToolError, tool_error};
use super::fields::{Choice, Fields};
use super::handler::Handler;
use super::schema::{Schema, check_depth};
use super::{MAX_SHOWN_VALUE, search_shims};

/// A model reads each tool's name and description in every turn, so both are limited. The sizes are
/// generous guesses, and `docs/tool-files.md` promises the second. `ToolRun::make_result` relies on
/// a name being far shorter than the least budget of a result.
const MAX_NAME_LENGTH: usize = 100;
const MAX_DESCRIPTION_LENGTH: usize = 1000;

// A tool that was exported from a database has no booleans, so other words for them count too.
const BOOLEAN_CHOICES: &[Choice<bool>] = &[
    Choice { value: true, words: &["true", "1", "yes", "on"] },
    Choice { value: false, words: &["false", "0", "no", "off"] },
];
const STDIN_CHOICES: &[Choice<Stdin>] = &[
    Choice { value: Stdin::Arguments, words: &["arguments", "true", "1", "yes", "on"] },
    Choice { value: Stdin::None, words: &["none", "false", "0", "no", "off"] },
];
const BACKGROUND_CHOICES: &[Choice<Background>] = &[
    Choice { value: Background::Kill, words: &["kill"] },
    Choice { value: Background::Keep, words: &["keep"] },
];
const DETACHED_CHOICES: &[Choice<Detached>] = &[
    Choice { value: Detached::Auto, words: &["auto"] },
    Choice { value: Detached::Kill, words: &["kill"] },
    Choice { value: Detached::Keep, words: &["keep"] },
];

/// What a tool reads on stdin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stdin {
    /// The tool call's arguments, as JSON.
    Arguments,
    /// Nothing.
    None,
}

/// One tool, with the fields that its file gives it.
#[derive(Debug)]
pub struct Definition {
    pub name: String,
    pub description: String,
    pub schema: Schema,
    pub handler: Handler,
    /// `None` for the server's default.
    pub timeout: Option<Duration>,
    /// The bytes to keep of each stream. `None` for the server's default.
    pub max_output: Option<u64>,
    /// `None` for the server's own working folder.
    pub cwd: Option<PathBuf>,
    /// The names of the server's variables that the tool gets, besides the usual few.
    pub env: Vec<String>,
    /// If this is `None`, the tool gets its arguments on stdin, but `rg`, `ag` and `ack` are kept
    /// from searching them.
    pub stdin: Option<Stdin>,
    /// What becomes of the processes that the tool leaves running.
    pub background: Background,
    /// What becomes of the tool's daemons.
    pub detached: Detached,
    /// The bytes of memory for all of the tool's processes together.
    pub max_memory: Option<u64>,
    /// Whether the tool runs on a terminal.
    pub pty: bool,
    /// The names of the fields that have no meaning here, such as a database table's other columns.
    pub ignored: Vec<String>,
}

impl Definition {
    /// Parses a tool whose relative paths start at `folder`. Whether those paths exist can change
    /// while the tool's file does not, so that is left to [`Self::check_paths`].
    pub fn parse(tool: &Value, folder: &Path) -> Result<Self, ToolError> {
        let fields = Fields::of(tool)?;
        check_depth(tool)?;
        fields.check_names()?;

        let name = parse_name(fields)?;
        let description = parse_description(fields)?;
        let stdin = fields.choice("stdin", STDIN_CHOICES)?;
        let handler = parse_handler(fields, folder)?;
        // Only a tool that leaves `stdin` unset relies on the shims for `rg`, `ag` and `ack`.
        if stdin.is_none() {
            search_shims::check_not_bypassed(&handler)?;
        }

        Ok(Self {
            name,
            description,
            schema: Schema::parse(fields.get("input_schema"))?,
            handler,
            timeout: fields.quantity("timeout", limits::parse_timeout)?,
            max_output: fields.quantity("max_output", parse_size)?,
            cwd: fields.text("cwd")?.map(|cwd| folder.join(expand_home(cwd))),
            env: parse_env(fields)?,
            stdin,
            background: fields
                .choice("background", BACKGROUND_CHOICES)?
                .unwrap_or(Background::Kill),
            detached: fields.choice("detached", DETACHED_CHOICES)?.unwrap_or(Detached::Auto),
            max_memory: fields.quantity("max_memory", limits::parse_memory)?,
            pty: fields.choice("pty", BOOLEAN_CHOICES)?.unwrap_or(false),
            ignored: fields.unknown_names(),
        })
    }

    /// Checks that the tool's working folder and its script are there now.
    pub fn check_paths(&self) -> Result<(), ToolError> {
        if let Some(cwd) = &self.cwd
            && !cwd.is_dir()
        {
            return Err(tool_error!("cwd {} is not a folder", cwd.display()));
        }
        self.handler.check()
    }
}

/// The name that `tool` gives itself, whether or not it is valid.
pub fn unchecked_name(tool: &Value) -> Option<&str> {
    Fields::of(tool).ok()?.get("name")?.as_str()
}

/// Replaces a leading `~` by the home folder, since no shell does that for a path in a config file.
pub fn expand_home(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    if let Ok(rest) = path.strip_prefix("~")
        && let Some(home) = std::env::home_dir()
    {
        return home.join(rest);
    }
    path.to_owned()
}

fn parse_name(fields: Fields<'_>) -> Result<String, ToolError> {
    let name = fields.required("name")?;
    let is_allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '_');
    if !name.starts_with(|c: char| c.is_ascii_lowercase()) || !name.chars().all(is_allowed) {
        return Err(tool_error!("name must match [a-z][a-z0-9_]*, like disk_usage"));
    }
    if name.len() > MAX_NAME_LENGTH {
        return Err(tool_error!("name is longer than {MAX_NAME_LENGTH} characters"));
    }
    if name.parse::<Builtin>().is_ok() {
        return Err(tool_error!("the name is reserved for a built-in tool"));
    }
    Ok(name.into())
}

fn parse_description(fields: Fields<'_>) -> Result<String, ToolError> {
    let description = fields.required("description")?;
    if description.chars().count() > MAX_DESCRIPTION_LENGTH {
        return Err(tool_error!("description is longer than {MAX_DESCRIPTION_LENGTH} characters"));
    }
    Ok(description.into())
}

fn parse_handler(fields: Fields<'_>, folder: &Path) -> Result<Handler, ToolError> {
    let handler_type = fields.text("handler_type")?.unwrap_or("shell");
    match handler_type.trim().to_ascii_lowercase().as_str() {
        "shell" => parse_shell_handler(fields),
        "script" => {
            let path = expand_home(fields.required("handler_path")?);
            let relative_to = if path.is_relative() { Some(folder.to_owned()) } else { None };
            Ok(Handler::Script { path: folder.join(path), relative_to })
        }
        _ => Err(tool_error!(
            r#"handler_type must be "shell" or "script", not {:?}"#,
            clip(handler_type, MAX_SHOWN_VALUE)
        )),
    }
}

fn parse_shell_handler(fields: Fields<'_>) -> Result<Handler, ToolError> {
    let code = match fields.required("handler_code") {
        Ok(code) => code,
        Err(error) if fields.get("handler_path").is_some() => {
            return Err(tool_error!(
                r#"{error}; to run handler_path, set handler_type to "script""#
            ));
        }
        Err(error) => return Err(error),
    };

    // The code becomes one argument of `bash -c`.
    if code.contains('\0') {
        return Err(tool_error!("handler_code holds a NUL"));
    }
    if code.len() >= Handler::MAX_EXEC_STRING {
        return Err(tool_error!("handler_code must be under 128 KiB; move it into a script"));
    }
    Ok(Handler::Shell(code.into()))
}

/// `env` is a list of names, or a single name.
fn parse_env(fields: Fields<'_>) -> Result<Vec<String>, ToolError> {
    let items = match fields.get("env") {
        None => &[],
        Some(Value::Array(items)) => items.as_slice(),
        Some(single) => std::slice::from_ref(single),
    };

    let mut names = Vec::new();
    for item in items {
        match item.as_str() {
            // This also refuses `"KEY=value"`, and several names in one string such as `"A, B"`. No
            // variable has such a name, so nothing would be passed on.
            Some(name) if !name.is_empty() && !name.contains(['=', '\0', ' ', ',']) => {
                names.push(name.to_owned());
            }
            _ => {
                return Err(tool_error!(
                    r#"env must be a list of names to pass on, like ["GH_TOKEN"]"#
                ));
            }
        }
    }
    Ok(names)
}
