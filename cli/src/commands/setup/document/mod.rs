//! [`Document`]: the text of a config file, with edits that leave all else in it as it is.

mod json;
mod layout;
mod toml;

use std::path::Path;

use serde_json::Value;

/// The keys that lead from the top of a document to a value. In JSON, an index is a key too.
pub(super) type Keys = [String];

const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    /// With comments and trailing commas.
    Json,
    Toml,
}

impl Format {
    pub(super) fn of(path: &Path) -> Self {
        if path.extension().is_some_and(|extension| extension == "toml") {
            Self::Toml
        } else {
            Self::Json
        }
    }

    /// The text of a new file.
    pub(super) fn empty_text(self) -> &'static str {
        match self {
            Self::Json => "{}\n",
            Self::Toml => "",
        }
    }
}

/// What to do to one value.
#[derive(Clone, Copy, Debug)]
pub(super) enum Operation<'a> {
    /// Replaces the value, or adds it with any parents that are missing.
    Set(&'a Value),
    /// Replaces the value with a text that [`Document::source`] has given.
    Restore(&'a str),
    Remove,
    /// These three need an array.
    Append(&'a Value),
    Prepend(&'a [Value]),
    RemoveItem(usize),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum DocumentError {
    #[error("line {line}, column {column}: {cause}")]
    Syntax { line: usize, column: usize, cause: String },
    #[error("{place} should be {expected}")]
    WrongType { place: String, expected: &'static str },
}

impl DocumentError {
    fn syntax(text: &str, offset: usize, cause: impl ToString) -> Self {
        let before = text.get(..offset).unwrap_or(text);
        let last_line = before.rsplit('\n').next().unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        Self::Syntax { line, column: last_line.chars().count() + 1, cause: cause.to_string() }
    }

    pub(super) fn wrong_type(keys: &Keys, expected: &'static str) -> Self {
        let place =
            if keys.is_empty() { "the whole file".into() } else { format!("`{}`", keys.join(".")) };
        Self::WrongType { place, expected }
    }
}

/// # Invariants
///
/// `value` is what `text` parses to, and is an object.
#[derive(Debug)]
pub(super) struct Document {
    format: Format,
    text: String,
    value: Value,
}

impl Document {
    pub(super) fn parse(format: Format, text: String) -> Result<Self, DocumentError> {
        let value = match format {
            Format::Json => json::parse(&text)?,
            Format::Toml => toml::parse(&text)?,
        };
        if !value.is_object() {
            return Err(DocumentError::wrong_type(&[], "an object"));
        }
        Ok(Self { format, text, value })
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn get(&self, keys: &Keys) -> Option<&Value> {
        keys.iter().try_fold(&self.value, |value, key| match value {
            Value::Array(items) => items.get(key.parse::<usize>().ok()?),
            _ => value.get(key),
        })
    }

    /// A value as it is written. A table of TOML has no such text, unless it is inline.
    pub(super) fn source(&self, keys: &Keys) -> Option<String> {
        match self.format {
            Format::Json => json::source(&self.text, keys),
            Format::Toml => toml::source(&self.text, keys),
        }
    }

    /// The new text is parsed again, so that no mistake here can leave a file that its client cannot read.
    pub(super) fn edit(
        &mut self,
        keys: &Keys,
        operation: Operation<'_>,
    ) -> Result<(), DocumentError> {
        let body = self.text.trim_start_matches(BYTE_ORDER_MARK);
        let mark = &self.text[..self.text.len() - body.len()];
        let text = match self.format {
            Format::Json => json::edit(body, keys, operation),
            Format::Toml => toml::edit(body, keys, operation),
        };
        let text = text.ok_or_else(|| DocumentError::wrong_type(keys, "a plain value"))?;
        *self = Self::parse(self.format, format!("{mark}{text}"))?;
        Ok(())
    }
}
