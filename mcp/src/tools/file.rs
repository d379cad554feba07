//! Parses a JSON or TOML file into entries. An error in one does not affect the others.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;
use unwedge_cli_common::clip;

use super::definition::{self, Definition};
use super::error::{ToolError, tool_error};
use super::{schema, text};

const MAX_ENTRIES: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Toml,
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        match &*path.extension()?.to_str()?.to_ascii_lowercase() {
            "json" => Some(Self::Json),
            "toml" => Some(Self::Toml),
            _ => None,
        }
    }
}

/// What was meant to be one tool.
#[derive(Debug)]
pub struct Entry {
    /// As far as it can be told.
    pub name: Option<String>,
    /// Its place in an array.
    pub index: Option<usize>,
    pub tool: Result<Arc<Definition>, ToolError>,
}

pub fn load(path: &Path) -> Vec<Entry> {
    entries(path).unwrap_or_else(|error| vec![Entry { name: None, index: None, tool: Err(error) }])
}

fn entries(path: &Path) -> Result<Vec<Entry>, ToolError> {
    let text = text::read(path)?;
    let format =
        Format::of(path).ok_or_else(|| tool_error!("its name must end in .json or .toml"))?;
    if text.trim().is_empty() {
        // That is what `sqlite3 -json` prints for an empty table.
        return if format == Format::Json {
            Ok(Vec::new())
        } else {
            Err(tool_error!("the file is empty"))
        };
    }
    let folder = path.parent().unwrap_or(path);
    let entry = |index, source: &str, value: Result<Value, ToolError>| Entry {
        name: (value.as_ref().map_or_else(|_| name_in(source), definition::name_of))
            .map(|name| clip(&name, 120)),
        index,
        tool: value.and_then(|value| Definition::parse(&value, folder)).map(Arc::new),
    };
    let json = |index, part: &str| {
        let value = serde_json::from_str(part).map_err(|error| json_error(&text, part, &error));
        entry(index, part, value)
    };
    if format == Format::Toml {
        let value = toml::from_str(&text).map_err(|error: toml::de::Error| {
            syntax_error("TOML", &text, error.span().map_or(0, |span| span.start), error.message())
        });
        return Ok(vec![entry(None, &text, value)]);
    }
    if !text.trim_start().starts_with('[') {
        return Ok(vec![json(None, &text)]);
    }
    let (parts, damage) = match elements(&text) {
        Ok(parts) => (parts, None),
        Err(error) => (salvage(&text), Some(error)),
    };
    if parts.len() > MAX_ENTRIES {
        return Err(tool_error!("the file holds too many tools: the limit is {MAX_ENTRIES}"));
    }
    // Damage between the elements shows in none of them.
    let damage = damage.filter(|_| parts.iter().all(|part| is_json(part)));
    let tools = parts.iter().enumerate().map(|(index, part)| json(Some(index), part));
    Ok(tools.chain(damage.map(|error| entry(None, "", Err(error)))).collect())
}

/// The text of each element of a JSON array.
pub fn elements(text: &str) -> Result<Vec<&str>, ToolError> {
    let parts: Vec<&RawValue> =
        serde_json::from_str(text).map_err(|error| json_error(text, text, &error))?;
    Ok(parts.into_iter().map(RawValue::get).collect())
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<&RawValue>(text).is_ok()
}

/// The outermost `{…}` of an array that has a syntax error, so that one slip costs one tool.
fn salvage(text: &str) -> Vec<&str> {
    let (mut parts, mut rest) = (Vec::new(), text);
    while let Some(at) = rest.find(['{', '/', '#']).filter(|_| parts.len() <= MAX_ENTRIES) {
        let indent = rest[..at].rsplit('\n').next().map_or(0, str::len);
        rest = &rest[at..];
        // What somebody tried to comment out must not be served.
        let past = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let length = match rest.as_bytes() {
            [b'{', ..] => object_length(rest, indent),
            [b'/', b'*', ..] => past("*/"),
            _ => past("\n"),
        };
        parts.extend(rest.starts_with('{').then(|| &rest[..length]));
        rest = &rest[length..];
    }
    parts
}

/// Up to the matching brace or, if that was lost, up to a line that opens an object as far left.
fn object_length(text: &str, indent: usize) -> usize {
    let (mut depth, mut quoted, mut escaped) = (0, false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            // No string spans lines, so a missing quote spoils only its own.
            b'\n' => {
                let next = text[at + 1..].bytes().take(indent + 1).find(|c| !b" \t".contains(c));
                if next == Some(b'{') {
                    return at;
                }
                (quoted, escaped) = (false, false);
            }
            _ if escaped => escaped = false,
            b'\\' => escaped = quoted,
            b'"' => quoted = !quoted,
            b'{' if !quoted => depth += 1,
            b'}' if !quoted && depth == 1 => return at + 1,
            b'}' if !quoted => depth -= 1,
            _ => {}
        }
    }
    text.len()
}

/// Words an error in `part`, a slice of `text`, with its place in the whole.
fn json_error(text: &str, part: &str, error: &serde_json::Error) -> ToolError {
    let before: usize =
        part.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let at = part.as_ptr().addr() - text.as_ptr().addr() + before;
    let at = at + error.column().saturating_sub(1);
    let error = error.to_string();
    let cause = match error.rsplit_once(" at line ").map_or(&*error, |(cause, _)| cause) {
        "recursion limit exceeded" => return schema::too_deep(),
        cause => cause,
    };
    syntax_error("JSON", text, at, cause)
}

/// A parser's own words say little about what comes with text pasted from a chat or a web page.
fn syntax_error(format: &str, text: &str, offset: usize, cause: &str) -> ToolError {
    let at = (0..=offset.min(text.len())).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
    let (before, rest) = text.split_at(at);
    let lead = before.rsplit('\n').next().unwrap_or_default();
    let cause = match rest.chars().next() {
        _ if lead.starts_with("```") || rest.starts_with("```") => "remove the Markdown fence",
        Some('/' | '#') if format == "JSON" => "JSON has no comments",
        Some('\u{a0}') => "replace the no-break space with a plain one",
        Some('“' | '”') => "replace the curly quotes with plain ones",
        _ => cause,
    };
    let (line, column) = (before.matches('\n').count() + 1, lead.chars().count() + 1);
    tool_error!("invalid {format} at line {line}, column {column}: {cause}")
}

/// A guess at the name in text that does not parse.
fn name_in(source: &str) -> Option<String> {
    source.match_indices("name").find_map(|(at, key)| {
        let is_key = source[..at].chars().next_back().is_none_or(|c| "\"\n".contains(c));
        let rest = source[at + key.len()..].trim_start_matches(['"', ' ']);
        let value = rest.strip_prefix([':', '='])?.trim_start().strip_prefix('"')?;
        value.split(['"', '\n']).next().filter(|_| is_key).map(str::to_owned)
    })
}
