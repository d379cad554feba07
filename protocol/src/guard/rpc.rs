//! JSON-RPC messages, read and edited as text, so that all else stays as it was written.

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::Limits;
use crate::frame::{Object, Raw, Text, encode};
use crate::prelude::*;

pub(super) const CANCELLED: &str = "notifications/cancelled";
pub(super) const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub(super) const BOM: &str = "\u{feff}";

/// A request's id or a progress token, spelled the same however it was written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Id(pub(super) String);

impl Id {
    pub(super) fn of(raw: Raw<'_>) -> Self {
        if let Ok(text) = Text::try_from(raw) {
            return Self(text.respelled().into());
        }
        let float = raw.0.contains(['.', 'e', 'E']).then(|| raw.0.parse::<f64>().ok()).flatten();
        Self(float.map_or_else(|| raw.0.into(), |number| number.to_string()))
    }

    /// The number that a string spells. Clients take `"7"` for 7.
    pub(super) fn as_number(&self) -> Option<Self> {
        let digits = self.0.strip_prefix('"')?.strip_suffix('"')?;
        digits.parse::<i64>().ok().map(|_| Self(digits.into()))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind<'a> {
    Request(Raw<'a>),
    Notification,
    /// With no id, it is an error about a line that its sender could not read.
    Response(Option<Raw<'a>>),
    /// An id with no method, result or error.
    Incomplete(Raw<'a>),
    Other,
}

#[derive(Debug)]
pub(super) struct Message<'a> {
    pub(super) text: &'a str,
    pub(super) kind: Kind<'a>,
    /// Empty if it has none.
    pub(super) method: Cow<'a, str>,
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

    /// Tells it from a line of a JSON log.
    pub(super) fn is_json_rpc(&self) -> bool {
        self.object.get("jsonrpc").is_some() && !matches!(self.kind, Kind::Other)
    }

    pub(super) fn params(&self) -> Object<'a> {
        object(self.object.get("params"))
    }

    pub(super) fn result(&self) -> Option<Raw<'a>> {
        self.object.get("result").filter(|result| result.0 != "null")
    }

    /// Its text, with another value in place of `part`.
    pub(super) fn with(&self, part: Raw<'_>, value: &str) -> String {
        splice(self.text, [(part.0, value.into())])
    }
}

/// The members of an object. Anything else has none.
pub(super) fn object(value: Option<Raw<'_>>) -> Object<'_> {
    value.and_then(|raw| Object::parse(raw.0).ok()).unwrap_or_default()
}

fn string(value: Raw<'_>) -> Option<Cow<'_, str>> {
    Text::try_from(value).ok().map(Text::decode)
}

fn elements(array: &str) -> Option<Vec<&str>> {
    let all: Vec<&RawValue> = serde_json::from_str(array).ok()?;
    Some(all.into_iter().map(RawValue::get).collect())
}

/// `whole`, with new text for slices of it, which come in order.
fn splice<'a>(whole: &'a str, edits: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let (mut text, mut done) = (String::new(), 0);
    for (old, new) in edits {
        let start = old.as_ptr().addr() - whole.as_ptr().addr();
        text.extend([&whole[done..start], &new]);
        done = start + old.len();
    }
    text + &whole[done..]
}

/// What becomes of a message, or of a line.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Pass {
    AsWritten,
    Changed(String),
    Dropped,
}

impl Pass {
    /// The line to write.
    pub(super) fn apply(self, written: Vec<u8>) -> Option<Vec<u8>> {
        match self {
            Self::AsWritten => Some(written),
            Self::Changed(text) => Some((text + "\n").into()),
            Self::Dropped => None,
        }
    }
}

/// What one line holds: a message, or an array of them.
#[derive(Debug)]
pub(super) struct Batch<'a> {
    pub(super) messages: Vec<Message<'a>>,
    pub(super) is_array: bool,
}

impl<'a> Batch<'a> {
    pub(super) fn parse(line: &'a str) -> Option<Self> {
        let text = line.trim_start_matches(BOM).trim_ascii();
        let is_array = text.starts_with('[');
        let messages = if is_too_large_a_batch(text) {
            return None;
        } else if is_array {
            let message = |text| Message::new(text, object(Some(Raw(text))));
            elements(text)?.into_iter().map(message).collect()
        } else {
            Vec::from([Message::new(text, Object::parse(text).ok()?)])
        };
        Some(Self { messages, is_array })
    }

    /// Decides on each message in turn, and so on the line.
    pub(super) fn filter(&self, decide: impl FnMut(&Message<'a>) -> Pass) -> Pass {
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
pub(super) fn is_too_large_a_batch(line: &str) -> bool {
    let count = || serde_json::from_str::<Vec<IgnoredAny>>(line).map_or(0, |all| all.len());
    line.len() > 2 * Limits::MAX_OPEN && count() > Limits::MAX_OPEN
}

/// The text of a line with these messages, if there are any.
pub(super) fn join(mut messages: Vec<String>, as_array: bool) -> Option<String> {
    match as_array && !messages.is_empty() {
        true => Some(format!("[{}]", messages.join(","))),
        false => messages.pop(),
    }
}

/// The array of blocks in a tool's result.
fn content<'a>(response: &Message<'a>) -> Option<&'a str> {
    Some(object(response.result()).get("content")?.0).filter(|it| it.starts_with('['))
}

pub(super) fn text_block(text: &str) -> String {
    format!(r#"{{"type":"text","text":{}}}"#, encode(text))
}

/// A response with one more text block at the end of its result, if that has blocks.
pub(super) fn with_last_block(response: &str, text: &str) -> Option<String> {
    let array = content(Batch::parse(response)?.messages.first()?)?;
    let comma = if array[1..].trim_ascii() == "]" { "" } else { "," };
    Some(splice(response, [(&array[array.len() - 1..], format!("{comma}{}]", text_block(text)))]))
}

/// Lets `rewrite` change the texts of each tool result in a line, and drop those that it makes `None`.
/// A member of `structuredContent` that repeats a text follows it, or else the first. Gives the new
/// line, if any has changed.
pub async fn rewrite_tool_texts<F>(
    line: &[u8],
    rewrite: impl Fn(Vec<String>) -> F,
) -> Option<String>
where
    F: Future<Output = Option<Vec<Option<String>>>>,
{
    let (line, mut edits) = (String::from_utf8_lossy(line), Vec::new());
    for response in &Batch::parse(&line)?.messages {
        let Some(array) = content(response) else { continue };
        let blocks = elements(array)?;
        let texts = Vec::from_iter(blocks.iter().copied().map(text_of));
        let old = Vec::from_iter(texts.iter().flatten().map(|text| text.decode().into_owned()));
        let Some(new) = rewrite(old.clone()).await else { continue };
        let mut next = new.iter();
        let kept = blocks.into_iter().zip(texts).filter_map(|(block, text)| match text {
            Some(Text(Raw(old))) => Some(splice(block, [(old, encode(next.next()?.as_ref()?))])),
            None => Some(block.into()),
        });
        edits.push((array, format!("[{}]", Vec::from_iter(kept).join(","))));
        for member in object(object(response.result()).get("structuredContent")).values() {
            let at = string(member).and_then(|copy| old.iter().position(|text| *text == copy));
            let text = at.and_then(|at| new.get(at)?.as_ref().or(new.first()?.as_ref()));
            edits.extend(
                text.filter(|it| it.len() < member.0.len()).map(|it| (member.0, encode(it))),
            );
        }
    }
    edits.sort_by_key(|(old, _)| old.as_ptr());
    (!edits.is_empty()).then(|| splice(&line, edits))
}

fn text_of(block: &str) -> Option<Text<'_>> {
    let block = object(Some(Raw(block)));
    block.get("type").and_then(string).filter(|kind| kind == "text")?;
    block.get("text")?.try_into().ok()
}
