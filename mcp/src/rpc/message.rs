//! Messages and their ids.

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::prelude::*;

pub const CANCELLED: &str = "notifications/cancelled";
pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const BOM: &str = "\u{feff}";
/// The most messages in one line.
pub const MAX_BATCH: usize = 16 << 10;

/// A request's id or a progress token, spelled the same however it was written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub String);

impl Id {
    pub fn of(raw: Raw<'_>) -> Self {
        if let Ok(text) = Text::try_from(raw) {
            return Self(text.respelled().into());
        }
        if raw.0.contains(['.', 'e', 'E'])
            && let Ok(number) = raw.0.parse::<f64>()
        {
            return Self(number.to_string());
        }
        Self(raw.0.into())
    }

    /// The number that a string spells. Clients take `"7"` for 7.
    pub fn as_number(&self) -> Option<Self> {
        let digits = self.0.strip_prefix('"')?.strip_suffix('"')?;
        digits.parse::<i64>().ok().map(|_| Self(digits.into()))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Kind<'a> {
    Request(Raw<'a>),
    Notification,
    /// With no id, it is an error about a line that its sender could not read.
    Response(Option<Raw<'a>>),
    /// An id with no method, result or error.
    Incomplete(Raw<'a>),
    Other,
}

#[derive(Debug)]
pub struct Message<'a> {
    pub text: &'a str,
    pub kind: Kind<'a>,
    /// Empty if it has none.
    pub method: Cow<'a, str>,
    object: Object<'a>,
}

impl<'a> Message<'a> {
    fn new(text: &'a str, object: Object<'a>) -> Self {
        let is_id = |id: &Raw<'_>| id.0.starts_with(|c| matches!(c, '"' | '-' | '0'..='9'));
        let (id, method) = (object.get("id").filter(is_id), object.get("method").and_then(string));
        let kind = match (&method, id) {
            (Some(_), Some(id)) => Kind::Request(id),
            (Some(_), None) => Kind::Notification,
            _ if object.get("result").or(object.get("error")).is_some() => Kind::Response(id),
            (None, Some(id)) => Kind::Incomplete(id),
            (None, None) => Kind::Other,
        };
        Self { text, kind, method: method.unwrap_or_default(), object }
    }

    /// `None` unless the text is one JSON object.
    pub fn parse(text: &'a str) -> Option<Self> {
        Some(Self::new(text, Object::parse(text).ok()?))
    }

    /// Whether it is a request, a notification or a response, with nothing missing.
    pub fn is_whole(&self) -> bool {
        self.is_json_rpc() && !matches!(self.kind, Kind::Incomplete(_))
    }

    /// Tells it from a line of a JSON log.
    pub fn is_json_rpc(&self) -> bool {
        self.object.get("jsonrpc").is_some() && !matches!(self.kind, Kind::Other)
    }

    pub fn params(&self) -> Object<'a> {
        object(self.object.get("params"))
    }

    /// The JSON of its parameters, for a request that repeats it.
    pub fn params_text(&self) -> &'a str {
        self.object.get("params").map_or("{}", |params| params.0)
    }

    pub fn result(&self) -> Option<Raw<'a>> {
        self.object.get("result").filter(|result| result.0 != "null")
    }

    /// Its text, with another value in place of `part`.
    pub fn with(&self, part: Raw<'_>, value: &str) -> String {
        splice(self.text, [(part.0, value.into())])
    }
}

/// The members of an object. Anything else has none.
pub fn object(value: Option<Raw<'_>>) -> Object<'_> {
    value.and_then(|raw| Object::parse(raw.0).ok()).unwrap_or_default()
}

pub fn string(value: Raw<'_>) -> Option<Cow<'_, str>> {
    Text::try_from(value).ok().map(Text::decode)
}

pub fn elements(array: &str) -> Option<Vec<&str>> {
    let all: Vec<&RawValue> = serde_json::from_str(array).ok()?;
    Some(all.into_iter().map(RawValue::get).collect())
}

/// `whole`, with new text for slices of it, which come in order.
pub fn splice<'a>(whole: &'a str, edits: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let mut text = String::new();
    let mut done = 0;
    for (old, new) in edits {
        let start = old.as_ptr().addr() - whole.as_ptr().addr();
        text.extend([&whole[done..start], &new]);
        done = start + old.len();
    }
    text + &whole[done..]
}

/// What becomes of a message, or of a line.
#[derive(Debug, PartialEq, Eq)]
pub enum Pass {
    AsWritten,
    Changed(String),
    Dropped,
}

impl Pass {
    /// The text of a message that passes.
    pub fn text_or<'a>(&'a self, written: &'a str) -> &'a str {
        if let Self::Changed(text) = self { text } else { written }
    }

    /// The line to write.
    pub fn apply(self, written: Vec<u8>) -> Option<Vec<u8>> {
        match self {
            Self::AsWritten => Some(written),
            Self::Changed(text) => Some((text + "\n").into()),
            Self::Dropped => None,
        }
    }
}

/// What one line holds: a message, or an array of them.
#[derive(Debug)]
pub struct Batch<'a> {
    pub messages: Vec<Message<'a>>,
    pub is_array: bool,
}

impl<'a> Batch<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let text = line.trim_start_matches(BOM).trim_ascii();
        let is_array = text.starts_with('[');
        let messages = if is_too_large_a_batch(text) {
            return None;
        } else if is_array {
            let message = |text| Message::new(text, object(Some(Raw(text))));
            elements(text)?.into_iter().map(message).collect()
        } else {
            Vec::from([Message::parse(text)?])
        };
        Some(Self { messages, is_array })
    }

    /// Decides on each message in turn, and so on the line.
    pub fn filter(&self, decide: impl FnMut(&Message<'a>) -> Pass) -> Pass {
        let passes: Vec<Pass> = self.messages.iter().map(decide).collect();
        if passes.iter().all(|pass| *pass == Pass::AsWritten) {
            return Pass::AsWritten;
        }
        let kept = self.messages.iter().zip(passes).filter_map(|(message, pass)| match pass {
            Pass::AsWritten => Some(message.text.into()),
            Pass::Changed(text) => Some(text),
            Pass::Dropped => None,
        });
        join(kept.collect(), self.is_array).map_or(Pass::Dropped, Pass::Changed)
    }
}

/// Each member takes some hundred bytes, however short it is.
pub fn is_too_large_a_batch(line: &str) -> bool {
    let count = || serde_json::from_str::<Vec<IgnoredAny>>(line).map_or(0, |all| all.len());
    line.len() > 2 * MAX_BATCH && count() > MAX_BATCH
}

/// The text of a line with these messages, if there are any.
pub fn join(mut messages: Vec<String>, as_array: bool) -> Option<String> {
    if as_array && !messages.is_empty() {
        Some(format!("[{}]", messages.join(",")))
    } else {
        messages.pop()
    }
}
