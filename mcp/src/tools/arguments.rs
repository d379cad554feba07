//! A tool call's arguments, kept as JSON text.
//!
//! The arguments for a user's tool are not parsed into a `serde_json::Value`, which can take forty
//! times the memory, and rounds large integers.

use std::sync::Arc;

use json_event_parser::{JsonEvent, SliceJsonParser, WriterJsonSerializer};
use serde_json::value::RawValue;

use super::error::{ToolError, tool_error};

/// Common parsers read 127 levels of nesting, and a request puts two around its arguments.
const MAX_DEPTH: usize = 125;

/// A JSON object with no spaces or needless escapes, and with each number as it was written. Clones
/// share the text.
#[derive(Clone, Debug)]
pub struct Arguments(Arc<String>);

impl Arguments {
    /// Compacts `object`, which must be a JSON object. This fails for JSON that a tool's own parser
    /// would be likely to refuse: a number such as `1e999`, or more than `MAX_DEPTH` levels.
    pub fn new(object: &RawValue) -> Result<Self, ToolError> {
        let mut compact = WriterJsonSerializer::new(Vec::with_capacity(object.get().len()));
        let mut depth = 0;
        for event in SliceJsonParser::new(object.get().as_bytes()) {
            let event = event.map_err(|error| tool_error!("{}", error.message()))?;
            match &event {
                JsonEvent::StartArray | JsonEvent::StartObject => depth += 1,
                JsonEvent::EndArray | JsonEvent::EndObject => depth -= 1,
                JsonEvent::Number(number) if !number.parse().is_ok_and(f64::is_finite) => {
                    return Err(tool_error!("number out of range"));
                }
                _ => {}
            }
            if depth > MAX_DEPTH {
                return Err(tool_error!("recursion limit exceeded"));
            }
            compact.serialize_event(event).expect("the parser's events are in order");
        }

        let bytes = compact.finish().expect("the parser has ended the object");
        let text = String::from_utf8(bytes).expect("JSON is UTF-8");
        Ok(Self(Arc::new(text)))
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}

impl Default for Arguments {
    fn default() -> Self {
        Self(Arc::new("{}".into()))
    }
}
