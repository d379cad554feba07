//! Finds a tool's setting that has slipped into its `input_schema`.
//!
//! In TOML, every line after a heading such as `[input_schema]` belongs to that table. So a
//! `timeout` that is added at the end of the file lands in the schema, where it would silently have
//! no effect.

use serde_json::Value;

use super::is_full_form;
use crate::tools::error::{ToolError, tool_error};
use crate::tools::fields::SETTINGS;
use crate::tools::near_miss::is_near_miss;

/// The keywords whose members have names of the author's choice. Those names are not compared with
/// the settings, since an argument may well be called `timeout`.
const KEYWORDS_WITH_NAMES: [&str; 7] = [
    "$defs",
    "definitions",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "patternProperties",
    "properties",
];
/// The keywords that hold data, and no schemas.
const KEYWORDS_WITH_DATA: [&str; 4] = ["const", "default", "enum", "examples"];
/// The words that settings have as their values, as in `background = "keep"`. None is a type.
const SETTING_WORDS: [&str; 9] =
    ["arguments", "auto", "false", "keep", "kill", "no", "none", "true", "yes"];

pub fn check_for_settings(input_schema: &Value) -> Result<(), ToolError> {
    let misplaced = if is_full_form(input_schema) {
        find_in_schema(input_schema)
    } else {
        find_in_short_form(input_schema)
    };
    match misplaced {
        Some(setting) => Err(tool_error!(
            "{setting} is inside input_schema, where it has no effect; in TOML, move it above that \
             heading"
        )),
        None => Ok(()),
    }
}

/// A setting that stands among the keywords of a schema, or of a list of schemas, at any depth.
fn find_in_schema(schema: &Value) -> Option<&'static str> {
    match schema {
        Value::Array(schemas) => schemas.iter().find_map(find_in_schema),
        Value::Object(keywords) => {
            keywords.iter().find_map(|(keyword, value)| find_in_keyword(keyword, value))
        }
        _ => None,
    }
}

fn find_in_keyword(keyword: &str, value: &Value) -> Option<&'static str> {
    if KEYWORDS_WITH_NAMES.contains(&keyword) {
        return value.as_object()?.values().find_map(find_in_schema);
    }
    // By convention, a keyword that starts with `x-` is the author's own, and may hold anything.
    let is_extension = keyword.starts_with("x-");
    if is_extension || KEYWORDS_WITH_DATA.contains(&keyword) {
        return None;
    }
    match SETTINGS.into_iter().find(|setting| is_near_miss(keyword, setting)) {
        Some(setting) => Some(setting),
        None => find_in_schema(value),
    }
}

/// In the short form, every key names an argument. So only the value tells the argument
/// `timeout = "number"` from the setting `timeout = "30s"`.
fn find_in_short_form(short_form: &Value) -> Option<&'static str> {
    SETTINGS.into_iter().find(|setting| short_form[setting].as_str().is_some_and(is_setting_value))
}

fn is_setting_value(text: &str) -> bool {
    let is_quantity = text.starts_with(|first: char| first.is_ascii_digit());
    let is_path = text.starts_with(['/', '~', '.']);
    is_quantity || is_path || SETTING_WORDS.contains(&text.to_ascii_lowercase().as_str())
}
