//! A tool's input schema: one that no client chokes on, and that checks arguments.

use std::sync::Arc;

use jsonschema::{ValidationError, Validator};
use serde_json::{Value, json};

use super::{Flaw, Object, clip, definition, flaw};

/// The validator follows references by recursion.
const MAX_REFERENCES: usize = 200;

#[derive(Debug)]
pub struct Schema {
    json: Arc<Object>,
    validator: Validator,
}

impl Schema {
    /// Takes a JSON Schema or the short form, or either as JSON in a string.
    pub fn parse(given: Option<&Value>) -> Result<Self, Flaw> {
        let given = match given {
            Some(Value::String(text)) => serde_json::from_str(text)
                .map_err(|error| flaw!("input_schema holds invalid JSON: {error}"))?,
            given => given.cloned().unwrap_or_default(),
        };
        definition::check_depth(&given)?;
        let schema = match given {
            Value::Null => expand(&Object::new())?,
            Value::Object(_) if given["type"] == "object" => given,
            Value::Object(fields) => expand(&fields)?,
            _ => return Err(flaw!("input_schema must be an object")),
        };
        // `true` is a valid schema, but the TypeScript SDK rejects the whole list over it.
        let mut properties = schema["properties"].as_object().into_iter().flatten();
        if let Some((name, _)) = properties.find(|(_, property)| !property.is_object()) {
            return Err(flaw!(
                r#"input_schema: the property {:?} must be an object, such as {{"type": "string"}}"#,
                clip(name, 100)
            ));
        }
        if references(&schema) > MAX_REFERENCES {
            return Err(flaw!("input_schema has more than {MAX_REFERENCES} references"));
        }
        let validator = (jsonschema::options().offline().build(&schema))
            .map_err(|error| flaw!("input_schema is invalid: {}", explain(&error, &error)))?;
        Ok(Self { json: Arc::new(schema.as_object().cloned().unwrap_or_default()), validator })
    }

    pub fn json(&self) -> &Arc<Object> {
        &self.json
    }

    /// Names the fields that are wrong.
    pub fn check(&self, arguments: &Value) -> Result<(), Flaw> {
        let errors = self.validator.iter_errors(arguments).take(8);
        let errors: Vec<_> = errors.map(|error| explain(&error, &error.masked())).collect();
        if errors.is_empty() { Ok(()) } else { Err(Flaw(errors.join("; "))) }
    }
}

/// The schema that a short form stands for.
fn expand(fields: &Object) -> Result<Value, Flaw> {
    let property = |(name, kind): (&String, &Value)| match kind.as_str() {
        _ if name.starts_with('$') => None,
        Some("string" | "number" | "boolean") => Some((name.clone(), json!({"type": kind}))),
        word => word.map(|_| (name.clone(), json!({}))),
    };
    let properties = fields.iter().map(property).collect::<Option<Object>>().ok_or_else(|| {
        flaw!(
            r#"input_schema must have "type": "object", or be a short form like {{"path": "string"}}"#
        )
    })?;
    Ok(json!({"type": "object", "properties": properties}))
}

fn references(value: &Value) -> usize {
    let is_reference = |key: &str| matches!(key, "$ref" | "$dynamicRef" | "$recursiveRef");
    match value {
        Value::Array(items) => items.iter().map(references).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(key, item)| usize::from(is_reference(key)) + references(item)).sum()
        }
        _ => 0,
    }
}

fn explain(error: &ValidationError<'_>, words: &dyn std::fmt::Display) -> String {
    let words = clip(&words.to_string(), 300);
    match error.instance_path().as_str().strip_prefix('/') {
        Some(field) => format!("{}: {words}", clip(field, 200)),
        None => words,
    }
}
