//! The listings and input schemas of the server's own tools. Their arguments are permanent.

use std::fmt::Display;

use rmcp::model::{Tool, ToolAnnotations};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use strum::EnumMessage;

use crate::json::{check_fits_a_tree, encode, members};
use crate::tools::{Arguments, Builtin, Validator};

pub const INSTRUCTIONS: &str = "\
Other agents on this machine are sessions. `sessions` lists them, `ask` gets an answer from one, and \
`send` tells it something. Their messages reach you only through `wait`: call it when a result \
mentions unread messages, and answer asks with `reply`, since the asker is blocked until you do.";

pub fn listing(builtin: Builtin) -> Tool {
    let schema = schema(builtin).as_object().cloned().unwrap_or_default();
    let description = builtin.get_documentation().unwrap_or_default().trim().replace('\n', " ");
    let tool = Tool::new(builtin.to_string(), description, schema);
    let hints = ToolAnnotations::new();
    match builtin {
        Builtin::Sessions | Builtin::ListDynamicTools => {
            tool.with_annotations(hints.read_only(true))
        }
        _ if builtin.is_basic() => tool.with_annotations(hints.destructive(false)),
        _ => tool,
    }
}

/// Checks the arguments against the schema. Models send `null` for what they leave out.
pub fn parse<T: DeserializeOwned>(builtin: Builtin, arguments: &Arguments) -> Result<T, String> {
    let invalid = |why: &dyn Display| format!("Invalid arguments for {builtin}: {why}");
    let schema = schema(builtin);
    // A slip in the name of a tool's setting is for the tool's own checks to find.
    let keeps_all = matches!(builtin, Builtin::RegisterTool);
    if keeps_all {
        check_fits_a_tree(arguments.text()).map_err(|why| invalid(&why))?;
    }
    let mut given =
        members(arguments.text(), |name| keeps_all || schema["properties"].get(name).is_some());
    given.retain(|_, value| value.get() != "null");
    // Those that `run_tool` passes on are for that tool's schema to check.
    let mut own = given.clone();
    own.retain(|name, value| name != "arguments" || !value.get().starts_with('{'));
    let own = encode(&own);
    check_fits_a_tree(&own).map_err(|why| invalid(&why))?;
    Validator::new(&schema).and_then(|it| it.check(&own)).map_err(|error| invalid(&error))?;
    serde_json::from_str(&encode(&given)).map_err(|error| invalid(&error))
}

fn schema(builtin: Builtin) -> Value {
    let field = |kind: &str, about: &str| json!({"type": kind, "description": about});
    let text = |about: &str| field("string", about);
    let either = |other: &str, about: &str| json!({"anyOf": [{"type": other}, {"type": "string"}], "description": about});
    let (to, name) = (text("A session's name or id"), text("The tool's name"));
    let properties = match builtin {
        Builtin::Sessions | Builtin::ListDynamicTools => json!({}),
        Builtin::Ask => json!({
            "to": to,
            "message": text("The question"),
            "timeout": either("number", "How long the ask stays open: seconds, or like 30m"),
        }),
        Builtin::Send => json!({"to": to, "message": text("The text")}),
        Builtin::Reply => json!({
            "message": text("The answer"),
            "ask_id": text("From `wait`. Needed only when several asks are open"),
            "to": text("The asker's name or id, in place of ask_id"),
            "failed": field("boolean", "True if you cannot answer, and message says why"),
        }),
        Builtin::Wait => json!({"seconds": {
            "type": "number",
            "minimum": 0,
            "description": "Block for less than the usual time; 0 only looks",
        }}),
        Builtin::RegisterTool => json!({
            "name": text("Lower-case letters, digits and _, starting with a letter"),
            "description": text("What it does and when to use it, in up to 1000 characters"),
            "input_schema": either(
                "object",
                r#"A JSON Schema with "type": "object", or short: {"path": "string"}"#,
            ),
            "handler_type": text("shell (the default) or script"),
            "handler_code": text("For shell: the bash code"),
            "handler_path": text("For script: an existing file, relative to the tools folder"),
            "timeout": either("number", "Seconds, or like 500ms"),
            "max_output": either("integer", "Bytes to keep of each stream, or like 64k"),
            "cwd": text("The working folder, relative to the tools folder"),
            "env": {
                "type": "array",
                "items": {"type": "string"},
                "description": "Names of the server's variables to pass on",
            },
            "stdin": text("arguments (the default), or none for programs such as rg that would search it"),
            "background": text("kill (the default) or keep: the fate of processes that it leaves running"),
            "detached": text("auto (the default), kill or keep: the fate of daemons that it starts"),
            "max_memory": either("integer", "Bytes for all of its processes together, or like 2G"),
            "pty": field("boolean", "True to give it a terminal"),
        }),
        Builtin::UnregisterTool => json!({"name": name}),
        Builtin::RunTool => json!({"name": name, "arguments": field("object", "Its arguments")}),
    };
    let required: &[&str] = match builtin {
        Builtin::Sessions | Builtin::ListDynamicTools | Builtin::Wait => &[],
        Builtin::Ask | Builtin::Send => &["to", "message"],
        Builtin::Reply => &["message"],
        Builtin::RegisterTool => &["name", "description"],
        Builtin::UnregisterTool | Builtin::RunTool => &["name"],
    };
    json!({"type": "object", "properties": properties, "required": required})
}
