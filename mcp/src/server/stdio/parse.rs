//! Parses a line of stdin into MCP messages.
//!
//! A request that cannot be read must still be answered, or its client would wait for ever. So its
//! id is looked for even in a line that is too long or is not JSON, and it gets a *refusal*: an
//! error under that id.
//!
//! The limits here keep the memory for one line bounded.

use std::fmt::Display;
use std::ops::Range;

use rmcp::ErrorData;
use rmcp::model::{GetExtensions, RequestId};
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Incoming, Outgoing};
use crate::json::{check_fits_a_tree, members};
use crate::rpc::{self, BOM, Kind, Message, Outline};
use crate::tools::Arguments;

/// This and the next limit are generous guesses, which `docs/mcp.md` states.
pub const MAX_LINE_BYTES: usize = 16 << 20;
const MAX_BATCH_MESSAGES: usize = 1024;

/// What the client has sent in one piece.
#[expect(clippy::large_enum_variant, reason = "only one is held at a time")]
pub enum Input {
    Single(Parsed),
    /// A JSON-RPC batch, whose answers must go back together.
    Batch(Vec<Parsed>),
}

/// A message, or the refusal of one that cannot be read.
pub type Parsed = Result<Incoming, Refusal>;

/// The error with which a request that cannot be served is answered.
pub struct Refusal {
    /// `None` for a whole batch.
    pub id: Option<RequestId>,
    pub error: ErrorData,
}

impl Refusal {
    pub fn into_message(self) -> Outgoing {
        Outgoing::error(self.error, self.id)
    }
}

/// The inputs in a line: usually one, but a damaged line may have none or several.
pub fn parse_line(line: rpc::Line) -> Vec<Input> {
    let mut bytes = match line {
        rpc::Line::Whole(bytes) => bytes,
        rpc::Line::TooLong(outline) => {
            let reason = format!("the request is over the limit of {} MiB", MAX_LINE_BYTES >> 20);
            return match refuse(&outline, ErrorData::invalid_request(reason, None)) {
                Some(refusal) => vec![Input::Single(Err(refusal))],
                None => Vec::new(),
            };
        }
    };

    replace_lone_surrogates(&mut bytes);
    let text = bytes.strip_prefix(BOM.as_bytes()).unwrap_or(&bytes).trim_ascii();
    if text.is_empty() {
        return Vec::new();
    }

    match serde_json::from_slice::<&RawValue>(text).map(RawValue::get) {
        Ok(json) if json.starts_with('[') => vec![parse_batch(json)],
        Ok(json) => match parse_or_refuse(json) {
            Some(parsed) => vec![Input::Single(parsed)],
            None => Vec::new(),
        },
        Err(error) => {
            let recovered = parse_damaged_line(text, unreadable(error));
            recovered.into_iter().map(Input::Single).collect()
        }
    }
}

/// The whole messages in a line that is not JSON, and a refusal of the rest. Such a line comes, for
/// example, from a client that was interrupted halfway through one message and then wrote another.
fn parse_damaged_line(line: &[u8], error: ErrorData) -> Vec<Parsed> {
    let Ok(Some(recovered)) = str::from_utf8(line).map(rpc::recover) else {
        return match refuse(&Outline::of(line), error) {
            Some(refusal) => vec![Err(refusal)],
            None => Vec::new(),
        };
    };

    let mut messages: Vec<Parsed> =
        recovered.messages.into_iter().filter_map(parse_or_refuse).collect();
    if recovered.rest.is_empty() {
        return messages;
    }
    let Some(refusal) = refuse(&Outline::of(recovered.rest.as_bytes()), error) else {
        return messages;
    };

    // If the client has written the same request again in full, only that one is answered.
    let is_repeated = messages.iter().any(|message| match message {
        Ok(Incoming::Request(request)) => refusal.id.as_ref() == Some(&request.id),
        _ => false,
    });
    if !is_repeated {
        messages.push(Err(refusal));
    }
    messages
}

/// `json` has been parsed as an array already, so neither this nor [`check_batch_size`] can fail to
/// split it into its elements.
fn parse_batch(json: &str) -> Input {
    if let Err(reason) = check_batch_size(json) {
        let error = ErrorData::invalid_request(reason, None);
        return Input::Single(Err(Refusal { id: None, error }));
    }
    let messages = rpc::elements(json).unwrap_or_default();
    Input::Batch(messages.into_iter().filter_map(parse_or_refuse).collect())
}

fn check_batch_size(json: &str) -> Result<(), String> {
    // `IgnoredAny` has no size, so counting the messages takes no memory.
    let count = serde_json::from_str::<Vec<IgnoredAny>>(json).unwrap_or_default().len();
    if count == 0 {
        return Err("the batch is empty".into());
    }
    if count > MAX_BATCH_MESSAGES {
        return Err(format!("the batch has more than {MAX_BATCH_MESSAGES} messages"));
    }
    check_fits_a_tree(json).map_err(|reason| format!("the batch cannot be read: {reason}"))
}

/// `None` if the message cannot be read, and has no id under which to refuse it.
fn parse_or_refuse(json: &str) -> Option<Parsed> {
    match parse_message(json) {
        Ok(message) => Some(Ok(message)),
        Err(error) => {
            let refusal = refuse(&Outline::of(json.as_bytes()), error)?;
            Some(Err(refusal))
        }
    }
}

/// rmcp would parse a tool call's arguments into a tree of values, which [`Arguments`] avoids. So
/// they are replaced by `{}` in the message, and travel among the request's extensions.
fn parse_message(json: &str) -> Result<Incoming, ErrorData> {
    let Some(object) = find_arguments(json) else { return parse_as_tree(json) };
    let arguments = Arguments::new(object).map_err(unreadable)?;

    let mut message = parse_as_tree(&rpc::splice(json, [(object.get(), "{}".into())]))?;
    if let Incoming::Request(envelope) = &mut message {
        envelope.request.extensions_mut().insert(arguments);
    }
    Ok(message)
}

fn parse_as_tree(json: &str) -> Result<Incoming, ErrorData> {
    check_fits_a_tree(json).map_err(unreadable)?;
    let mut tree: Value = serde_json::from_str(json).map_err(unreadable)?;

    // Clients in languages with no `undefined` write `null` for a tool call without arguments.
    if let Some(params) = tree.get_mut("params").and_then(Value::as_object_mut) {
        params.retain(|name, value| name != "arguments" || !value.is_null());
    }
    serde_json::from_value(tree)
        .map_err(|error| ErrorData::invalid_request(format!("not an MCP message: {error}"), None))
}

/// The message's `params.arguments`, if that is an object.
fn find_arguments(message: &str) -> Option<&RawValue> {
    let params = member(message, "params")?;
    let arguments = member(params.get(), "arguments")?;
    if arguments.get().starts_with('{') { Some(arguments) } else { None }
}

fn member<'a>(object: &'a str, name: &str) -> Option<&'a RawValue> {
    members(object, |key| key == name).remove(name)
}

fn unreadable(reason: impl Display) -> ErrorData {
    ErrorData::parse_error(format!("unreadable JSON: {reason}"), None)
}

/// Refuses the request that has this [`Outline`]. A message with no request id is only logged,
/// since either nobody waits for an answer, or the client could not tell which request that belongs
/// to.
fn refuse(outline: &str, error: ErrorData) -> Option<Refusal> {
    let Some(id) = request_id(outline) else {
        tracing::warn!("ignoring a line of stdin: {}", error.message);
        return None;
    };
    Some(Refusal { id: Some(id), error })
}

fn request_id(outline: &str) -> Option<RequestId> {
    match Message::parse(outline)?.kind {
        Kind::Request(id) | Kind::Incomplete(id) => serde_json::from_str(id.0).ok(),
        _ => None,
    }
}

/// The length of an escape such as `\ud83d`.
const UNICODE_ESCAPE_LENGTH: usize = 6;
const HIGH_SURROGATES: Range<u16> = 0xd800..0xdc00;
const LOW_SURROGATES: Range<u16> = 0xdc00..0xe000;

/// Turns the escape of each lone surrogate into that of U+FFFD. JavaScript writes a lone surrogate
/// when it has cut a string inside an emoji, and a Rust string cannot hold one.
fn replace_lone_surrogates(json: &mut [u8]) {
    let is_in = |range: Range<u16>, json: &[u8], offset: usize| {
        escaped_code_unit(json, offset).is_some_and(|unit| range.contains(&unit))
    };

    let mut offset = 0;
    while offset < json.len() {
        if json[offset] != b'\\' {
            offset += 1;
            continue;
        }

        let end = offset + UNICODE_ESCAPE_LENGTH;
        let is_high = is_in(HIGH_SURROGATES, json, offset);
        if is_high && is_in(LOW_SURROGATES, json, end) {
            offset = end + UNICODE_ESCAPE_LENGTH;
        } else if is_high || is_in(LOW_SURROGATES, json, offset) {
            json[offset..end].copy_from_slice(br"\ufffd");
            offset = end;
        } else {
            // The escaped character is skipped too, since it may be another backslash.
            offset += 2;
        }
    }
}

/// The UTF-16 code unit of the `\uXXXX` at `offset`, if there is one.
fn escaped_code_unit(json: &[u8], offset: usize) -> Option<u16> {
    let escape = json.get(offset..offset + UNICODE_ESCAPE_LENGTH)?;
    let digits = str::from_utf8(escape.strip_prefix(br"\u")?).ok()?;
    u16::from_str_radix(digits, 16).ok()
}
