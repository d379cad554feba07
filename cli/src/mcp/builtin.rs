//! The server's own tools. Their names and arguments are permanent.

use rmcp::model::{Tool, ToolAnnotations};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::tools::{Flaw, Object, Schema};

pub const INSTRUCTIONS: &str = "\
Other agents on this machine are sessions. `sessions` lists them, `ask` gets an answer from one, and \
`send` tells it something. Their messages reach you only through `wait`: call it when a result \
mentions unread messages, and answer asks with `reply`, since the asker is blocked until you do.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    Sessions,
    Ask,
    Send,
    Reply,
    Wait,
    RegisterTool,
    UnregisterTool,
    ListDynamicTools,
    RunTool,
}

impl Builtin {
    pub const ALL: [Self; 9] = [
        Self::Sessions,
        Self::Ask,
        Self::Send,
        Self::Reply,
        Self::Wait,
        Self::RegisterTool,
        Self::UnregisterTool,
        Self::ListDynamicTools,
        Self::RunTool,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|builtin| builtin.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sessions => "sessions",
            Self::Ask => "ask",
            Self::Send => "send",
            Self::Reply => "reply",
            Self::Wait => "wait",
            Self::RegisterTool => "register_tool",
            Self::UnregisterTool => "unregister_tool",
            Self::ListDynamicTools => "list_dynamic_tools",
            Self::RunTool => "run_tool",
        }
    }

    /// Whether it is offered without `--allow-register`.
    pub fn is_basic(self) -> bool {
        matches!(self, Self::Sessions | Self::Ask | Self::Send | Self::Reply | Self::Wait)
    }

    pub fn listing(self) -> Tool {
        let schema = self.schema().as_object().cloned().unwrap_or_default();
        let tool = Tool::new(self.name(), self.description(), schema);
        match self {
            Self::Sessions | Self::ListDynamicTools => {
                tool.with_annotations(ToolAnnotations::new().read_only(true))
            }
            Self::Ask | Self::Send | Self::Reply | Self::Wait => {
                tool.with_annotations(ToolAnnotations::new().destructive(false))
            }
            _ => tool,
        }
    }

    /// Checks the arguments against the schema. Models send `null` for what they leave out.
    pub fn parse<T: DeserializeOwned>(self, mut arguments: Object) -> Result<T, String> {
        arguments.retain(|_, value| !value.is_null());
        let arguments = Value::Object(arguments);
        let invalid = |why: String| format!("Invalid arguments for {}: {why}", self.name());
        (Schema::parse(Some(&self.schema())).and_then(|schema| schema.check(&arguments)))
            .map_err(|flaw: Flaw| invalid(flaw.to_string()))?;
        serde_json::from_value(arguments).map_err(|error| invalid(error.to_string()))
    }

    fn description(self) -> &'static str {
        match self {
            Self::Sessions => {
                "List the agent sessions that you can reach, and whom each waits for."
            }
            Self::Ask => {
                "Ask another session, and block for its answer. If the answer is slow, this returns \
                 and it comes through `wait`: do not ask again. If the ask is refused as a deadlock, \
                 that session is waiting for you: call `wait`, `reply`, and only then ask again."
            }
            Self::Send => {
                "Send another session a message that needs no answer. It never blocks or deadlocks. \
                 To answer an ask, use `reply`."
            }
            Self::Reply => {
                "Answer an ask that `wait` gave you. Its sender is blocked until you do."
            }
            Self::Wait => {
                "Get your unread messages, asks and late answers. If there are none, block until one \
                 comes or the time is up; call it again to keep listening."
            }
            Self::RegisterTool => {
                "Save a tool that lasts across restarts, replacing one with the same name. Its handler \
                 gets the arguments as JSON on stdin and in $TOOL_INPUT, and prints the result. If it \
                 does not appear among your tools, call it through `run_tool`."
            }
            Self::UnregisterTool => "Delete a saved tool.",
            Self::ListDynamicTools => {
                "List the saved tools with their input schemas, and the broken ones with their reasons."
            }
            Self::RunTool => "Run a saved tool by name, also one that is not among your tools yet.",
        }
    }

    fn schema(self) -> Value {
        let field = |kind: &str, about: &str| json!({"type": kind, "description": about});
        let text = |about: &str| field("string", about);
        let either = |other: &str, about: &str| json!({"anyOf": [{"type": other}, {"type": "string"}], "description": about});
        let (to, name) = (text("A session's name or id"), text("The tool's name"));
        let (properties, required): (Value, &[&str]) = match self {
            Self::Sessions | Self::ListDynamicTools => (json!({}), &[]),
            Self::Ask => (json!({"to": to, "message": text("The question")}), &["to", "message"]),
            Self::Send => (json!({"to": to, "message": text("The text")}), &["to", "message"]),
            Self::Reply => (
                json!({
                    "message": text("The answer"),
                    "ask_id": text("From `wait`. Needed only when several asks are open"),
                    "to": text("The asker's name or id, in place of ask_id"),
                    "failed": field("boolean", "True if you cannot answer, and message says why"),
                }),
                &["message"],
            ),
            Self::Wait => (
                json!({"seconds": {
                    "type": "number",
                    "minimum": 0,
                    "description": "Block for less than the usual time; 0 only looks",
                }}),
                &[],
            ),
            Self::RegisterTool => (
                json!({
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
                }),
                &["name", "description"],
            ),
            Self::UnregisterTool => (json!({"name": name}), &["name"]),
            Self::RunTool => {
                (json!({"name": name, "arguments": field("object", "Its arguments")}), &["name"])
            }
        };
        json!({"type": "object", "properties": properties, "required": required})
    }
}
