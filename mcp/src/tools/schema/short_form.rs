//! Expands the short form of an `input_schema` into a JSON Schema.
//!
//! The short form maps each argument's name to its type: `{"path": "string"}`, or with a
//! description, `{"path": {"type": "string", "description": "…"}}`. Every argument is optional. A
//! type other than `string`, `number` and `boolean` allows any value.

use serde_json::{Value, json};

use crate::json::Object;
use crate::tools::error::{ToolError, tool_error};

const TYPES: [&str; 3] = ["string", "number", "boolean"];

pub fn expand(arguments: &Object) -> Result<Value, ToolError> {
    let mut properties = Object::new();
    for (name, declaration) in arguments {
        if is_schema_keyword(name, declaration) {
            return Err(neither_form());
        }
        properties.insert(name.clone(), expand_argument(declaration)?);
    }
    Ok(json!({"type": "object", "properties": properties}))
}

/// Whether this member shows that the author meant a JSON Schema, and has forgotten its `type`.
fn is_schema_keyword(name: &str, value: &Value) -> bool {
    let holds_schemas = value.as_object().is_some_and(|inner| inner.values().all(Value::is_object));
    name.starts_with('$') || (name == "properties" && holds_schemas)
}

fn expand_argument(declaration: &Value) -> Result<Value, ToolError> {
    let type_name = match declaration {
        Value::String(word) => word,
        // An object with no `type` allows any value, as an unknown type does.
        Value::Object(_) => declaration["type"].as_str().unwrap_or_default(),
        _ => return Err(neither_form()),
    };
    let type_name = type_name.trim().to_lowercase();

    let mut schema = json!({});
    if TYPES.contains(&type_name.as_str()) {
        schema["type"] = type_name.into();
    }
    if let Some(description) = declaration["description"].as_str() {
        schema["description"] = description.into();
    }
    Ok(schema)
}

fn neither_form() -> ToolError {
    tool_error!(
        r#"input_schema must have "type": "object", or be a short form like {{"path": "string"}}"#
    )
}
