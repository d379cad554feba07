//! A tool's input schema: parsed, made safe for MCP clients, and used to check arguments.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use unwedge_cli_common::clip;

use super::arguments::Arguments;
use super::error::{ToolError, tool_error};
use super::fields::{SETTINGS, is_near};
use super::validator::{Validator, check_in_child, compile_in_child, reference_depths};
use crate::json::{Object, depth, encode, members};

const MAX_DEPTH: usize = 64;
const MAX_REFERENCES: usize = 1000;
/// The most bytes of schema times bytes of arguments that the server checks itself.
const MAX_WORK: usize = 4 << 20;
/// The most of that, and the most bytes of arguments, for which it also finds the reasons itself. Each
/// error holds a copy of its path.
const MAX_EXPLAINED: (usize, usize) = (256 << 10, 2 << 10);
/// The most costly keywords that the server compiles itself.
const MAX_COSTLY: usize = 8;

#[derive(Debug)]
pub struct Schema {
    json: Arc<Object>,
    size: usize,
    /// Whether it looks at nothing but which arguments there are, and their types.
    is_flat: bool,
    /// `None` if the cost of a check has no bound.
    validator: Option<Validator>,
    /// Whether compiling it was given up, so that only a call will tell if it is sound.
    is_slow: bool,
}

impl Schema {
    /// Takes a JSON Schema or the short form, or either as JSON in a string. A costly one blocks
    /// for a while, so this must not run on the runtime's thread.
    pub fn parse(given: Option<&Value>) -> Result<Self, ToolError> {
        let given = match given {
            Some(Value::String(text)) => serde_json::from_str(text)
                .map_err(|error| tool_error!("input_schema holds invalid JSON: {error}"))?,
            given => given.cloned().unwrap_or_default(),
        };
        check_depth(&given)?;
        check_for_settings(&given)?;
        let schema = match given {
            Value::Null => expand(&Object::new())?,
            Value::Object(_) if given["type"] == "object" => given,
            Value::Object(fields) => expand(&fields)?,
            _ => return Err(tool_error!("input_schema must be an object")),
        };
        // `true` is a valid schema, but the TypeScript SDK rejects the whole list over it.
        let mut properties = schema["properties"].as_object().into_iter().flatten();
        if let Some((name, _)) = properties.find(|(_, property)| !property.is_object()) {
            return Err(tool_error!(
                r#"input_schema: the property {:?} must be an object, such as {{"type": "string"}}"#,
                clip(name, 100)
            ));
        }
        let references = reference_depths(&schema, 1).len();
        if references > MAX_REFERENCES {
            return Err(tool_error!("input_schema has more than {MAX_REFERENCES} references"));
        }
        let (validator, is_slow) =
            match references + objects(&schema).into_iter().map(cost).sum::<usize>() {
                0 => (Some(Validator::new(&schema)?), false),
                1..=MAX_COSTLY => Validator::new(&schema).map(|_| (None, false))?,
                _ => (None, !Handle::current().block_on(compile_in_child(&schema))?),
            };
        let json = Arc::new(schema.as_object().cloned().unwrap_or_default());
        Ok(Self { size: encode(&schema).len(), is_flat: is_flat(&json), json, validator, is_slow })
    }

    pub fn json(&self) -> &Arc<Object> {
        &self.json
    }

    /// The arguments that may hold anything, as after a mistyped word in the short form.
    pub fn untyped(&self) -> Vec<String> {
        let untyped = properties(&self.json).filter(|(_, schema)| **schema == json!({}));
        untyped.map(|(name, _)| clip(name, 100)).collect()
    }

    /// Why some client would leave the tool out of its list, or its calls may fail.
    pub fn warnings(&self) -> Vec<String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        let is_odd = |name: &&String| !(1..=64).contains(&name.len()) || !name.chars().all(allowed);
        let claude = properties(&self.json).map(|(name, _)| name).find(is_odd).map(|name| {
            let name = clip(name, 100);
            format!("Claude Code drops it, as the property {name:?} does not match ^[a-zA-Z0-9_.-]{{1,64}}$")
        });
        let mut all = self.json.values().flat_map(objects);
        let has_tuple = all.any(|object| object.get("items").is_some_and(Value::is_array));
        let codex =
            has_tuple.then(|| "Codex drops it, as `items` is a list; use `prefixItems`".into());
        let slow =
            self.is_slow.then(|| "input_schema is slow to compile, so calls may fail".into());
        claude.into_iter().chain(codex).chain(slow).collect()
    }

    /// Names the fields that are wrong. Nothing works on once this is dropped.
    pub async fn check(&self, arguments: &Arguments) -> Result<(), ToolError> {
        let (text, (explained_work, explained_size)) = (arguments.text(), MAX_EXPLAINED);
        let work = self.size.saturating_mul(text.len());
        match &self.validator {
            Some(it) if self.is_flat => it.check(&self.outline(arguments)),
            Some(it) if work <= explained_work && text.len() <= explained_size => it.check(text),
            Some(it) if work <= MAX_WORK && it.check_and_ask(text, || false).is_ok() => Ok(()),
            _ => check_in_child(&Object::clone(&self.json).into(), text).await,
        }
    }

    /// The arguments that a flat schema names, each emptied of what it does not look at.
    fn outline(&self, arguments: &Arguments) -> String {
        let required = self.json.get("required").and_then(Value::as_array).into_iter().flatten();
        let names = properties(&self.json).map(|(name, _)| &**name);
        let names = BTreeSet::from_iter(names.chain(required.filter_map(Value::as_str)));
        let member = |(name, value): (String, &RawValue)| {
            let emptied =
                ["[]", "{}", "\"\""].into_iter().find(|it| value.get().starts_with(&it[..1]));
            format!("{}:{}", encode(&name), emptied.unwrap_or(value.get()))
        };
        let members =
            members(arguments.text(), |name| names.contains(name)).into_iter().map(member);
        format!("{{{}}}", Vec::from_iter(members).join(","))
    }
}

fn properties(schema: &Object) -> impl Iterator<Item = (&String, &Value)> {
    schema.get("properties").and_then(Value::as_object).into_iter().flatten()
}

fn is_flat(schema: &Object) -> bool {
    let has_only = |object: &Object, more: &[&str]| {
        let always = ["type", "title", "description", "default"];
        object.keys().all(|key| always.contains(&&**key) || more.contains(&&**key))
    };
    has_only(schema, &["$schema", "properties", "required"])
        && properties(schema).all(|(_, it)| it.as_object().is_some_and(|it| has_only(it, &[])))
}

/// Every object in a value.
fn objects(value: &Value) -> Vec<&Object> {
    match value {
        Value::Array(items) => items.iter().flat_map(objects).collect(),
        Value::Object(fields) => fields.values().flat_map(objects).chain([fields]).collect(),
        _ => Vec::new(),
    }
}

/// How many of an object's keywords can cost more than their size, besides references.
fn cost(object: &Object) -> usize {
    let of = |(key, value): (&String, &Value)| match (&**key, value) {
        ("pattern", Value::String(pattern)) => pattern_cost(pattern),
        ("uniqueItems", Value::Bool(true)) => 1,
        ("format", format) => usize::from(format == "regex"),
        ("patternProperties", Value::Object(patterns)) => {
            patterns.keys().map(|it| pattern_cost(it)).sum()
        }
        // Each compiles all that is beside it once more.
        ("unevaluatedProperties" | "unevaluatedItems", _) => MAX_COSTLY / 2,
        _ => 0,
    };
    object.iter().map(of).sum()
}

/// The engine limits the size of a plain pattern's program. Flags, look-arounds, back-references and
/// Unicode's classes get around that.
fn pattern_cost(pattern: &str) -> usize {
    let has_group = pattern.replace("(?:", "").contains("(?");
    let has_escape = pattern
        .split('\\')
        .skip(1)
        .any(|it| it.starts_with(|c| matches!(c, 'p' | 'P' | 'k' | 'g' | '1'..='9')));
    if pattern.len() > 128 || has_group || has_escape { MAX_COSTLY + 1 } else { 1 }
}

/// In TOML, a line after a table's heading belongs to that table, so a setting at the end of a file lands
/// in its schema.
fn check_for_settings(schema: &Value) -> Result<(), ToolError> {
    let stray = if schema["type"] == "object" {
        setting_in(schema)
    } else {
        // In the short form it may name an argument, but then its value is a type or a description.
        SETTINGS
            .into_iter()
            .find(|setting| schema[setting].as_str().is_some_and(is_a_settings_value))
    };
    match stray {
        Some(setting) => Err(tool_error!(
            "{setting} is inside input_schema, where it has no effect; in TOML, move it above that heading"
        )),
        None => Ok(()),
    }
}

/// A setting that stands among the keywords of a schema, at any depth.
fn setting_in(schema: &Value) -> Option<&'static str> {
    const BY_NAME: [&str; 7] = [
        "$defs",
        "definitions",
        "dependencies",
        "dependentRequired",
        "dependentSchemas",
        "patternProperties",
        "properties",
    ];
    const DATA: [&str; 4] = ["const", "default", "enum", "examples"];
    if let Value::Array(schemas) = schema {
        return schemas.iter().find_map(setting_in);
    }
    schema.as_object()?.iter().find_map(|(keyword, value)| {
        if BY_NAME.contains(&&**keyword) {
            value.as_object()?.values().find_map(setting_in)
        } else if DATA.contains(&&**keyword) || keyword.starts_with("x-") {
            None
        } else {
            SETTINGS
                .into_iter()
                .find(|setting| is_near(keyword, setting))
                .or_else(|| setting_in(value))
        }
    })
}

fn is_a_settings_value(text: &str) -> bool {
    const WORDS: [&str; 9] =
        ["arguments", "auto", "false", "keep", "kill", "no", "none", "true", "yes"];
    WORDS.contains(&&*text.to_ascii_lowercase())
        || text.starts_with(|first: char| first.is_ascii_digit() || "/~.".contains(first))
}

/// The schema that a short form stands for.
fn expand(fields: &Object) -> Result<Value, ToolError> {
    let property = |(name, given): (&String, &Value)| {
        let word = match given {
            // These belong to a schema that lacks its type.
            _ if name.starts_with('$') => return None,
            Value::Object(inner)
                if name == "properties" && inner.values().all(Value::is_object) =>
            {
                return None;
            }
            Value::Object(inner) => inner.get("type").and_then(Value::as_str).unwrap_or_default(),
            word => word.as_str()?,
        };
        let word = word.trim().to_lowercase();
        let known = ["string", "number", "boolean"].contains(&&*word);
        let mut schema = if known { json!({"type": word}) } else { json!({}) };
        if let Some(description) = given["description"].as_str() {
            schema["description"] = description.into();
        }
        Some((name.clone(), schema))
    };
    let why =
        r#"input_schema must have "type": "object", or be a short form like {"path": "string"}"#;
    let properties: Option<Object> = fields.iter().map(property).collect();
    let properties = properties.ok_or_else(|| tool_error!("{why}"))?;
    Ok(json!({"type": "object", "properties": properties}))
}

pub fn check_depth(value: &Value) -> Result<(), ToolError> {
    if depth(&value.to_string()) > MAX_DEPTH { Err(too_deep()) } else { Ok(()) }
}

pub fn too_deep() -> ToolError {
    tool_error!("it is nested too deeply: the limit is {MAX_DEPTH} levels")
}
