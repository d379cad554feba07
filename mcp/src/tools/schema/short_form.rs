//! Expands the short form of an `input_schema` into a JSON Schema.
//!
//! The short form maps each argument's name to its type: `{"path": "string"}`, or with a
//! description, `{"path": {"type": "string", "description": "…"}}`. Every argument is optional.
//!
//! The form comes from Phantom, an agent whose exported tools must load as they are (see
//! `docs/tool-files.md`). It has only the three [`CHECKED_TYPES`]. A tool may still say `"integer"`
//! or `"array"`, and refusing the word would break that tool. So an argument with any other type,
//! even a typo, accepts any value. To help its author notice, `unwedge tools check` lists it as
//! "any type" (see [`Schema::untyped`](super::Schema::untyped)).
//!
//! What is refused is an object that does not look like the short form at all. That is usually a
//! JSON Schema that lacks `"type": "object"`. Read as the short form, it would give the tool
//! arguments called `properties` and `required`, in place of the real ones.

use serde_json::{Value, json};

use crate::json::Object;
use crate::tools::error::{ToolError, tool_error};

const CHECKED_TYPES: [&str; 3] = ["string", "number", "boolean"];

/// Makes a JSON Schema with one optional property for each of the `arguments`.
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
    // An argument may really be called `properties`. Its declaration is then a word, or has strings
    // in it, as `{"type": "string"}` does. The keyword `properties` has only objects in it.
    let holds_schemas = value.as_object().is_some_and(|inner| inner.values().all(Value::is_object));
    name.starts_with('$') || (name == "properties" && holds_schemas)
}

/// The schema for one argument. A schema with no `type` accepts any value.
fn expand_argument(declaration: &Value) -> Result<Value, ToolError> {
    let type_name = match declaration {
        Value::String(word) => word,
        // An object with no `type` allows any value, as an unknown type does.
        Value::Object(_) => declaration["type"].as_str().unwrap_or_default(),
        // For example, the list in `"required": ["path"]`.
        _ => return Err(neither_form()),
    };
    let type_name = type_name.trim().to_lowercase();

    let mut schema = json!({});
    if CHECKED_TYPES.contains(&type_name.as_str()) {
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
