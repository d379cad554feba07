//! Looks up the fields of a tool, and refuses names that were probably meant to be one of them.
//!
//! Tools are written by people and by models, and exported from databases. So the look-up is
//! lenient: `inputSchema` and `Input-Schema` both spell `input_schema`, a null or blank value
//! counts as absent, and unknown fields are ignored. But a limit that was ignored for a typo would
//! silently have no effect, so [`Fields::check_names`] makes that an error.

use std::fmt::Display;

use serde_json::Value;
use unwedge_cli_common::clip;

use super::error::{ToolError, tool_error};
use super::near_miss::{is_near_miss, normalize};
use super::{MAX_SHOWN_KEY, MAX_SHOWN_VALUE};
use crate::json::{Object, as_text};

/// The fields that say what a tool is.
const BASICS: [&str; 6] =
    ["name", "description", "input_schema", "handler_type", "handler_code", "handler_path"];
/// The fields that say how a tool runs.
pub const SETTINGS: [&str; 9] =
    ["timeout", "max_output", "cwd", "env", "stdin", "background", "detached", "max_memory", "pty"];
/// The names of tables in which an author might wrongly put settings.
const SETTINGS_TABLES: [&str; 4] = ["config", "limits", "options", "settings"];

/// One of the values that a field may have.
pub struct Choice<T> {
    pub value: T,
    /// The words that stand for the value. An error suggests the first.
    pub words: &'static [&'static str],
}

/// A tool, as the object in its file. A *field* is a name from [`BASICS`] or [`SETTINGS`], and a
/// *key* is a name as the file spells it.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    object: &'a Object,
}

impl<'a> Fields<'a> {
    pub fn of(tool: &'a Value) -> Result<Self, ToolError> {
        match tool {
            Value::Object(object) => Ok(Self { object }),
            _ => Err(tool_error!("a tool must be an object with a name")),
        }
    }

    /// The value of `field`, unless it is absent, null or blank. The exact spelling is preferred.
    pub fn get(self, field: &str) -> Option<&'a Value> {
        let value = match self.object.get(field) {
            Some(value) => value,
            None => {
                let (_key, value) = self.object.iter().find(|(key, _)| spells(key, field))?;
                value
            }
        };
        if is_blank(value) { None } else { Some(value) }
    }

    /// An optional string.
    pub fn text(self, field: &str) -> Result<Option<&'a str>, ToolError> {
        match self.get(field) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(_) => Err(tool_error!("{field} must be a string")),
        }
    }

    /// A string that must be there.
    pub fn required(self, field: &str) -> Result<&'a str, ToolError> {
        self.text(field)?.ok_or_else(|| tool_error!("{field} is missing or empty"))
    }

    /// An optional number, or string with a unit.
    pub fn quantity<T, E: Display>(
        self,
        field: &str,
        parse: fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ToolError> {
        let Some(text) = self.get(field).map(as_text) else { return Ok(None) };
        match parse(&text) {
            Ok(quantity) => Ok(Some(quantity)),
            Err(reason) => Err(tool_error!("{field} {:?}: {reason}", clip(&text, MAX_SHOWN_VALUE))),
        }
    }

    /// An optional word that stands for one of `choices`.
    pub fn choice<T: Copy>(
        self,
        field: &str,
        choices: &[Choice<T>],
    ) -> Result<Option<T>, ToolError> {
        let Some(text) = self.get(field).map(as_text) else { return Ok(None) };
        for choice in choices {
            if choice.words.iter().any(|word| text.trim().eq_ignore_ascii_case(word)) {
                return Ok(Some(choice.value));
            }
        }

        let allowed: Vec<_> =
            choices.iter().map(|choice| format!("{:?}", choice.words[0])).collect();
        let given = clip(&text, MAX_SHOWN_VALUE);
        Err(tool_error!("{field} must be {}, not {given:?}", allowed.join(" or ")))
    }

    /// The tool as it is saved: only its fields, in their usual spelling and order.
    pub fn to_canonical(self) -> Value {
        let mut canonical = Object::new();
        for field in all_fields() {
            if let Some(value) = self.get(field) {
                canonical.insert(field.into(), value.clone());
            }
        }
        Value::Object(canonical)
    }

    /// The keys that spell no field.
    pub fn unknown_names(self) -> Vec<String> {
        self.unknown_members().map(|(key, _)| clip(key, MAX_SHOWN_KEY)).collect()
    }

    /// Fails if something in the tool would be ignored, though its author probably meant it to
    /// count.
    pub fn check_names(self) -> Result<(), ToolError> {
        for field in all_fields() {
            self.check_not_given_twice(field)?;
        }

        // A key is taken for a misspelling only of a field that is absent: beside a real `timeout`,
        // a `timeout_ms` is just an unused field. So is a key with a blank value, which sets
        // nothing.
        let absent_fields: Vec<_> =
            all_fields().filter(|field| self.get(field).is_none()).collect();
        for (key, value) in self.unknown_members() {
            // Clipping also bounds the cost of comparing the key with each field.
            let key = clip(key, MAX_SHOWN_KEY);
            if !is_blank(value) {
                check_not_a_near_miss(&key, &absent_fields)?;
            }
            check_not_a_settings_table(&key, value)?;
        }
        Ok(())
    }

    /// Fails if two spellings of `field` have different values.
    fn check_not_given_twice(self, field: &str) -> Result<(), ToolError> {
        for (key, value) in self.object {
            if spells(key, field) && !is_blank(value) && self.get(field) != Some(value) {
                let key = clip(key, MAX_SHOWN_KEY);
                return Err(tool_error!("{field} is given twice, also as {key:?}"));
            }
        }
        Ok(())
    }

    fn unknown_members(self) -> impl Iterator<Item = (&'a String, &'a Value)> {
        self.object.iter().filter(|(key, _)| !all_fields().any(|field| spells(key, field)))
    }
}

fn check_not_a_near_miss(key: &str, absent_fields: &[&str]) -> Result<(), ToolError> {
    match absent_fields.iter().find(|field| is_near_miss(key, field)) {
        Some(field) => {
            Err(tool_error!("{key:?} is no field, and would have no effect; did you mean {field}?"))
        }
        None => Ok(()),
    }
}

/// Fails for a table such as `[limits]` that has a setting in it.
fn check_not_a_settings_table(key: &str, value: &Value) -> Result<(), ToolError> {
    let Value::Object(object) = value else { return Ok(()) };
    if !SETTINGS_TABLES.contains(&normalize(key).as_str()) {
        return Ok(());
    }

    let table = Fields { object };
    match SETTINGS.into_iter().find(|setting| table.get(setting).is_some()) {
        Some(setting) => {
            Err(tool_error!("{setting} is inside {key}, where it has no effect; move it out"))
        }
        None => Ok(()),
    }
}

fn all_fields() -> impl Iterator<Item = &'static str> {
    BASICS.into_iter().chain(SETTINGS)
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty())
}

/// Whether `key` is a spelling of `field`. MCP itself writes `inputSchema`, and ignoring that as an
/// unknown field would silently drop the checks of a tool's arguments.
fn spells(key: &str, field: &str) -> bool {
    normalize(key) == normalize(field)
}
