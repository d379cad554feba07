//! A call's arguments, kept as JSON text. A tree of values takes forty times the room, and rounds
//! large integers.

use std::sync::Arc;

use json_event_parser::{JsonEvent, SliceJsonParser, WriterJsonSerializer};
use serde_json::value::RawValue;

use super::error::{ToolError, tool_error};

/// With the two levels of a request around them, this is as deep as common parsers go.
const MAX_DEPTH: usize = 125;

/// A JSON object with no spaces or needless escapes, and with each number as it was written.
#[derive(Clone, Debug)]
pub struct Arguments(Arc<String>);

impl Arguments {
    /// `object` must be one.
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
        Ok(Self(String::from_utf8(bytes).expect("JSON is UTF-8").into()))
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
