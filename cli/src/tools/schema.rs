//! A tool's input schema: parsed, made safe for MCP clients, and used to check arguments.

use std::sync::Arc;
use std::thread;

use jsonschema::{ValidationError, Validator};
use serde_json::{Value, json};

use super::error::{ToolError, tool_error};
use crate::shared::json::Object;
use crate::shared::terminal::clip;

const MAX_DEPTH: usize = 64;
const MAX_REFERENCES: usize = 1000;
/// Ample for the validator to descend one level, also in a debug build.
const STACK_PER_LEVEL: usize = 8 << 10;

#[derive(Debug)]
pub struct Schema {
    json: Arc<Object>,
    validator: Validator,
    /// The most levels that the validator descends, for each level of the arguments.
    reach: usize,
}

impl Schema {
    /// Takes a JSON Schema or the short form, or either as JSON in a string.
    pub fn parse(given: Option<&Value>) -> Result<Self, ToolError> {
        let given = match given {
            Some(Value::String(text)) => serde_json::from_str(text)
                .map_err(|error| tool_error!("input_schema holds invalid JSON: {error}"))?,
            given => given.cloned().unwrap_or_default(),
        };
        check_depth(&given)?;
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
        let references = reference_depths(&schema, 1);
        if references.len() > MAX_REFERENCES {
            return Err(tool_error!("input_schema has more than {MAX_REFERENCES} references"));
        }
        let reach = depth(&schema) + references.into_iter().sum::<usize>();
        let invalid = |error| tool_error!("input_schema is invalid: {}", explain(&error, &error));
        let compile = || jsonschema::options().offline().build(&schema).map_err(invalid);
        let validator = with_stack_for(reach, compile)?;
        let json = Arc::new(schema.as_object().cloned().unwrap_or_default());
        Ok(Self { json, validator, reach })
    }

    pub fn json(&self) -> &Arc<Object> {
        &self.json
    }

    /// The arguments that may hold anything, as after a mistyped word in the short form.
    pub fn untyped(&self) -> Vec<String> {
        let all = self.json.get("properties").and_then(Value::as_object).into_iter().flatten();
        all.filter(|(_, schema)| **schema == json!({})).map(|(name, _)| clip(name, 100)).collect()
    }

    /// Names the fields that are wrong.
    pub fn check(&self, arguments: &Value) -> Result<(), ToolError> {
        with_stack_for(self.reach * (depth(arguments) + 1), || {
            let errors = self.validator.iter_errors(arguments).take(8);
            let errors: Vec<_> = errors.map(|error| explain(&error, &error.masked())).collect();
            if errors.is_empty() { Ok(()) } else { Err(ToolError(errors.join("; "))) }
        })
    }
}

/// The validator follows references by recursion, and an overflow would abort the whole server.
fn with_stack_for<T: Send>(
    levels: usize,
    work: impl FnOnce() -> Result<T, ToolError> + Send,
) -> Result<T, ToolError> {
    if levels <= 32 {
        return work();
    }
    let stack = levels.saturating_mul(STACK_PER_LEVEL).saturating_add(8 << 20);
    thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(stack).spawn_scoped(scope, work);
        let worker =
            worker.map_err(|error| tool_error!("cannot check against input_schema: {error}"))?;
        worker.join().map_err(|_| tool_error!("the validator failed on input_schema"))?
    })
}

/// The schema that a short form stands for.
fn expand(fields: &Object) -> Result<Value, ToolError> {
    let property = |(name, word): (&String, &Value)| {
        // `$schema` and `$ref` belong to a schema that lacks its type.
        let word = word.as_str().filter(|_| !name.starts_with('$'))?.trim().to_lowercase();
        let known = ["string", "number", "boolean"].contains(&&*word);
        Some((name.clone(), if known { json!({"type": word}) } else { json!({}) }))
    };
    let why =
        r#"input_schema must have "type": "object", or be a short form like {"path": "string"}"#;
    let properties: Option<Object> = fields.iter().map(property).collect();
    let properties = properties.ok_or_else(|| ToolError(why.into()))?;
    Ok(json!({"type": "object", "properties": properties}))
}

fn reference_depths(value: &Value, depth: usize) -> Vec<usize> {
    let below = |item| reference_depths(item, depth + 1);
    match value {
        Value::Array(items) => items.iter().flat_map(below).collect(),
        Value::Object(fields) => {
            let keys = ["$ref", "$dynamicRef", "$recursiveRef"].into_iter();
            let own = keys.filter(|key| fields.contains_key(*key)).map(|_| depth);
            own.chain(fields.values().flat_map(below)).collect()
        }
        _ => Vec::new(),
    }
}

fn explain(error: &ValidationError<'_>, words: &dyn std::fmt::Display) -> String {
    let words = clip(&words.to_string(), 300);
    match error.instance_path().as_str().strip_prefix('/') {
        Some(field) => format!("{}: {words}", clip(field, 200)),
        None => words,
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

pub fn check_depth(value: &Value) -> Result<(), ToolError> {
    if depth(value) > MAX_DEPTH { Err(too_deep()) } else { Ok(()) }
}

pub fn too_deep() -> ToolError {
    tool_error!("it is nested too deeply: the limit is {MAX_DEPTH} levels")
}
