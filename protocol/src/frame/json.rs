//! JSON as text, so that it can be passed on as it was written.
//!
//! A tree of values would lose what relaying must keep: lone surrogates, the spelling of numbers
//! and the order of keys. So `serde_json` only checks the syntax and cuts out each field's text.

use serde::de::{self, Deserializer, IgnoredAny};
use serde::{Serializer, ser};
use serde_json::value::RawValue;

use crate::limits::NESTING;
use crate::prelude::*;

/// The JSON for one of our own values.
pub fn encode(value: &(impl Serialize + ?Sized)) -> String {
    #[cfg(feature = "std")]
    let json = {
        // Growing it would cost the broker more than all its other allocations.
        let mut json = Vec::with_capacity(1000);
        serde_json::to_writer(&mut json, value).ok().and_then(|()| String::from_utf8(json).ok())
    };
    #[cfg(not(feature = "std"))]
    let json = serde_json::to_string(value).ok();
    json.expect("our types have string keys, and raw parts are valid")
}

/// The part of a frame that is missing or has the wrong type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad or missing {0}")]
pub struct Malformed(pub &'static str);

impl Malformed {
    /// A fault that the field around it has yet to name.
    pub(super) const VALUE: Self = Self("value");
}

impl de::Error for Malformed {
    fn custom<T: core::fmt::Display>(_: T) -> Self {
        Self::VALUE
    }

    fn missing_field(name: &'static str) -> Self {
        Self(name)
    }
}

/// A field that counts as absent if it has the wrong type.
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
        Ok(Self(T::deserialize(value).ok()))
    }
}

/// The text of one valid JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Raw<'a>(pub &'a str);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(self.0).map_err(ser::Error::custom)?.serialize(out)
    }
}

impl Raw<'_> {
    /// Its text without white space between tokens, as JavaScript writes it.
    pub(crate) fn compact(self) -> String {
        outside_strings(self.0)
            .filter_map(|(letter, outside)| (!outside || letter > ' ').then_some(letter))
            .collect()
    }
}

/// Each character of valid JSON, and whether it is outside all strings.
fn outside_strings(json: &str) -> impl Iterator<Item = (char, bool)> {
    let (mut quoted, mut escaped) = (false, false);
    json.chars().map(move |letter| {
        quoted ^= letter == '"' && !escaped;
        escaped = letter == '\\' && !escaped;
        (letter, !quoted)
    })
}

/// A JSON string as it was written, with its quotes and escapes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "Raw<'a>", bound(deserialize = "'de: 'a"))]
pub struct Text<'a>(pub Raw<'a>);

impl<'a> TryFrom<Raw<'a>> for Text<'a> {
    type Error = Malformed;

    fn try_from(raw: Raw<'a>) -> Result<Self, Malformed> {
        raw.0.starts_with('"').then_some(Self(raw)).ok_or(Malformed::VALUE)
    }
}

impl<'a> Text<'a> {
    /// What is between its quotes.
    pub(crate) fn escaped(self) -> &'a str {
        &self.0.0[1..self.0.0.len() - 1]
    }

    /// Its text, spelled the same whichever escapes its writer chose.
    pub fn respelled(self) -> Cow<'a, str> {
        // These two are the only escapes that have another common spelling.
        let odd = self.0.0.contains('\\') && (self.0.0.contains("\\u") || self.0.0.contains("\\/"));
        if odd { encode(&self.decode()).into() } else { self.0.0.into() }
    }

    /// Its content, with U+FFFD for each lone surrogate.
    pub fn decode(self) -> Cow<'a, str> {
        if !self.escaped().contains('\\') {
            return self.escaped().into();
        }
        let Wtf8(bytes) = serde_json::from_str(self.0.0).unwrap_or_default();
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            if chunk.invalid().first() == Some(&0xED) {
                text.push(char::REPLACEMENT_CHARACTER);
            }
        }
        text.into()
    }
}

/// A string's content, in which a lone surrogate is three bytes that start with 0xED.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
struct Wtf8<'a>(#[serde(borrow)] Cow<'a, [u8]>);

/// An object's fields, in order. Of two with one name the last counts, as in JavaScript.
#[derive(Clone, Debug, Default)]
pub struct Object<'a> {
    text: &'a str,
    /// Each one's name, that as it was written, and its value.
    fields: Vec<(Wtf8<'a>, &'a str, Raw<'a>)>,
}

impl<'a> Object<'a> {
    /// Checks the whole text, at any depth, without recursion.
    pub fn parse(text: &'a str) -> Result<Self, Malformed> {
        let (mut rest, mut fields, fault) = (text, Vec::with_capacity(8), Malformed("JSON object"));
        let is_empty = text.trim_ascii().strip_prefix('{').is_some_and(|it| it.trim_ascii() == "}");
        while !is_empty && (fields.is_empty() || rest.trim_ascii() != "}") {
            let mark = if fields.is_empty() { '{' } else { ',' };
            let key = take(&mut rest, mark).filter(|(_, key)| key.starts_with('"'));
            let ((name, key), (IgnoredAny, value)) = key.zip(take(&mut rest, ':')).ok_or(fault)?;
            fields.push((name, key, Raw(value)));
        }
        Ok(Self { text, fields })
    }

    /// As [`Self::parse`], from bytes.
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self, Malformed> {
        Self::parse(core::str::from_utf8(bytes).map_err(|_| Malformed("UTF-8"))?)
    }

    pub fn text(&self) -> &'a str {
        self.text
    }

    pub fn get(&self, name: &str) -> Option<Raw<'a>> {
        self.fields.iter().rev().find(|(key, ..)| *key.0 == *name.as_bytes()).map(|field| field.2)
    }

    /// Each field's name, and its value.
    pub fn fields(&self) -> impl Iterator<Item = (&[u8], Raw<'a>)> {
        self.fields.iter().map(|(name, _, value)| (&*name.0, *value))
    }

    /// Its text without the fields in `remove`, and with those of `add`, which must have some.
    pub fn edit(&self, remove: &[&str], add: &impl Serialize) -> String {
        let add = encode(add);
        let mut edited = String::with_capacity(self.text.len() + add.len()) + "{";
        for (name, key, Raw(value)) in &self.fields {
            if !remove.iter().any(|gone| *name.0 == *gone.as_bytes()) {
                edited.extend([key, ":", value, ","]);
            }
        }
        edited + &add[1..]
    }

    pub(crate) fn check_nesting(&self) -> Result<(), String> {
        let reason = || format!("The frame nests deeper than the limit of {NESTING} levels");
        self.nests_deeper_than(NESTING).then(reason).map_or(Ok(()), Err)
    }

    /// Whether arrays and objects nest more than `limit` deep, this object included.
    pub fn nests_deeper_than(&self, limit: usize) -> bool {
        // Nearly every frame has too few brackets to need a closer look.
        // Counting in bytes lets it use vector instructions.
        let count = |chunk: &[u8]| {
            usize::from(chunk.iter().map(|byte| u8::from(matches!(byte, b'[' | b'{'))).sum::<u8>())
        };
        let mut depth = 0;
        self.text.as_bytes().chunks(128).map(count).sum::<usize>() > limit
            && outside_strings(self.text).any(|token| {
                match token {
                    ('[' | '{', true) => depth += 1,
                    (']' | '}', true) => depth -= 1,
                    _ => {}
                }
                depth > limit
            })
    }
}

/// Takes `mark` and the value after it off the front of `rest`. A `RawValue` would scan it twice.
fn take<'a, T: Deserialize<'a>>(rest: &mut &'a str, mark: char) -> Option<(T, &'a str)> {
    let text = rest.trim_ascii_start().strip_prefix(mark)?.trim_ascii_start();
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    *rest = &text[values.byte_offset()..];
    Some((value, &text[..values.byte_offset()]))
}
