//! A call's arguments, kept as JSON text. A tree of values takes forty times the room, and rounds
//! large integers.

use std::sync::Arc;

use serde_json::value::RawValue;

use super::error::{ToolError, tool_error};
use crate::shared::json_text::{depth, tokens};

/// With the two levels of a request around them, this is as deep as common parsers go.
const MAX_DEPTH: usize = 125;

/// A JSON object with no spaces or needless escapes, and with each number as it was written.
#[derive(Clone, Debug)]
pub struct Arguments(Arc<String>);

impl Arguments {
    /// `object` must be one.
    pub fn new(object: &RawValue) -> Result<Self, ToolError> {
        if depth(object.get()) > MAX_DEPTH {
            return Err(tool_error!("recursion limit exceeded"));
        }
        let mut text = String::with_capacity(object.get().len());
        for token in tokens(object.get()) {
            match token.as_bytes() {
                [b'-' | b'0'..=b'9', ..] if !token.parse().is_ok_and(f64::is_finite) => {
                    return Err(tool_error!("number out of range"));
                }
                [b'"', ..] if token.contains('\\') => {
                    let plain = serde_json::from_str::<serde_json::Value>(token);
                    text += &plain.map_err(|error| tool_error!("{error}"))?.to_string();
                    continue;
                }
                _ => {}
            }
            text += token;
        }
        Ok(Self(text.into()))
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
