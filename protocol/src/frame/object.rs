//! [`Object`]: a JSON object that is split into its fields, each of which stays text.
//!
//! This module reads only the object's own punctuation: `{`, `:`, `,` and `}`. It leaves each name
//! and each value to `serde_json`, which checks its syntax and says where it ends.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::json::{Malformed, Raw, StringTracker, Wtf8, encode};
use crate::limits::NESTING;

/// A JSON object's fields, in order. Of two with one name the last counts, as in JavaScript.
#[derive(Clone, Debug, Default)]
pub struct Object<'a> {
    text: &'a str,
    fields: Vec<Field<'a>>,
}

#[derive(Clone, Debug)]
struct Field<'a> {
    /// The name with its escapes resolved, for comparing.
    name: Wtf8<'a>,
    /// The name as it was written, with its quotes, for copying.
    name_json: &'a str,
    value: Raw<'a>,
}

impl Field<'_> {
    fn has_name(&self, name: &str) -> bool {
        self.name.as_bytes() == name.as_bytes()
    }
}

impl<'a> Object<'a> {
    /// Checks the syntax of the whole text, and finds its fields. No depth of nesting can overflow
    /// the stack, because `serde_json` skips a value without recursion.
    pub fn parse(text: &'a str) -> Result<Self, Malformed> {
        let fields = Parser { rest: text }.object().ok_or(Malformed("JSON object"))?;
        Ok(Self { text, fields })
    }

    /// As [`Self::parse`], from bytes.
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let text = core::str::from_utf8(bytes).map_err(|_| Malformed("UTF-8"))?;
        Self::parse(text)
    }

    /// The whole object, as it was written.
    pub fn text(&self) -> &'a str {
        self.text
    }

    /// The value of the field with this name.
    pub fn get(&self, name: &str) -> Option<Raw<'a>> {
        let field = self.fields.iter().rev().find(|field| field.has_name(name))?;
        Some(field.value)
    }

    /// Each field's name and value. A name is bytes because it may hold a lone surrogate.
    pub fn fields(&self) -> impl Iterator<Item = (&[u8], Raw<'a>)> {
        self.fields.iter().map(|field| (field.name.as_bytes(), field.value))
    }

    /// The JSON of this object without the fields named in `remove`, and with the fields of `add`
    /// at its end. `add` must serialize as an object with at least one field.
    pub fn edit(&self, remove: &[&str], add: &impl Serialize) -> String {
        let added = encode(add);
        debug_assert!(added.starts_with("{\""), "there is no field to add");

        let mut edited = String::with_capacity(self.text.len() + added.len());
        edited.push('{');
        for field in &self.fields {
            if !remove.iter().any(|name| field.has_name(name)) {
                edited.extend([field.name_json, ":", field.value.0, ","]);
            }
        }
        // Without its opening brace, the added object supplies the last fields and the closing one.
        edited.push_str(&added[1..]);
        edited
    }

    /// The JSON of this object without any field that has this name.
    pub fn without(&self, name: &str) -> String {
        let mut kept = Vec::new();
        for field in &self.fields {
            if !field.has_name(name) {
                kept.push(format!("{}:{}", field.name_json, field.value.0));
            }
        }
        format!("{{{}}}", kept.join(","))
    }

    /// Checks a frame against [`NESTING`]. The error is for the client.
    pub(crate) fn check_nesting(&self) -> Result<(), String> {
        if self.nests_deeper_than(NESTING) {
            return Err(format!("The frame nests deeper than the limit of {NESTING} levels"));
        }
        Ok(())
    }

    /// Whether arrays and objects nest more than `limit` deep, counting this object.
    pub fn nests_deeper_than(&self, limit: usize) -> bool {
        // Nearly every frame has too few brackets to need the slower walk below.
        if count_opening_brackets(self.text) <= limit {
            return false;
        }

        let mut depth = 0;
        let mut strings = StringTracker::default();
        for character in self.text.chars() {
            strings.advance(character);
            match character {
                _ if strings.is_inside() => {}
                '[' | '{' if depth == limit => return true,
                '[' | '{' => depth += 1,
                ']' | '}' => depth -= 1,
                _ => {}
            }
        }
        false
    }
}

/// How many `[` and `{` the text has, inside strings or not.
fn count_opening_brackets(text: &str) -> usize {
    // A chunk is under 256 bytes, so its count fits in a `u8`, which lets the compiler use vector
    // instructions.
    const CHUNK_BYTES: usize = 128;

    let mut total = 0;
    for chunk in text.as_bytes().chunks(CHUNK_BYTES) {
        let count: u8 = chunk.iter().map(|byte| u8::from(matches!(byte, b'[' | b'{'))).sum();
        total += usize::from(count);
    }
    total
}

/// Reads an object from the front. Each method returns `None` for a syntax error.
struct Parser<'a> {
    /// The text that has not been read.
    rest: &'a str,
}

/// A value, and the text that it was read from.
struct Parsed<'a, T> {
    value: T,
    json: &'a str,
}

impl<'a> Parser<'a> {
    /// Reads an object that takes up the whole text.
    fn object(mut self) -> Option<Vec<Field<'a>>> {
        // Most frames have no more fields than this, and so take one allocation.
        const USUAL_FIELDS: usize = 8;

        self.punctuation('{')?;
        if self.only_closing_brace_is_left() {
            return Some(Vec::new());
        }

        let mut fields = Vec::with_capacity(USUAL_FIELDS);
        loop {
            fields.push(self.field()?);
            if self.only_closing_brace_is_left() {
                return Some(fields);
            }
            self.punctuation(',')?;
        }
    }

    fn field(&mut self) -> Option<Field<'a>> {
        // Without this check, an array of numbers would also pass as the bytes of a name.
        if !self.rest.starts_with('"') {
            return None;
        }
        let name = self.value::<Wtf8<'a>>()?;
        self.punctuation(':')?;
        // A `RawValue` would give the same text, but would scan it twice.
        let value = self.value::<IgnoredAny>()?;
        Some(Field { name: name.value, name_json: name.json, value: Raw(value.json) })
    }

    /// Skips `expected`, and the white space on both sides of it.
    fn punctuation(&mut self, expected: char) -> Option<()> {
        self.rest = self.rest.trim_ascii_start().strip_prefix(expected)?.trim_ascii_start();
        Some(())
    }

    fn value<T: Deserialize<'a>>(&mut self) -> Option<Parsed<'a, T>> {
        // Only `serde_json`'s reader for a stream of values tells where a value has ended.
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter();
        let value = values.next()?.ok()?;
        let (json, rest) = self.rest.split_at(values.byte_offset());
        self.rest = rest;
        Some(Parsed { value, json })
    }

    fn only_closing_brace_is_left(&self) -> bool {
        self.rest.trim_ascii() == "}"
    }
}
