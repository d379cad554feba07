//! A single JSON-RPC message.

use alloc::borrow::Cow;
use alloc::string::String;

use unwedge_protocol::frame::{Object, Raw};

use super::{object, splice, string};

/// What a message is, judged by its members. Each `Raw` is the message's id. An id counts only if it
/// is a string or a number, and a method only if it is a string.
#[derive(Clone, Copy, Debug)]
pub enum Kind<'a> {
    /// It has a method and an id.
    Request(Raw<'a>),
    /// It has a method and no id.
    Notification,
    /// It has a result or an error. The id is missing in an error about an unreadable line.
    Response(Option<Raw<'a>>),
    /// It has an id, but no method, result or error. It may be a request or a response that is
    /// malformed or was cut off.
    Incomplete(Raw<'a>),
    /// It has none of those members.
    Other,
}

/// A JSON object, read as a message. It borrows from its line.
#[derive(Debug)]
pub struct Message<'a> {
    /// The JSON of the whole message, as it was written.
    pub text: &'a str,
    pub kind: Kind<'a>,
    /// Empty if the message has no method.
    pub method: Cow<'a, str>,
    members: Object<'a>,
}

impl<'a> Message<'a> {
    /// Returns `None` unless `text` is one JSON object.
    pub fn parse(text: &'a str) -> Option<Self> {
        let members = Object::parse(text).ok()?;
        Some(Self::new(text, members))
    }

    pub(super) fn new(text: &'a str, members: Object<'a>) -> Self {
        let id = match members.get("id") {
            Some(id) if is_string_or_number(id) => Some(id),
            _ => None,
        };
        let method = members.get("method").and_then(string);

        let kind = if method.is_some() {
            match id {
                Some(id) => Kind::Request(id),
                None => Kind::Notification,
            }
        } else if members.get("result").is_some() || members.get("error").is_some() {
            Kind::Response(id)
        } else {
            match id {
                Some(id) => Kind::Incomplete(id),
                None => Kind::Other,
            }
        };
        Self { text, kind, method: method.unwrap_or_default(), members }
    }

    /// Whether it is meant as JSON-RPC. A line of a JSON log may have an `id` and a `method` too, but
    /// has no `jsonrpc`.
    pub fn is_json_rpc(&self) -> bool {
        self.members.get("jsonrpc").is_some() && !matches!(self.kind, Kind::Other)
    }

    /// Whether it is a request, a notification or a response of JSON-RPC, with no member missing.
    pub fn is_whole(&self) -> bool {
        self.is_json_rpc() && !matches!(self.kind, Kind::Incomplete(_))
    }

    /// The members of `params`. There are none if it is missing.
    pub fn params(&self) -> Object<'a> {
        object(self.members.get("params"))
    }

    /// The JSON of `params`, or `{}` if it is missing.
    pub fn params_text(&self) -> &'a str {
        match self.members.get("params") {
            Some(Raw(params)) => params,
            None => "{}",
        }
    }

    /// The result of a successful response. Every result in MCP is an object, so `"result": null`, as
    /// beside an `error`, counts as no result.
    pub fn result(&self) -> Option<Raw<'a>> {
        match self.members.get("result")? {
            Raw("null") => None,
            result => Some(result),
        }
    }

    /// The message's text, with `replacement` in place of `part`, which must be a value read from it.
    pub fn replace(&self, part: Raw<'_>, replacement: &str) -> String {
        splice(self.text, [(part.0, replacement.into())])
    }
}

fn is_string_or_number(Raw(json): Raw<'_>) -> bool {
    json.starts_with(|first| matches!(first, '"' | '-' | '0'..='9'))
}
