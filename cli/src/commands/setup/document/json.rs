//! Edits JSON with comments. The parser tells where each value is, and only that part of the text is
//! replaced. Taking out a member that was added gives the old text back, byte for byte.

use std::ops::Range;

use jsonc_parser::ast::Value as Node;
use jsonc_parser::common::Ranged;
use jsonc_parser::errors::ParseError;
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, ParseOptions, Scanner, ScannerOptions, parse_to_ast};
use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::{Serializer, Value, json};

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
        None => keys.is_empty().then(String::new),
    }
}

/// `None` if the operation does not fit the text.
pub(super) fn edit(text: &str, keys: &Keys, operation: Operation<'_>) -> Option<String> {
    let masked = mask_lone_surrogates(text);
    let Some(root) = root_of(&masked).ok()? else {
        let ends_in_comment = has_line_comment(last_line(text));
        let line_break = if ends_in_comment { line_break_of(text) } else { "" };
        return edit(&format!("{text}{line_break}{{}}"), keys, operation);
    };

    let indent = match Container::of(&root)?.members.first() {
        Some(first) if starts_its_line(text, first.start) => indent_at(text, first.start),
        _ => DEFAULT_INDENT,
    };
    let editor = Editor { text, indent, line_break: line_break_of(text) };
    let node = find(&root, keys);

    Some(match (operation, node) {
        (Operation::Restore(source), _) => splice(text, span(node?), source),
        (Operation::Set(value), Some(node)) => {
            let old = span(node);
            let margin = text[old.clone()].contains('\n').then(|| indent_at(text, old.start));
            splice(text, old, &editor.render(None, value, margin))
        }
        (Operation::Set(value), None) => {
            let (key, parent) = keys.split_last()?;
            editor.append(&Container::of(find(&root, parent)?)?, Some(key), value)
        }
        (Operation::Remove, _) => {
            let parent = Container::of(find(&root, keys.split_last()?.1)?)?;
            let end = node?.end();
            editor.remove(&parent, parent.members.iter().position(|member| member.end == end)?)
        }
        (Operation::Append(item), _) => editor.append(&Container::of(node?)?, None, item),
        (Operation::Prepend(item), _) => editor.prepend(&Container::of(node?)?, item),
        (Operation::RemoveItem(index), _) => editor.remove(&Container::of(node?)?, index),
    })
}

fn root_of(text: &str) -> Result<Option<Node<'_>>, ParseError> {
    Ok(parse_to_ast(text, &CollectOptions::default(), &OPTIONS)?.value)
}

/// If a key is there twice, the last one counts, as it does for the clients.
fn find<'a, 'text>(root: &'a Node<'text>, keys: &Keys) -> Option<&'a Node<'text>> {
    let mut node = root;
    for key in keys {
        let properties = &node.as_object()?.properties;
        node = &properties.iter().rfind(|property| property.name.as_str() == key)?.value;
    }
    Some(node)
}

/// Where the parts of an object or an array are.
struct Container {
    /// All between the brackets.
    inside: Range<usize>,
    /// The items, or the keys with their values.
    members: Vec<Range<usize>>,
}

impl Container {
    fn of(node: &Node<'_>) -> Option<Self> {
        let members = match node {
            Node::Object(object) => object.properties.iter().map(span).collect(),
            Node::Array(array) => array.elements.iter().map(span).collect(),
            _ => return None,
        };
        Some(Self { inside: node.start() + 1..node.end() - 1, members })
    }

    /// The position of the comma that follows a member.
    fn comma_after(&self, text: &str, index: usize) -> Option<usize> {
        let start = self.members[index].end;
        let mut scanner = Scanner::new(&text[start..self.inside.end], &ScannerOptions::default());
        loop {
            match scanner.scan().ok()?? {
                Token::Comma => return Some(start + scanner.token_start()),
                Token::CommentLine(_) | Token::CommentBlock(_) => {}
                _ => return None,
            }
        }
    }
}

/// A text, and the style in which it is written.
struct Editor<'a> {
    text: &'a str,
    indent: &'a str,
    line_break: &'a str,
}

impl Editor<'_> {
    fn append(&self, container: &Container, key: Option<&str>, value: &Value) -> String {
        let Self { text, indent, line_break } = *self;
        // This is after any comment, so that the comment stays with the member before it.
        let end = text[..container.inside.end].trim_end().len();

        let Some(last) = container.members.last() else {
            let outer = indent_at(text, container.inside.start);
            let margin = format!("{outer}{indent}");
            let mut member =
                format!("{line_break}{margin}{}", self.render(key, value, Some(&margin)));
            if !text[end..container.inside.end].contains('\n') {
                member += &format!("{line_break}{outer}");
            }
            return splice(text, end..end, &member);
        };
        let trailing_comma = container.comma_after(text, container.members.len() - 1);
        if !starts_its_line(text, last.start) {
            let member = self.render(key, value, None);
            return match trailing_comma {
                Some(comma) => splice(text, comma..comma + 1, &format!(", {member},")),
                None => splice(text, last.end..last.end, &format!(", {member}")),
            };
        }

        let margin = indent_at(text, last.start);
        let member = format!("{line_break}{margin}{}", self.render(key, value, Some(margin)));
        match trailing_comma {
            Some(_) => splice(text, end..end, &format!("{member},")),
            None => splice(&splice(text, end..end, &member), last.end..last.end, ","),
        }
    }

    fn prepend(&self, container: &Container, item: &Value) -> String {
        let Some(first) = container.members.first() else {
            return self.append(container, None, item);
        };
        let gap = if starts_its_line(self.text, first.start) {
            format!("{}{}", self.line_break, indent_at(self.text, first.start))
        } else {
            " ".into()
        };
        splice(self.text, first.start..first.start, &format!("{item},{gap}"))
    }

    fn remove(&self, container: &Container, index: usize) -> String {
        let text = self.text;
        let member = container.members[index].clone();
        let comma = container.comma_after(text, index);
        let end = if comma == Some(member.end) { member.end + 1 } else { member.end };

        // A member takes the space before it along, except where `prepend` would have put it after.
        let space_before = text[..member.start].trim_end().len();
        let space_after = text.len() - text[end..].trim_start().len();
        let previous_end =
            if index == 0 { container.inside.start } else { container.members[index - 1].end };
        let would_join_a_comment = has_line_comment(last_line(&text[previous_end..space_before]))
            && !text[end..space_after].contains('\n');
        let cut = if index == 0
            && container.members.get(1).is_some_and(|next| next.start == space_after)
        {
            member.start..space_after
        } else if would_join_a_comment {
            member.start..end
        } else {
            space_before..end
        };

        // The later part is cut first, so that the earlier one stays where it is.
        match comma {
            Some(comma) if comma < end => splice(text, cut, ""),
            Some(comma) => splice(&splice(text, comma..comma + 1, ""), cut, ""),
            None => match index
                .checked_sub(1)
                .and_then(|previous| container.comma_after(text, previous))
            {
                Some(comma) => splice(&splice(text, cut, ""), comma..comma + 1, ""),
                None => splice(text, cut, ""),
            },
        }
    }

    /// Writes a member on one line, or with a `margin` on several.
    fn render(&self, key: Option<&str>, value: &Value, margin: Option<&str>) -> String {
        let key = key.map(|key| format!("{}: ", Value::from(key))).unwrap_or_default();
        let Some(margin) = margin else { return format!("{key}{value}") };

        let mut bytes = Vec::new();
        let formatter = PrettyFormatter::with_indent(self.indent.as_bytes());
        value
            .serialize(&mut Serializer::with_formatter(&mut bytes, formatter))
            .expect("it is JSON");
        key + &String::from_utf8_lossy(&bytes)
            .replace('\n', &format!("{}{margin}", self.line_break))
    }
}

fn span(node: &impl Ranged) -> Range<usize> {
    node.start()..node.end()
}

fn splice(text: &str, range: Range<usize>, replacement: &str) -> String {
    [&text[..range.start], replacement, &text[range.end..]].concat()
}

fn line_break_of(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

fn last_line(text: &str) -> &str {
    text.rsplit('\n').next().unwrap_or_default()
}

/// The white space that begins the line with this position.
fn indent_at(text: &str, position: usize) -> &str {
    let line = last_line(&text[..position]);
    &line[..line.len() - line.trim_start().len()]
}

fn starts_its_line(text: &str, position: usize) -> bool {
    last_line(&text[..position]).trim().is_empty()
}

/// `gap` must hold no value, as a string could have slashes too.
fn has_line_comment(gap: &str) -> bool {
    gap.contains("//")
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
