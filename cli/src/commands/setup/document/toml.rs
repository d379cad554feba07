//! Edits TOML. The parser tells where each part is, and only that part of the text is replaced. Having the
//! parser write the file instead would reorder dotted keys, and change line breaks and quotes.

use std::ops::Range;

use serde_json::Value;
use toml_edit::{Array, Document, Item, Key, Table};

use super::layout::{List, indent_at, insert, last_line, line_break_of, splice};
use super::{DocumentError, Keys, Operation};

/// A new header has this many keys, as in Codex's own docs. Deeper ones are dotted.
const HEADER_KEYS: usize = 2;

pub(super) fn parse(text: &str) -> Result<Value, DocumentError> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        DocumentError::syntax(text, error.span().map_or(0, |span| span.start), error.message())
    })
}

pub(super) fn source(text: &str, keys: &Keys) -> Option<String> {
    let document = Document::parse(text).ok()?;
    Some(text[span_of_value(find(&document, keys)?)?].into())
}

/// `None` if the operation does not fit the text.
pub(super) fn edit(text: &str, keys: &Keys, operation: Operation<'_>) -> Option<String> {
    let document = Document::parse(text).ok()?;
    let item = find(&document, keys);
    Some(match (operation, item) {
        (Operation::Set(value), None) => add(&document, keys, value)?,
        (Operation::Set(value), Some(item)) => {
            splice(text, span_of_value(item)?, &convert(value)?.to_string())
        }
        (Operation::Restore(source), _) => splice(text, span_of_value(item?)?, source),
        (Operation::Remove, _) => remove(text, keys)?,
        (Operation::Append(value), _) => {
            let value = convert(value)?;
            list_of(text, item?)?.append(None, |_| value.to_string())
        }
        (Operation::Prepend(values), _) => {
            let items: Option<Vec<String>> =
                values.iter().map(|value| Some(convert(value)?.to_string())).collect();
            list_of(text, item?)?.prepend(&items?)
        }
        (Operation::RemoveItem(index), _) => list_of(text, item?)?.remove(index),
    })
}

fn find<'a>(document: &'a Document<&str>, keys: &Keys) -> Option<&'a Item> {
    keys.iter().try_fold(document.as_item(), |item, key| item.get(key))
}

/// Whether a table is there only through dotted keys, and so has no text of its own.
fn is_dotted(item: &Item) -> bool {
    item.as_table_like().is_some_and(|table| table.is_dotted())
}

fn span_of_value(item: &Item) -> Option<Range<usize>> {
    if item.is_value() && !is_dotted(item) { item.span() } else { None }
}

fn list_of<'a>(text: &'a str, item: &Item) -> Option<List<'a>> {
    let members: Vec<&toml_edit::Value> = match item.as_array() {
        Some(array) => array.iter().collect(),
        None => item.as_inline_table()?.get_values().into_iter().map(|(_, value)| value).collect(),
    };
    let ends = members.iter().filter_map(|member| Some(member.span()?.end)).collect();
    Some(List::new(text, "#", item.span()?, ends))
}

/// The nearest table above `keys` that is there and is not dotted, with the number of its keys.
fn owner_of<'a>(document: &'a Document<&str>, keys: &Keys) -> Option<(&'a Item, usize)> {
    let mut ancestors =
        (0..keys.len()).rev().filter_map(|depth| Some((find(document, &keys[..depth])?, depth)));
    ancestors.find(|(item, _)| !is_dotted(item))
}

/// Only strings and arrays of them are ever written.
fn convert(value: &Value) -> Option<toml_edit::Value> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Array(items) => Some(items.iter().map(convert).collect::<Option<Array>>()?.into()),
        _ => None,
    }
}

fn dotted(keys: &Keys) -> String {
    let written: Vec<String> = keys.iter().map(|key| Key::new(key).to_string()).collect();
    written.join(".")
}

fn add(document: &Document<&str>, keys: &Keys, value: &Value) -> Option<String> {
    let text = document.raw();
    let line_break = line_break_of(text);
    let value = convert(value)?;
    let assignment = |depth: usize| format!("{} = {value}", dotted(&keys[depth..]));

    let (owner, depth) = owner_of(document, keys)?;
    let Some(table) = owner.as_table() else {
        return Some(list_of(text, owner)?.append(None, |_| assignment(depth)));
    };

    // No header may name a table that is there through dotted keys.
    let header_keys = HEADER_KEYS.max(depth + 1).min(keys.len() - 1);
    let is_taken = header_keys <= depth || find(document, &keys[..header_keys]).is_some();
    if !table.is_implicit() && (is_taken || depth >= HEADER_KEYS) {
        let last = spans_in(table).pop()?;
        let line = format!("{line_break}{}{}", indent_at(text, last.start), assignment(depth));
        return Some(insert(text, end_of_line(text, last.end), &line));
    }

    // A new header goes at the very end, so that no comment is parted from the lines above it.
    let section =
        format!("[{}]{line_break}{}", dotted(&keys[..header_keys]), assignment(header_keys));
    if text.is_empty() {
        return Some(section + line_break);
    }
    Some(insert(
        text,
        without_line_break(text).len(),
        &format!("{line_break}{line_break}{section}"),
    ))
}

/// Where the header of a table begins, if it has one, and its values, in the order of the text.
fn spans_in(table: &Table) -> Vec<Range<usize>> {
    let header = table.span().map(|span| span.start..span.start);
    let mut spans = Vec::from_iter(
        table.get_values().into_iter().filter_map(|(_, value)| value.span()).chain(header),
    );
    spans.sort_by_key(|span| span.start);
    spans
}

/// Takes out a value or a table, one line at a time, since a table's lines need not be together.
fn remove(text: &str, keys: &Keys) -> Option<String> {
    let mut text = text.to_owned();
    loop {
        let document = Document::parse(text.as_str()).ok()?;
        let Some(mut item) = find(&document, keys) else { return Some(text) };
        let mut inner_keys = keys.to_vec();
        while span_of_value(item).is_none()
            && let Some((key, inner)) = item.as_table_like()?.iter().next()
        {
            inner_keys.push(key.into());
            item = inner;
        }

        let span = item.span()?;
        let (owner, _) = owner_of(&document, &inner_keys)?;
        text = if owner.is_inline_table() {
            let list = list_of(&text, owner)?;
            list.remove(list.index_of_member_ending_at(span.end)?)
        } else {
            remove_line(&text, span, item.is_table())
        };
    }
}

/// Takes out the line of a value or a header, but for any comment. A header takes the empty line above it.
fn remove_line(text: &str, span: Range<usize>, is_header: bool) -> String {
    let start = span.start - last_line(&text[..span.start]).len();
    let end = end_of_line(text, span.end);
    if let Some(comment) = text[span.end..end].find('#') {
        return splice(text, start..span.end + comment, "");
    }
    if start == 0 {
        return text[end..].split_once('\n').map_or("", |(_, rest)| rest).into();
    }

    let mut before = without_line_break(&text[..start]);
    if is_header {
        before = without_line_break(before);
    }
    splice(text, before.len()..end, "")
}

/// Where the line break of the line with this position begins.
fn end_of_line(text: &str, position: usize) -> usize {
    text[position..].find(['\r', '\n']).map_or(text.len(), |length| position + length)
}

fn without_line_break(text: &str) -> &str {
    text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text)
}
