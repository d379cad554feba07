//! Writing JSON, partly from pieces that are JSON already.

use alloc::string::String;
use core::fmt::Write;

use super::Object;

/// An object that is being written. Field names are ours, and need no escaping.
#[derive(Clone, Debug)]
#[must_use]
pub struct Json(String);

impl Json {
    /// An empty object.
    pub fn object() -> Self {
        // Enough for a short message with its sender, so that most frames never grow.
        let mut text = String::with_capacity(1000);
        text.push('{');
        Self(text)
    }

    /// A frame of this type.
    pub fn frame(kind: &'static str) -> Self {
        Self::object().string("type", kind)
    }

    /// Adds a field whose value is JSON already.
    pub fn raw(self, name: &'static str, json: &str) -> Self {
        self.field(name, |out| out.push_str(json))
    }

    /// Adds a string.
    pub fn string(self, name: &'static str, text: &str) -> Self {
        let plain = text
            .bytes()
            .fold(true, |plain, byte| plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\'));
        match plain {
            true => self.field(name, |out| out.extend(["\"", text, "\""])),
            false => self.raw(name, &Self::encode(&text)),
        }
    }

    /// Adds a number.
    pub fn number(self, name: &'static str, number: u64) -> Self {
        self.field(name, |out| _ = write!(out, "{number}"))
    }

    /// Adds a boolean.
    pub fn boolean(self, name: &'static str, value: bool) -> Self {
        self.raw(name, if value { "true" } else { "false" })
    }

    /// Adds a field with `add`, if there is a value for it. The real client takes no `null`.
    pub fn maybe<T>(
        self,
        name: &'static str,
        value: Option<T>,
        add: fn(Self, &'static str, T) -> Self,
    ) -> Self {
        match value {
            Some(value) => add(self, name, value),
            None => self,
        }
    }

    /// Adds an array of items that are JSON already.
    pub fn array(
        self,
        name: &'static str,
        items: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        self.field(name, |out| {
            out.push('[');
            for item in items {
                separate(out);
                out.push_str(item.as_ref());
            }
            out.push(']');
        })
    }

    /// Adds an object, written in place.
    pub fn nest(self, name: &'static str, fill: impl FnOnce(Self) -> Self) -> Self {
        Self(fill(self.raw(name, "{")).finish())
    }

    /// Adds the fields of `source` that `keep` picks by name, untouched.
    pub fn copy(mut self, source: &Object<'_>, keep: impl Fn(&str) -> bool) -> Self {
        self.0.reserve(source.raw().len() + 100);
        for (_, key, value) in source.entries().filter(|(name, ..)| keep(name)) {
            separate(&mut self.0);
            self.0.extend([key, ":", value]);
        }
        self
    }

    /// The finished text.
    pub fn finish(mut self) -> String {
        self.0.push('}');
        self.0
    }

    /// The JSON for one of our own values.
    pub fn encode(value: &impl serde::Serialize) -> String {
        serde_json::to_string(value).expect("our types have string keys and cannot fail")
    }

    fn field(mut self, name: &'static str, value: impl FnOnce(&mut String)) -> Self {
        separate(&mut self.0);
        self.0.extend(["\"", name, "\":"]);
        value(&mut self.0);
        self
    }
}

/// No value ends in an opening bracket, so one marks the first item.
fn separate(out: &mut String) {
    if !out.ends_with(['{', '[']) {
        out.push(',');
    }
}
