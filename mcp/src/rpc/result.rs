//! Finds and edits the result of a tool call inside a message.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use serde::Serialize;
use unwedge_protocol::frame::{Object, Raw, Text, encode};

use super::{Message, elements, object, splice, string};

const CONTENT: &str = "content";
const STRUCTURED_CONTENT: &str = "structuredContent";

/// MCP's `CallToolResult`: an array of `content` blocks, and perhaps a `structuredContent`.
#[derive(Debug)]
pub struct ToolResult<'a> {
    /// The text of the whole message that holds the result.
    message: &'a str,
    members: Object<'a>,
    is_nested_in_mcp_task: bool,
}

impl<'a> ToolResult<'a> {
    /// Finds the tool result in a message. It is either the `result` of a response, or is nested in
    /// the state of an MCP task, which a response or a notification can carry.
    pub fn in_message(message: &Message<'a>) -> Option<Self> {
        let payload = match message.result() {
            Some(result) => object(result),
            // A notification carries the state of an MCP task as its parameters.
            None => message.params(),
        };
        let is_nested_in_mcp_task = payload.get("taskId").is_some();
        let members = if is_nested_in_mcp_task { object(payload.get("result")) } else { payload };

        let is_tool_result = match members.get(CONTENT) {
            // Some servers write an empty array as `null`. Any other `content` is invalid, and an edit
            // would overwrite it.
            Some(Raw(content)) => content.starts_with('[') || content == "null",
            None => members.get(STRUCTURED_CONTENT).is_some(),
        };
        if !is_tool_result {
            return None;
        }
        Some(Self { message: message.text, members, is_nested_in_mcp_task })
    }

    /// Whether the result is nested in the state of an MCP task, as in `{"taskId":"t","result":{…}}`.
    /// An MCP task is a request that the server runs in the background, while the client polls it.
    pub fn is_nested_in_mcp_task(&self) -> bool {
        self.is_nested_in_mcp_task
    }

    /// The JSON of each block of `content`. There are none if that is missing or null.
    pub fn blocks(&self) -> Vec<&'a str> {
        let Some(Raw(array)) = self.members.get(CONTENT) else { return Vec::new() };
        elements(array).unwrap_or_default()
    }

    /// The `text` of a block. `None` for other blocks, such as images.
    pub fn text_of(block: &'a str) -> Option<Text<'a>> {
        let block = object(Raw(block));
        let block_type = string(block.get("type")?)?;
        if block_type != "text" {
            return None;
        }
        Text::try_from(block.get("text")?).ok()
    }

    /// The JSON of `structuredContent`, unless that is missing or null.
    pub fn structured(&self) -> Option<Raw<'a>> {
        match self.members.get(STRUCTURED_CONTENT)? {
            Raw("null") => None,
            value => Some(value),
        }
    }

    /// The text of the whole message, with new JSON for the result's blocks and its
    /// `structuredContent`. `None` removes the latter.
    pub fn message_with(&self, blocks: &[Cow<'_, str>], structured: Option<&str>) -> String {
        #[derive(Serialize)]
        struct NewMembers<'a> {
            content: Raw<'a>,
            #[serde(rename = "structuredContent", skip_serializing_if = "Option::is_none")]
            structured: Option<Raw<'a>>,
        }

        let content = format!("[{}]", blocks.join(","));
        let new_members = NewMembers { content: Raw(&content), structured: structured.map(Raw) };
        let edited = self.members.edit(&[CONTENT, STRUCTURED_CONTENT], &new_members);
        splice(self.message, [(self.members.text(), edited)])
    }
}

/// The JSON of a content block that holds `text`.
pub fn text_block(text: &str) -> String {
    format!(r#"{{"type":"text","text":{}}}"#, encode(text))
}
