//! The listings and input schemas of the built-in tools.
//!
//! Users' prompts and programs rely on these arguments, so none may be renamed or removed.

use std::fmt::Display;

use rmcp::model::{Tool, ToolAnnotations};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use strum::EnumMessage;
use unwedge_protocol::frame::encode;

use crate::json::{check_fits_a_tree, members};
use crate::tools::{Arguments, Builtin, Validator};

/// What the client tells its model about this server.
pub const INSTRUCTIONS: &str = "\
Other agents on this machine are sessions. `sessions` lists them, `ask` gets an answer from one, and \
`send` tells it something. Their messages reach you only through `wait`: call it when a result \
mentions unread messages, and answer asks with `reply`, since the asker is blocked until you do.";

/// The entry for a built-in tool in `tools/list`.
pub fn listing(builtin: Builtin) -> Tool {
    let schema = input_schema(builtin).as_object().cloned().expect("each schema is an object");
    let documentation = builtin.get_documentation().expect("each variant has a doc comment");
    let description = documentation.trim().replace('\n', " ");
    let tool = Tool::new(builtin.to_string(), description, schema);
    match builtin {
        Builtin::Sessions | Builtin::ListDynamicTools => {
            tool.with_annotations(ToolAnnotations::new().read_only(true))
        }
        Builtin::Ask | Builtin::Send | Builtin::Reply | Builtin::Wait => {
            tool.with_annotations(ToolAnnotations::new().destructive(false))
        }
        Builtin::RegisterTool | Builtin::UnregisterTool | Builtin::RunTool => tool,
    }
}

/// Checks a built-in tool's arguments against its schema, and parses them. The error is for the
/// model.
pub fn parse_arguments<T: DeserializeOwned>(
    builtin: Builtin,
    arguments: &Arguments,
) -> Result<T, String> {
    let invalid = |reason: &dyn Display| format!("Invalid arguments for {builtin}: {reason}");
    let schema = input_schema(builtin);

    let mut given = match builtin {
        // Unknown arguments are kept, so that `Fields::check_names` can refuse a misspelt setting
        // such as `timout`.
        Builtin::RegisterTool => {
            check_fits_a_tree(arguments.text()).map_err(|reason| invalid(&reason))?;
            members(arguments.text(), |_| true)
        }
        // The other tools ignore unknown arguments, so those are dropped unparsed.
        _ => members(arguments.text(), |name| schema["properties"].get(name).is_some()),
    };
    // Models send `null` for an argument that they mean to omit.
    given.retain(|_, value| value.get() != "null");

    // The `arguments` object that `run_tool` passes on may be huge, and the schema of the tool that
    // gets it will check it. So it is left out of this check. An `arguments` that is no object
    // stays in, to be refused. `check_fits_a_tree` limits the number of values in the rest, and so
    // the memory for parsing it.
    let mut to_check = given.clone();
    to_check.retain(|name, value| name != "arguments" || !value.get().starts_with('{'));
    let to_check = encode(&to_check);
    check_fits_a_tree(&to_check).map_err(|reason| invalid(&reason))?;
    let validator = Validator::new(&schema).map_err(|error| invalid(&error))?;
    validator.check(&to_check).map_err(|error| invalid(&error))?;

    serde_json::from_str(&encode(&given)).map_err(|error| invalid(&error))
}

fn input_schema(builtin: Builtin) -> Value {
    let required: &[&str] = match builtin {
        Builtin::Sessions | Builtin::ListDynamicTools | Builtin::Wait => &[],
        Builtin::Ask | Builtin::Send => &["to", "message"],
        Builtin::Reply => &["message"],
        Builtin::RegisterTool => &["name", "description"],
        Builtin::UnregisterTool | Builtin::RunTool => &["name"],
    };
    json!({"type": "object", "properties": properties(builtin), "required": required})
}

fn properties(builtin: Builtin) -> Value {
    let to = string("A session's name or id");
    let name = string("The tool's name");
    match builtin {
        Builtin::Sessions | Builtin::ListDynamicTools => json!({}),
        Builtin::Ask => json!({
            "to": to,
            "message": string("The question"),
            "timeout": string_or("number", "How long the ask stays open: seconds, or like 30m"),
        }),
        Builtin::Send => json!({"to": to, "message": string("The text")}),
        Builtin::Reply => json!({
            "message": string("The answer"),
            "ask_id": string("From `wait`. Needed only when several asks are open"),
            "to": string("The asker's name or id, in place of ask_id"),
            "failed": typed("boolean", "True if you cannot answer, and message says why"),
        }),
        Builtin::Wait => json!({"seconds": {
            "type": "number",
            "minimum": 0,
            "description": "Block for less than the usual time; 0 only looks",
        }}),
        Builtin::RegisterTool => json!({
            "name": string("Lower-case letters, digits and _, starting with a letter"),
            "description": string("What it does and when to use it, in up to 1000 characters"),
            "input_schema": string_or(
                "object",
                r#"A JSON Schema with "type": "object", or short: {"path": "string"}"#,
            ),
            "handler_type": string("shell (the default) or script"),
            "handler_code": string("For shell: the bash code"),
            "handler_path": string("For script: an existing file, relative to the tools folder"),
            "timeout": string_or("number", "Seconds, or like 500ms"),
            "max_output": string_or("integer", "Bytes to keep of each stream, or like 64k"),
            "cwd": string("The working folder, relative to the tools folder"),
            "env": {
                "type": "array",
                "items": {"type": "string"},
                "description": "Names of the server's variables to pass on",
            },
            "stdin": string(
                "arguments (the default), or none for programs such as rg that would search it",
            ),
            "background": string(
                "kill (the default) or keep: the fate of processes that it leaves running",
            ),
            "detached": string(
                "auto (the default), kill or keep: the fate of daemons that it starts",
            ),
            "max_memory": string_or("integer", "Bytes for all of its processes together, or like 2G"),
            "pty": typed("boolean", "True to give it a terminal"),
        }),
        Builtin::UnregisterTool => json!({"name": name}),
        Builtin::RunTool => json!({"name": name, "arguments": typed("object", "Its arguments")}),
    }
}

/// The schema of an argument with one type.
fn typed(json_type: &str, description: &str) -> Value {
    json!({"type": json_type, "description": description})
}

fn string(description: &str) -> Value {
    typed("string", description)
}

/// The schema of an argument that may have `json_type`, or be a string.
fn string_or(json_type: &str, description: &str) -> Value {
    json!({"anyOf": [{"type": json_type}, {"type": "string"}], "description": description})
}
