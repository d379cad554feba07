//! JSON values that are kept as text, so that they can be passed on as they were written.

use alloc::borrow::Cow;
use alloc::string::String;
use core::fmt::Display;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

/// The JSON for one of our own values.
///
/// # Panics
///
/// If the value has a map whose keys are not strings, or a [`Raw`] that is not valid JSON.
pub fn encode(value: &(impl Serialize + ?Sized)) -> String {
    serialize(value).expect("our types have string keys, and their raw parts are valid")
}

#[cfg(feature = "std")]
fn serialize(value: &(impl Serialize + ?Sized)) -> serde_json::Result<String> {
    // Most frames fit in this. Growing `serde_json`'s own smaller buffer would cost the broker more
    // than all its other allocations.
    const INITIAL_CAPACITY: usize = 1000;

    let mut json = alloc::vec::Vec::with_capacity(INITIAL_CAPACITY);
    serde_json::to_writer(&mut json, value)?;
    Ok(String::from_utf8(json).expect("serde_json writes UTF-8"))
}

#[cfg(not(feature = "std"))]
fn serialize(value: &(impl Serialize + ?Sized)) -> serde_json::Result<String> {
    serde_json::to_string(value)
}

/// Names the part of a frame that is missing or has the wrong type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad or missing {0}")]
pub struct Malformed(pub &'static str);

impl Malformed {
    /// The error of a value that does not know which field it is in. The code that reads the
    /// enclosing object replaces it with the field's name.
    pub(super) const UNNAMED: Self = Self("value");
}

impl de::Error for Malformed {
    fn custom<T: Display>(_message: T) -> Self {
        Self::UNNAMED
    }

    fn missing_field(name: &'static str) -> Self {
        Self(name)
    }
}

/// A field that is `None` if it is missing or cannot be read as a `T`. So `"durable": "yes"` is the
/// same as no `durable`, and its sender is not told.
///
/// The default is strict: a plain `Option` of the wrong type makes its whole frame malformed. A field
/// is lenient only where its frame should still be acted on, which is in three cases:
///
/// - We have added the field to one of pi-intercom's frames, as with `durable` in a `send`.
///   pi-intercom's broker ignores such a field, so a pi client that has put anything else under that
///   name is not refused by ours either. See [`SendFrame`](super::SendFrame) for the exception.
/// - Our client does not use the field, as with the `cause` of a bounce. A value that it does not
///   know, perhaps from a later broker, must not cost it the rest of the frame.
/// - The code that uses the field checks it, and has its own answer to a bad one. See
///   `PayloadRequest` in `pi/frame.rs`.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Lenient<T>(pub Option<T>);

impl<T> Lenient<T> {
    pub(super) fn is_none(&self) -> bool {
        self.0.is_none()
    }
}

impl<'a, T: Deserialize<'a>> Deserialize<'a> for Lenient<T> {
    fn deserialize<D: Deserializer<'a>>(value: D) -> Result<Self, D::Error> {
        // This covers a missing field too, for which serde passes a deserializer that only fails.
        Ok(Self(T::deserialize(value).ok()))
    }
}

/// The text of one valid JSON value, with no white space around it.
///
/// As a field of a frame, it is read and written without being interpreted. For that, our
/// deserializer recognizes this type by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Raw<'a>(pub &'a str);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let checked: &RawValue = serde_json::from_str(self.0).map_err(ser::Error::custom)?;
        checked.serialize(serializer)
    }
}

impl Raw<'_> {
    /// The same value without white space between its tokens, as JavaScript writes it.
    pub(crate) fn compact(self) -> String {
        let mut compact = String::new();
        let mut strings = StringTracker::default();
        for character in self.0.chars() {
            strings.advance(character);
            if strings.is_inside() || !character.is_ascii_whitespace() {
                compact.push(character);
            }
        }
        compact
    }
}

/// Follows valid JSON one character at a time, and knows whether it is inside a string.
#[derive(Default)]
pub(super) struct StringTracker {
    is_inside: bool,
    /// Whether the last character was a backslash that escapes the next one.
    escapes_next: bool,
}

impl StringTracker {
    pub(super) fn advance(&mut self, character: char) {
        if self.escapes_next {
            self.escapes_next = false;
        } else if character == '\\' {
            self.escapes_next = true;
        } else if character == '"' {
            self.is_inside = !self.is_inside;
        }
    }

    /// Whether the characters so far have opened a string and not closed it.
    pub(super) fn is_inside(&self) -> bool {
        self.is_inside
    }
}

/// A JSON string as it was written, with its quotes and escapes.
///
/// A JavaScript string can hold a *lone surrogate*: half of a UTF-16 pair, such as `"\ud83d"`,
/// which is what remains when text is cut in the middle of an emoji. A Rust string cannot, so a
/// string that must be passed on unchanged is kept in this form.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "Raw<'a>", bound(deserialize = "'de: 'a"))]
pub struct Text<'a>(pub Raw<'a>);

impl<'a> TryFrom<Raw<'a>> for Text<'a> {
    type Error = Malformed;

    fn try_from(raw: Raw<'a>) -> Result<Self, Malformed> {
        if raw.0.starts_with('"') { Ok(Self(raw)) } else { Err(Malformed::UNNAMED) }
    }
}

impl<'a> Text<'a> {
    /// The string with its quotes.
    fn json(self) -> &'a str {
        let Self(Raw(json)) = self;
        json
    }

    /// What is between the quotes, with its escapes still in it.
    pub(crate) fn escaped(self) -> &'a str {
        let json = self.json();
        &json[1..json.len() - 1]
    }

    /// The JSON for this string, spelled the same whichever escapes its writer chose. Two strings
    /// with the same content are equal in this form.
    pub fn respelled(self) -> Cow<'a, str> {
        let json = self.json();
        // Writers differ only in which characters they give as `\uXXXX`, and in whether they escape
        // a slash. The search for any backslash comes first because it is much faster.
        let may_differ = json.contains('\\') && (json.contains("\\u") || json.contains("\\/"));
        if may_differ { Cow::Owned(encode(&self.decode())) } else { Cow::Borrowed(json) }
    }

    /// The string's content, with U+FFFD for each lone surrogate.
    pub fn decode(self) -> Cow<'a, str> {
        if !self.escaped().contains('\\') {
            return Cow::Borrowed(self.escaped());
        }
        // A `Text` is a valid JSON string, so parsing cannot fail. The default only avoids a panic.
        let content: Wtf8<'_> = serde_json::from_str(self.json()).unwrap_or_default();
        Cow::Owned(content.to_string_lossy())
    }
}

/// A string's content in WTF-8: like UTF-8, but a lone surrogate is allowed, and takes three bytes.
///
/// `serde_json` refuses a lone surrogate when it is asked for a `str`, and gives this encoding when
/// it is asked for bytes.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Wtf8<'a>(#[serde(borrow)] Cow<'a, [u8]>);

impl Wtf8<'_> {
    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The content, with one U+FFFD for each lone surrogate. `String::from_utf8_lossy` would give
    /// three, one for each byte.
    fn to_string_lossy(&self) -> String {
        const SURROGATE_FIRST_BYTE: u8 = 0xED;

        let mut text = String::with_capacity(self.0.len());
        for chunk in self.0.utf8_chunks() {
            text.push_str(chunk.valid());
            // A surrogate's three bytes come as three invalid chunks, of which only the first
            // counts.
            if chunk.invalid().first() == Some(&SURROGATE_FIRST_BYTE) {
                text.push(char::REPLACEMENT_CHARACTER);
            }
        }
        text
    }
}
