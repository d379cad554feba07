//! Words a parser's error for the file's author, with its line and column in the file.

use super::Format;
use crate::tools::error::{ToolError, tool_error};
use crate::tools::schema;

pub fn in_toml(text: &str, error: &toml::de::Error) -> ToolError {
    // An error that has no position is reported at the start of the file.
    let offset = error.span().map_or(0, |span| span.start);
    describe(Format::Toml, text, offset, error.message())
}

/// For an `error` from parsing `part`, which must be a slice of `file_text`.
pub fn in_json(file_text: &str, part: &str, error: &serde_json::Error) -> ToolError {
    // The parser's message ends with a position, but that counts from the start of `part`.
    let message = error.to_string();
    let cause = match message.rsplit_once(" at line ") {
        Some((cause, _position)) => cause,
        None => &message,
    };
    // The parser's own limit on nesting is above that for a tool, so the author is told the latter.
    if cause == "recursion limit exceeded" {
        return schema::too_deep();
    }

    // Turn the parser's line and column in `part`, which count from 1, into an offset in the file.
    let part_start = part.as_ptr().addr() - file_text.as_ptr().addr();
    let earlier_lines = part.split_inclusive('\n').take(error.line().saturating_sub(1));
    let line_start = part_start + earlier_lines.map(str::len).sum::<usize>();
    describe(Format::Json, file_text, line_start + error.column().saturating_sub(1), cause)
}

/// Describes an error at the byte `offset` of `text`.
fn describe(format: Format, text: &str, offset: usize, parser_cause: &str) -> ToolError {
    let mut offset = offset.min(text.len());
    while !text.is_char_boundary(offset) {
        offset -= 1;
    }
    let (before, after) = text.split_at(offset);
    let line_before = before.rsplit('\n').next().unwrap_or_default();

    let line = before.matches('\n').count() + 1;
    let column = line_before.chars().count() + 1;
    let cause = common_mistake(format, line_before, after).unwrap_or(parser_cause);
    let format = match format {
        Format::Json => "JSON",
        Format::Toml => "TOML",
    };
    tool_error!("invalid {format} at line {line}, column {column}: {cause}")
}

/// Recognises what comes with text that was pasted from a chat or a web page, about which a
/// parser's own words say little. The error is between `line_before` and `after`.
fn common_mistake(format: Format, line_before: &str, after: &str) -> Option<&'static str> {
    if line_before.starts_with("```") || after.starts_with("```") {
        return Some("remove the Markdown fence");
    }
    match after.chars().next()? {
        '/' | '#' if format == Format::Json => Some("JSON has no comments"),
        '\u{a0}' => Some("replace the no-break space with a plain one"),
        '“' | '”' => Some("replace the curly quotes with plain ones"),
        _ => None,
    }
}
