//! The messages of one line, and how the line is rebuilt when some are edited or dropped.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use serde::de::IgnoredAny;
use unwedge_protocol::frame::Raw;

use super::{BOM, Message, elements, object};

/// The most messages in one line. A parsed message takes some hundred bytes, however short its text,
/// so the limit on a line's length is not enough to bound memory. The number is a generous guess.
pub const MAX_BATCH: usize = 16 << 10;

/// How a line holds its messages. Responses must be framed as their requests were.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// The line is one message.
    Single,
    /// The line is a JSON array of messages.
    Array,
}

impl Framing {
    /// Joins messages into the text of a line, with no line feed. `None` if there are no messages.
    /// For `Single`, there must be at most one.
    pub fn join(self, mut messages: Vec<String>) -> Option<String> {
        match self {
            Self::Single => messages.pop(),
            Self::Array if messages.is_empty() => None,
            Self::Array => Some(format!("[{}]", messages.join(","))),
        }
    }
}

/// Whether a message or a line is forwarded to the other peer, and with what text.
#[derive(Debug, PartialEq, Eq)]
pub enum Forward {
    Unchanged,
    /// This text, which has no line feed, is forwarded instead.
    Edited(String),
    Dropped,
}

impl Forward {
    /// The edited text if there is one, and otherwise `original`. It does not tell whether the text is
    /// to be forwarded at all.
    pub fn text_or<'a>(&'a self, original: &'a str) -> &'a str {
        match self {
            Self::Edited(text) => text,
            Self::Unchanged | Self::Dropped => original,
        }
    }

    /// Applies the decision to a line, and returns the line to write, if any.
    pub fn apply(self, original: Vec<u8>) -> Option<Vec<u8>> {
        match self {
            Self::Unchanged => Some(original),
            Self::Edited(text) => Some((text + "\n").into_bytes()),
            Self::Dropped => None,
        }
    }
}

/// The messages of one line. A line with a single message is a batch of one.
#[derive(Debug)]
pub struct Batch<'a> {
    pub messages: Vec<Message<'a>>,
    pub framing: Framing,
}

impl<'a> Batch<'a> {
    /// Returns `None` unless the line is a JSON object, or an array of at most [`MAX_BATCH`] values.
    /// An element that is no object becomes a message of [`Kind::Other`](super::Kind::Other).
    pub fn parse(line: &'a str) -> Option<Self> {
        let text = line.trim_start_matches(BOM).trim_ascii();
        if !text.starts_with('[') {
            let message = Message::parse(text)?;
            return Some(Self { messages: Vec::from([message]), framing: Framing::Single });
        }

        if is_oversized_batch(text) {
            return None;
        }
        let to_message = |element| Message::new(element, object(Raw(element)));
        let messages = elements(text)?.into_iter().map(to_message).collect();
        Some(Self { messages, framing: Framing::Array })
    }

    /// Combines one decision for each message, in order, into the decision for the whole line.
    pub fn combine(&self, decisions: Vec<Forward>) -> Forward {
        debug_assert_eq!(decisions.len(), self.messages.len());
        if decisions.iter().all(|decision| *decision == Forward::Unchanged) {
            return Forward::Unchanged;
        }

        let mut forwarded = Vec::new();
        for (message, decision) in self.messages.iter().zip(decisions) {
            match decision {
                Forward::Unchanged => forwarded.push(message.text.into()),
                Forward::Edited(text) => forwarded.push(text),
                Forward::Dropped => {}
            }
        }
        match self.framing.join(forwarded) {
            Some(text) => Forward::Edited(text),
            None => Forward::Dropped,
        }
    }
}

/// Whether `line` is a JSON array with more than [`MAX_BATCH`] elements.
pub fn is_oversized_batch(line: &str) -> bool {
    // An element and its comma take at least two bytes, so a short line needs no counting.
    if line.len() <= 2 * MAX_BATCH {
        return false;
    }
    // `IgnoredAny` has no size, so this counts the elements without storing them.
    serde_json::from_str::<Vec<IgnoredAny>>(line).is_ok_and(|elements| elements.len() > MAX_BATCH)
}
