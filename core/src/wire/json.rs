//! Reading JSON, so that it can be passed on as it was written.
//!
//! A tree of values would lose what relaying must keep: lone surrogates, the spelling of numbers
//! and the order of keys. So `serde_json` only checks the syntax and cuts out each field's text.

use alloc::borrow::Cow;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Json;

/// The part of a frame that is missing or has the wrong type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad or missing {0}")]
pub struct Malformed(pub &'static str);

/// The text of one valid JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value<'a>(&'a str);

impl<'a> Value<'a> {
    /// Its text.
    pub fn raw(self) -> &'a str {
        self.0
    }

    /// Whether it is `null`.
    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    /// Itself, if it is a string. Cheaper than [`Self::string`], as nothing is decoded.
    pub fn quoted(self) -> Option<Self> {
        self.0.starts_with('"').then_some(self)
    }

    /// A string's content, with U+FFFD for each lone surrogate.
    pub fn string(self) -> Option<Cow<'a, str>> {
        let inner = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if !inner.contains('\\') {
            return Some(Cow::Borrowed(inner));
        }
        serde_json::Deserializer::from_str(self.0).deserialize_bytes(Lossy).ok().map(Cow::Owned)
    }

    /// A string's text, spelled the same whichever escapes its writer chose.
    pub fn respelled(self) -> Cow<'a, str> {
        // These two are the only escapes that have another common spelling.
        let odd = self.0.contains("\\u") || self.0.contains("\\/");
        let content = odd.then(|| self.string()).flatten();
        content.map_or(Cow::Borrowed(self.0), |content| Json::encode(&content).into())
    }

    /// Its text without white space between tokens, as JavaScript writes it.
    pub fn compact(self) -> String {
        let (mut quoted, mut escaped, mut text) = (false, false, String::from(self.0));
        text.retain(|letter| {
            quoted ^= letter == '"' && !escaped;
            escaped = letter == '\\' && !escaped;
            quoted || !letter.is_ascii_whitespace()
        });
        text
    }

    /// A finite number.
    pub fn number(self) -> Option<f64> {
        self.0.parse().ok().filter(|number: &f64| number.is_finite())
    }

    /// A whole number from 0 to JavaScript's largest safe one, however it is spelled.
    pub fn integer(self) -> Option<u64> {
        let number = self.number()?;
        (number as u64 as f64 == number && number < (1_u64 << 53) as f64).then_some(number as u64)
    }

    /// A boolean.
    pub fn boolean(self) -> Option<bool> {
        self.0.parse().ok()
    }

    /// An object's fields.
    pub fn object(self) -> Option<Object<'a>> {
        Object::parse(self.0).ok()
    }

    /// An array's items.
    pub fn array(self) -> Option<Vec<Self>> {
        let items: Vec<&RawValue> = serde_json::from_str(self.0).ok()?;
        Some(items.into_iter().map(|item| Self(item.get())).collect())
    }
}

struct Lossy;

impl Visitor<'_> for Lossy {
    type Value = String;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a string")
    }

    /// The bytes are WTF-8, where a surrogate is three bytes that start with 0xED.
    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            if chunk.invalid().first() == Some(&0xED) {
                text.push(char::REPLACEMENT_CHARACTER);
            }
        }
        Ok(text)
    }
}

/// An object's fields, in order. Of two with one name the last counts, as in JavaScript.
#[derive(Clone, Debug)]
pub struct Object<'a> {
    raw: &'a str,
    fields: Vec<Field<'a>>,
}

#[derive(Clone, Debug)]
struct Field<'a> {
    name: Cow<'a, str>,
    key: Value<'a>,
    value: Value<'a>,
}

impl<'a> Object<'a> {
    /// Checks the whole text, at any depth, without recursion.
    pub fn parse(raw: &'a str) -> Result<Self, Malformed> {
        let mut parser = serde_json::Deserializer::from_str(raw);
        let fields =
            parser.deserialize_map(Fields).and_then(|fields| parser.end().map(|()| fields));
        Ok(Self { raw, fields: fields.map_err(|_| Malformed("JSON object"))? })
    }

    /// As [`Self::parse`], from bytes.
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self, Malformed> {
        Self::parse(core::str::from_utf8(bytes).map_err(|_| Malformed("UTF-8"))?)
    }

    /// Its text.
    pub fn raw(&self) -> &'a str {
        self.raw
    }

    /// A field, of any type.
    pub fn get(&self, name: &str) -> Option<Value<'a>> {
        self.fields.iter().rev().find(|field| field.name == name).map(|field| field.value)
    }

    /// Each field's name, with its key and its value as they were written.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&str, &'a str, &'a str)> {
        self.fields.iter().map(|field| (&*field.name, field.key.0, field.value.0))
    }

    /// A field that must be there, and of the type that `read` takes.
    pub fn need<T>(
        &self,
        name: &'static str,
        read: impl FnOnce(Value<'a>) -> Option<T>,
    ) -> Result<T, Malformed> {
        self.get(name).and_then(read).ok_or(Malformed(name))
    }

    /// A field that may be absent, but not `null` or of another type.
    pub fn maybe<T>(
        &self,
        name: &'static str,
        read: impl FnOnce(Value<'a>) -> Option<T>,
    ) -> Result<Option<T>, Malformed> {
        self.get(name).map(|value| read(value).ok_or(Malformed(name))).transpose()
    }

    /// A field, if it is a string.
    pub fn string(&self, name: &str) -> Option<Cow<'a, str>> {
        self.get(name)?.string()
    }

    /// Whether a field is `true`.
    pub fn flag(&self, name: &str) -> bool {
        self.get(name).and_then(Value::boolean) == Some(true)
    }

    /// Whether arrays and objects nest more than `limit` deep, this object included.
    pub fn nests_deeper_than(&self, limit: usize) -> bool {
        // Nearly every frame has too few brackets to need a closer look.
        // Counting in bytes lets it use vector instructions.
        let count = |chunk: &[u8]| {
            chunk.iter().map(|byte| u8::from(matches!(byte, b'[' | b'{'))).sum::<u8>()
        };
        if self.raw.as_bytes().chunks(128).map(|chunk| usize::from(count(chunk))).sum::<usize>()
            <= limit
        {
            return false;
        }
        let (mut bytes, mut depth, mut quoted) = (self.raw.bytes(), 0, false);
        while let Some(byte) = bytes.next().filter(|_| depth <= limit) {
            match (byte, quoted) {
                (b'"', _) => quoted = !quoted,
                (b'\\', true) => drop(bytes.next()),
                (b'[' | b'{', false) => depth += 1,
                (b']' | b'}', false) => depth -= 1,
                _ => {}
            }
        }
        depth > limit
    }
}

struct Fields;

impl<'a> Visitor<'a> for Fields {
    type Value = Vec<Field<'a>>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::with_capacity(8);
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let (key, value) = (Value(key.get()), Value(value.get()));
            fields.push(Field { name: key.string().unwrap_or_default(), key, value });
        }
        Ok(fields)
    }
}
