//! Reads and edits JSON that is held as text.

use alloc::borrow::Cow;
use alloc::string::String;
use alloc::vec::Vec;

use serde_json::value::RawValue;
use unwedge_protocol::frame::{Object, Raw, Text};

/// The members of a JSON object. A value that is missing, or is no object, counts as an empty object,
/// so look-ups can be nested: `object(params.get("_meta")).get("progressToken")`.
pub fn object<'a>(value: impl Into<Option<Raw<'a>>>) -> Object<'a> {
    match value.into() {
        Some(Raw(text)) => Object::parse(text).unwrap_or_default(),
        None => Object::default(),
    }
}

/// The decoded content of a JSON string. `None` for any other value.
pub fn string(value: Raw<'_>) -> Option<Cow<'_, str>> {
    let text = Text::try_from(value).ok()?;
    Some(text.decode())
}

/// The JSON text of each element of an array. `None` for any other value.
pub fn elements(array: &str) -> Option<Vec<&str>> {
    let values: Vec<&RawValue> = serde_json::from_str(array).ok()?;
    Some(values.into_iter().map(RawValue::get).collect())
}

/// Copies `whole`, replacing some of its parts. Each edit is a part and its replacement.
///
/// A part is located by its address, not by a search. So it must be a subslice of `whole`, and the
/// parts must be in order and must not overlap.
///
/// ```
/// let line = r#"{"id":7,"result":7}"#;
/// let edited = unwedge_mcp::rpc::splice(line, [(&line[17..18], "null".into())]);
/// assert_eq!(edited, r#"{"id":7,"result":null}"#);
/// ```
pub fn splice<'a>(whole: &'a str, edits: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let mut edited = String::new();
    let mut copied_until = 0;
    for (part, replacement) in edits {
        let start = part.as_ptr().addr() - whole.as_ptr().addr();
        edited.push_str(&whole[copied_until..start]);
        edited.push_str(&replacement);
        copied_until = start + part.len();
    }
    edited.push_str(&whole[copied_until..]);
    edited
}
