//! A tool's result within a message.

use serde::Serialize;

use super::{Message, elements, object, string};
use crate::prelude::*;

const CONTENT: &str = "content";
const STRUCTURED: &str = "structuredContent";

#[derive(Debug)]
pub struct ToolResult<'a> {
    /// The text of the message that holds it.
    message: &'a str,
    object: Object<'a>,
    is_in_a_task: bool,
}

impl<'a> ToolResult<'a> {
    /// The result that an answer is, or the one inside the state of a task.
    pub fn in_message(message: &Message<'a>) -> Option<Self> {
        let mut result = match message.result() {
            Some(result) => object(Some(result)),
            None => message.params(),
        };
        let is_in_a_task = result.get("taskId").is_some();
        if is_in_a_task {
            result = object(result.get("result"));
        }
        let has_any = result.get(CONTENT).or(result.get(STRUCTURED)).is_some();
        has_any.then_some(Self { message: message.text, object: result, is_in_a_task })
    }

    pub fn is_in_a_task(&self) -> bool {
        self.is_in_a_task
    }

    /// The JSON of each block of `content`.
    pub fn blocks(&self) -> Vec<&'a str> {
        self.object.get(CONTENT).and_then(|array| elements(array.0)).unwrap_or_default()
    }

    /// The `text` of a block, if it is a text block.
    pub fn text_of(block: &'a str) -> Option<Text<'a>> {
        let block = object(Some(Raw(block)));
        if string(block.get("type")?)? != "text" {
            return None;
        }
        block.get("text")?.try_into().ok()
    }

    pub fn structured(&self) -> Option<Raw<'a>> {
        self.object.get(STRUCTURED).filter(|value| value.0 != "null")
    }

    /// The whole message, with this JSON for the result's blocks and for its `structuredContent`.
    pub fn message_with(&self, blocks: &[Cow<'_, str>], structured: Option<&str>) -> String {
        #[derive(Serialize)]
        struct Members<'a> {
            content: Raw<'a>,
            #[serde(rename = "structuredContent", skip_serializing_if = "Option::is_none")]
            structured: Option<Raw<'a>>,
        }
        let content = format!("[{}]", blocks.join(","));
        let members = Members { content: Raw(&content), structured: structured.map(Raw) };
        let edited = self.object.edit(&[CONTENT, STRUCTURED], &members);
        super::splice(self.message, [(self.object.text(), edited)])
    }
}

pub fn text_block(text: &str) -> String {
    format!(r#"{{"type":"text","text":{}}}"#, encode(text))
}
