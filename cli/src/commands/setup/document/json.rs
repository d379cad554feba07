//! Edits JSON with comments. The parser tells where each value is, and only that part of the text is
//! replaced.

use std::ops::Range;

use jsonc_parser::ast::Value as Node;
use jsonc_parser::common::Ranged;
use jsonc_parser::errors::ParseError;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::{Serializer, Value, json};

use super::layout::{List, indent_at, last_line, line_break_of, splice};
use super::{DocumentError, Keys, Operation};

/// No client reads more than comments and trailing commas, so anything else is a mistake to report.
const OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

const DEFAULT_INDENT: &str = "  ";

/// A text with no value, such as an empty file, is an empty object.
pub(super) fn parse(text: &str) -> Result<Value, DocumentError> {
    match root_of(&mask_lone_surrogates(text)) {
        Ok(root) => Ok(root.map_or(json!({}), Value::from)),
        Err(error) => Err(DocumentError::syntax(text, error.range().start, error.kind())),
    }
}

pub(super) fn source(text: &str, keys: &Keys) -> Option<String> {
    let masked = mask_lone_surrogates(text);
    match root_of(&masked).ok()? {
        Some(root) => Some(text[span(find(&root, keys)?)].into()),
        // The root of a blank file is an empty object that has no text.
        None if keys.is_empty() => Some(String::new()),
        None => None,
    }
}

/// `None` if the operation does not fit the text.
pub(super) fn edit(text: &str, keys: &Keys, operation: Operation<'_>) -> Option<String> {
    let masked = mask_lone_surrogates(text);
    let Some(root) = root_of(&masked).ok()? else {
        let line_break = if last_line(text).contains("//") { line_break_of(text) } else { "" };
        return edit(&format!("{text}{line_break}{{}}"), keys, operation);
    };

    let indent = list_of(text, &root)?.first_indent().unwrap_or(DEFAULT_INDENT);
    let render = |value: &Value, margin: Option<&str>| match margin {
        Some(margin) => {
            pretty(value, indent).replace('\n', &format!("{}{margin}", line_break_of(text)))
        }
        None => value.to_string(),
    };
    let node = find(&root, keys);

    Some(match (operation, node) {
        (Operation::Restore(source), _) => splice(text, span(node?), source),
        (Operation::Set(value), Some(node)) => {
            let is_spread = text[span(node)].contains('\n');
            let margin = if is_spread { Some(indent_at(text, node.start())) } else { None };
            splice(text, span(node), &render(value, margin))
        }
        (Operation::Set(value), None) => {
            // The missing parents go around the value.
            let mut value = value.clone();
            let mut depth = keys.len() - 1;
            while find(&root, &keys[..depth]).is_none() {
                value = json!({&keys[depth]: value});
                depth -= 1;
            }
            let member = |margin: Option<&str>| {
                format!("{}: {}", json!(keys[depth]), render(&value, margin))
            };
            list_of(text, find(&root, &keys[..depth])?)?.append(Some(indent), member)
        }
        (Operation::Remove, _) => {
            let parent = list_of(text, find(&root, keys.split_last()?.1)?)?;
            parent.remove(parent.index_of_member_ending_at(node?.end())?)
        }
        (Operation::Append(item), _) => {
            list_of(text, node?)?.append(Some(indent), |margin| render(item, margin))
        }
        (Operation::Prepend(items), _) => {
            list_of(text, node?)?.prepend(&Vec::from_iter(items.iter().map(Value::to_string)))
        }
        (Operation::RemoveItem(index), _) => list_of(text, node?)?.remove(index),
    })
}

fn root_of(text: &str) -> Result<Option<Node<'_>>, ParseError> {
    Ok(parse_to_ast(text, &CollectOptions::default(), &OPTIONS)?.value)
}

/// If a key is there twice, the last one counts, as it does for the clients.
fn find<'a, 'text>(root: &'a Node<'text>, keys: &Keys) -> Option<&'a Node<'text>> {
    let mut node = root;
    for key in keys {
        node = match node {
            Node::Object(object) => {
                &object.properties.iter().rfind(|property| property.name.as_str() == key)?.value
            }
            Node::Array(array) => array.elements.get(key.parse::<usize>().ok()?)?,
            _ => return None,
        };
    }
    Some(node)
}

fn list_of<'a>(text: &'a str, node: &Node<'_>) -> Option<List<'a>> {
    let ends = match node {
        Node::Object(object) => object.properties.iter().map(Ranged::end).collect(),
        Node::Array(array) => array.elements.iter().map(Ranged::end).collect(),
        _ => return None,
    };
    Some(List::new(text, "//", span(node), ends))
}

fn span(node: &Node<'_>) -> Range<usize> {
    node.start()..node.end()
}

fn pretty(value: &Value, indent: &str) -> String {
    let mut bytes = Vec::new();
    let formatter = PrettyFormatter::with_indent(indent.as_bytes());
    value.serialize(&mut Serializer::with_formatter(&mut bytes, formatter)).expect("it is JSON");
    String::from_utf8(bytes).expect("JSON is UTF-8")
}

/// JavaScript writes half of an emoji as an escape such as `\ud83d`, and Claude Code stores prompts that it
/// has cut. The parser refuses that. So it is given a copy with another escape, of the same length.
fn mask_lone_surrogates(text: &str) -> String {
    let unit_at =
        |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut masked = text.to_owned();
    let mut resume_at = 0;
    for (at, _) in text.match_indices('\\') {
        if at < resume_at {
            continue;
        }
        resume_at = at + 2;
        match (unit_at(at), unit_at(at + 6)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => resume_at = at + 12,
            (Some(0xD800..=0xDFFF), _) => masked.replace_range(at..at + 6, "\\uFFFD"),
            _ => {}
        }
    }
    masked
}
