//! Edits TOML, through a parser that keeps comments and layout.

use serde_json::Value;
use toml_edit::visit_mut::{VisitMut, visit_table_mut};
use toml_edit::{Array, DocumentMut, InlineTable, Item, RawString, Table};

use super::{DocumentError, Keys, Operation};

const BYTE_ORDER_MARK: &str = "\u{feff}";

pub(super) fn parse(text: &str) -> Result<Value, DocumentError> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        DocumentError::syntax(text, error.span().map_or(0, |span| span.start), error.message())
    })
}

pub(super) fn source(text: &str, keys: &Keys) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    let mut value = find(&mut document, keys)?.as_value()?.clone();
    value.decor_mut().clear();
    Some(value.to_string())
}

/// `None` if the operation does not fit the text.
pub(super) fn edit(text: &str, keys: &Keys, operation: Operation<'_>) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    match operation {
        Operation::Set(value) => match find(&mut document, keys) {
            Some(item) => replace(item.as_value_mut()?, inline(value)?),
            None => insert(&mut document, keys, value)?,
        },
        Operation::Restore(source) => {
            replace(find(&mut document, keys)?.as_value_mut()?, source.parse().ok()?);
        }
        Operation::Remove => remove(&mut document, keys)?,
        Operation::Append(item) => find(&mut document, keys)?.as_array_mut()?.push(inline(item)?),
        Operation::Prepend(item) => {
            prepend(find(&mut document, keys)?.as_array_mut()?, inline(item)?);
        }
        Operation::RemoveItem(index) => {
            remove_item(find(&mut document, keys)?.as_array_mut()?, index);
        }
    }
    Some(in_style_of(text, document.to_string()))
}

/// Puts back what the parser does not keep: a byte order mark, `\r\n`, and the lack of a final line break.
fn in_style_of(old: &str, mut new: String) -> String {
    let content = old.trim_start_matches(BYTE_ORDER_MARK);
    if !content.is_empty() && !content.ends_with('\n') && new.ends_with('\n') {
        new.pop();
    }
    if old.contains("\r\n") {
        new = new.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    if old.starts_with(BYTE_ORDER_MARK) {
        new.insert_str(0, BYTE_ORDER_MARK);
    }
    new
}

fn find<'a>(document: &'a mut DocumentMut, keys: &Keys) -> Option<&'a mut Item> {
    let mut item = document.as_item_mut();
    for key in keys {
        item = item.as_table_like_mut()?.get_mut(key)?;
    }
    Some(item)
}

/// Keeps the space and the comment around the old value.
fn replace(old: &mut toml_edit::Value, mut new: toml_edit::Value) {
    *new.decor_mut() = old.decor().clone();
    *old = new;
}

fn insert(document: &mut DocumentMut, keys: &Keys, value: &Value) -> Option<()> {
    let (key, parent_keys) = keys.split_last()?;
    if let Some(parent) = find(document, parent_keys)?.as_inline_table_mut() {
        parent.insert(key, inline(value)?);
        return Some(());
    }

    // A new header goes at the very end, so that no comment is parted from the lines above it.
    let mut item = nested(value, keys.len())?;
    // Dotted keys would need a header for their parent, which an undo would leave behind.
    let parent = find(document, parent_keys)?.as_table()?;
    if let Item::Table(table) = &mut item
        && parent.is_implicit()
        && !parent.is_dotted()
    {
        table.set_dotted(false);
    }
    if let Some(header) = first_header(&mut item) {
        let mut last_position = 0;
        for_each_header(document, |table| {
            last_position = last_position.max(table.position().unwrap_or(0));
        });
        let comments = text_of(Some(document.trailing()));
        let is_first = document.to_string().is_empty();
        let line_break = if comments.is_empty() || comments.ends_with('\n') { "" } else { "\n" };
        header.decor_mut().set_prefix(if is_first {
            String::new()
        } else {
            format!("{comments}{line_break}\n")
        });
        header.set_position(Some(last_position + 1));
        document.set_trailing("");
    }
    find(document, parent_keys)?.as_table_mut()?.insert(key, item);
    Some(())
}

/// Writes objects as Codex's own docs do: `[first.second]`, and deeper ones as dotted keys.
fn nested(value: &Value, depth: usize) -> Option<Item> {
    let Value::Object(members) = value else { return Some(Item::Value(inline(value)?)) };
    let mut table = Table::new();
    table.set_implicit(depth == 1);
    table.set_dotted(depth > 2);
    for (key, member) in members {
        table.insert(key, nested(member, depth + 1)?);
    }
    Some(Item::Table(table))
}

fn first_header(item: &mut Item) -> Option<&mut Table> {
    let table = item.as_table_mut().filter(|table| !table.is_dotted())?;
    if table.is_implicit() { first_header(table.iter_mut().next()?.1) } else { Some(table) }
}

fn inline(value: &Value) -> Option<toml_edit::Value> {
    Some(match value {
        Value::String(text) => text.into(),
        Value::Bool(flag) => (*flag).into(),
        Value::Array(items) => items.iter().map(inline).collect::<Option<Array>>()?.into(),
        Value::Object(members) => {
            let mut table = InlineTable::new();
            for (key, member) in members {
                table.insert(key, inline(member)?);
            }
            table.into()
        }
        Value::Number(_) | Value::Null => return None,
    })
}

fn remove(document: &mut DocumentMut, keys: &Keys) -> Option<()> {
    let (key, parent) = keys.split_last()?;
    let removed = find(document, parent)?.as_table_like_mut()?.remove(key)?;
    let Item::Table(removed) = removed else { return Some(()) };
    let Some(position) = removed.position() else { return Some(()) };

    // The comments above a header are not ours, so they go to whatever follows. The empty line is ours.
    let above = text_of(removed.decor().prefix());
    let comments = above.strip_suffix('\n').filter(|rest| rest.is_empty() || rest.ends_with('\n'));
    let comments = comments.unwrap_or(&above);
    let mut later_positions = Vec::new();
    for_each_header(document, |table| {
        later_positions.extend(table.position().filter(|&at| at > position));
    });

    let Some(next) = later_positions.into_iter().min() else {
        document.set_trailing(format!("{comments}{}", text_of(Some(document.trailing()))));
        return Some(());
    };
    for_each_header(document, |table| {
        if table.position() == Some(next) {
            let own = text_of(table.decor().prefix());
            table.decor_mut().set_prefix(format!("{comments}{own}"));
        }
    });
    Some(())
}

/// The new item takes the space and comments before the old first one, and [`remove_item`] gives them back.
fn prepend(array: &mut Array, mut item: toml_edit::Value) {
    if let Some(first) = array.get_mut(0) {
        let before = text_of(first.decor().prefix());
        let gap = before.rfind('\n').map_or(" ", |line_feed| &before[line_feed..]);
        first.decor_mut().set_prefix(gap);
        item.decor_mut().set_prefix(before.as_str());
    }
    array.insert_formatted(0, item);
}

fn remove_item(array: &mut Array, index: usize) {
    let removed = array.remove(index);
    if index == 0
        && let Some(first) = array.get_mut(0)
    {
        first.decor_mut().set_prefix(text_of(removed.decor().prefix()));
    }
}

/// A raw string keeps its `\r`, which the parser drops only as it writes.
fn text_of(raw: Option<&RawString>) -> String {
    raw.and_then(RawString::as_str).unwrap_or_default().replace('\r', "")
}

fn for_each_header(document: &mut DocumentMut, visit: impl FnMut(&mut Table)) {
    struct Visitor<F>(F);

    impl<F: FnMut(&mut Table)> VisitMut for Visitor<F> {
        fn visit_table_mut(&mut self, table: &mut Table) {
            if !table.is_implicit() && !table.is_dotted() {
                (self.0)(table);
            }
            visit_table_mut(self, table);
        }
    }

    Visitor(visit).visit_document_mut(document);
}
