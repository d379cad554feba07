//! The fields of a tool, however their names are spelt, and the slips among them.

use serde_json::Value;
use unwedge_cli_common::clip;
use unwedge_core::edit_distance;

use super::error::{ToolError, tool_error};
use crate::json::{Object, as_text};

/// The fields that say what a tool is, in the order in which they are saved.
const BASICS: [&str; 6] =
    ["name", "description", "input_schema", "handler_type", "handler_code", "handler_path"];
/// And then those that say how it runs.
pub const SETTINGS: [&str; 9] =
    ["timeout", "max_output", "cwd", "env", "stdin", "background", "detached", "max_memory", "pty"];
/// Other words for a setting, as their [`letters`].
const SYNONYMS: [(&str, &[&str]); 4] = [
    ("max_memory", &["memory"]),
    ("cwd", &["pwd", "workdir", "workingdir", "workingdirectory"]),
    ("env", &["environment", "envs", "envvars"]),
    ("pty", &["tty"]),
];
/// How other words for a limit begin, which may go on with a unit.
const STEMS: [(&str, &[&str]); 3] = [
    ("timeout", &["maxtime", "timelimit", "timeout"]),
    ("max_output", &["maxout", "outputlimit"]),
    ("max_memory", &["maxmem", "maxram", "memlimit", "memorylimit"]),
];
/// Tables that settings might be thought to go in.
const TABLES: [&str; 4] = ["config", "limits", "options", "settings"];

#[derive(Clone, Copy)]
pub struct Fields<'a>(&'a Object);

impl<'a> Fields<'a> {
    pub fn of(tool: &'a Value) -> Result<Self, ToolError> {
        tool.as_object()
            .map(Self)
            .ok_or_else(|| tool_error!("a tool must be an object with a name"))
    }

    /// A table's unused columns are null or blank.
    pub fn get(self, field: &str) -> Option<&'a Value> {
        let respelled = || Some(self.0.iter().find(|(key, _)| spells(key, field))?.1);
        let value = self.0.get(field).or_else(respelled)?;
        (!is_blank(value)).then_some(value)
    }

    pub fn text(self, field: &str) -> Result<Option<&'a str>, ToolError> {
        let Some(value) = self.get(field) else { return Ok(None) };
        value.as_str().map(Some).ok_or_else(|| tool_error!("{field} must be a string"))
    }

    pub fn required(self, field: &str) -> Result<&'a str, ToolError> {
        self.text(field)?.ok_or_else(|| tool_error!("{field} is missing or empty"))
    }

    /// A number, or a string with a unit.
    pub fn quantity<T, E: std::fmt::Display>(
        self,
        field: &str,
        parse: fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ToolError> {
        let Some(text) = self.get(field).map(as_text) else { return Ok(None) };
        parse(&text).map(Some).map_err(|why| tool_error!("{field} {:?}: {why}", clip(&text, 40)))
    }

    /// One of some values, each with the words for it. An error names the first of each.
    pub fn choice<T: Copy>(
        self,
        field: &str,
        choices: &[(T, &[&str])],
    ) -> Result<Option<T>, ToolError> {
        let Some(text) = self.get(field).map(as_text) else { return Ok(None) };
        for (value, words) in choices {
            if words.iter().any(|word| text.trim().eq_ignore_ascii_case(word)) {
                return Ok(Some(*value));
            }
        }
        let words = Vec::from_iter(choices.iter().map(|(_, words)| format!("{:?}", words[0])));
        Err(tool_error!("{field} must be {}, not {:?}", words.join(" or "), clip(&text, 40)))
    }

    /// Ours, under their own names and in their order.
    pub fn known(self) -> Value {
        all().filter_map(|field| Some((field, self.get(field)?.clone()))).collect()
    }

    /// The names of the others, such as a table's other columns. It fails if one looks meant for ours.
    pub fn unknown(self) -> Result<Vec<String>, ToolError> {
        let missing = Vec::from_iter(all().filter(|field| self.get(field).is_none()));
        for field in all() {
            let mut spellings =
                self.0.iter().filter(|(key, value)| spells(key, field) && !is_blank(value));
            if let Some((key, _)) = spellings.find(|(_, value)| Some(*value) != self.get(field)) {
                return Err(tool_error!("{field} is given twice, also as {:?}", clip(key, 100)));
            }
        }
        let mut unknown = Vec::new();
        for (key, value) in self.0.iter().filter(|(key, _)| !all().any(|field| spells(key, field)))
        {
            let key = clip(key, 100);
            if !is_blank(value)
                && let Some(field) = missing.iter().find(|field| is_near(&key, field))
            {
                return Err(tool_error!(
                    "{key:?} is no field, and would have no effect; did you mean {field}?"
                ));
            }
            if TABLES.contains(&&*letters(&key))
                && let Ok(table) = Self::of(value)
                && let Some(setting) =
                    SETTINGS.into_iter().find(|setting| table.get(setting).is_some())
            {
                return Err(tool_error!(
                    "{setting} is inside {key}, where it has no effect; move it out"
                ));
            }
            unknown.push(key);
        }
        Ok(unknown)
    }
}

fn all() -> impl Iterator<Item = &'static str> {
    BASICS.into_iter().chain(SETTINGS)
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty())
}

fn letters(name: &str) -> String {
    name.replace(['_', '-', ' '], "").to_ascii_lowercase()
}

/// Ignoring MCP's own `inputSchema` as an unknown field would silently drop a tool's checks.
fn spells(key: &str, field: &str) -> bool {
    letters(key) == letters(field)
}

/// Whether a key is a field's name with a slip, cut short, with a unit, or in other words.
pub fn is_near(key: &str, field: &str) -> bool {
    let (key, name) = (letters(key), letters(field));
    let (typed, meant) = (Vec::from_iter(key.chars()), Vec::from_iter(name.chars()));
    // One letter away from `env` or `cwd` are words such as `end` and `cmd`.
    let slips = match name.len() {
        ..4 => 0,
        4..8 => 1,
        8.. => 2,
    };
    let is_swapped = (1..meant.len()).any(|at| {
        let mut swapped = meant.clone();
        swapped.swap(at - 1, at);
        swapped == typed
    });
    let is_cut_short = name.starts_with(&key) && key.len() * 3 >= name.len() * 2 && key.len() > 3;
    let has_stem = STEMS
        .iter()
        .any(|(of, stems)| *of == field && stems.iter().any(|stem| key.starts_with(stem)));
    let is_synonym = SYNONYMS.iter().any(|(of, words)| *of == field && words.contains(&&*key));
    edit_distance(&typed, &meant) <= slips || is_swapped || is_cut_short || has_stem || is_synonym
}
