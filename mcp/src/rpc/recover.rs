//! Finds the messages in a line that also holds something else.
//!
//! That happens when a program prints `working...` with no line feed before its next message, or
//! abandons a message halfway. Only messages at the start or the end of the line count, since an
//! object in the middle may be data inside a broken message.
//!
//! The search first parses messages from the start of the line. Then it tries each later `{` that
//! could open a message, until the text from there to the end of the line is nothing but messages.

use alloc::vec::Vec;

use serde::de::IgnoredAny;

use super::Message;

/// The search gives up once it has parsed this many times the length of the line. Without a limit,
/// deeply nested objects would take quadratic time. The number is a generous guess.
const MAX_PASSES: usize = 16;
/// The members with which a message can begin.
const MESSAGE_MEMBERS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];

/// A text, divided into whole messages and everything else.
#[derive(Debug, PartialEq, Eq)]
pub struct Recovered<'a> {
    /// The JSON of each message, in order.
    pub messages: Vec<&'a str>,
    /// What remains without the messages. It may be empty.
    pub rest: &'a str,
}

/// Finds the whole messages at both ends of `line`. Returns `None` if it finds none.
///
/// ```
/// let message = r#"{"jsonrpc":"2.0","id":7,"result":{}}"#;
/// let line = format!("working...{message}\n");
/// let recovered = unwedge_mcp::rpc::recover(&line).unwrap();
/// assert_eq!(recovered.messages, [message]);
/// assert_eq!(recovered.rest, "working...");
/// ```
pub fn recover(line: &str) -> Option<Recovered<'_>> {
    let mut search = Search { bytes_left: line.len().saturating_mul(MAX_PASSES) };
    let mut recovered = search.leading_messages(line);
    if let Some(trailing) = search.trailing_messages(recovered.rest) {
        recovered.messages.extend(trailing.messages);
        recovered.rest = trailing.rest;
    }
    if recovered.messages.is_empty() { None } else { Some(recovered) }
}

/// The offset of each `{` in `text` whose first member is one that a message has.
pub fn message_starts(text: &str) -> impl Iterator<Item = usize> {
    let braces = text.match_indices('{').map(|(offset, _)| offset);
    braces.filter(|&offset| starts_with_message_member(&text[offset + 1..]))
}

fn starts_with_message_member(text: &str) -> bool {
    let Some(name) = text.trim_ascii_start().strip_prefix('"') else { return false };
    let is_named = |member| name.strip_prefix(member).is_some_and(|rest| rest.starts_with('"'));
    MESSAGE_MEMBERS.into_iter().any(is_named)
}

struct Search {
    /// How many more bytes may be parsed. See [`MAX_PASSES`].
    bytes_left: usize,
}

impl Search {
    /// The messages at the start of `text`, and what follows them.
    fn leading_messages<'a>(&mut self, text: &'a str) -> Recovered<'a> {
        let mut messages = Vec::new();
        let mut rest = text.trim_ascii();
        while let Some(value) = self.leading_value(rest)
            && Message::parse(value).is_some_and(|message| message.is_whole())
        {
            messages.push(value);
            rest = rest[value.len()..].trim_ascii_start();
        }
        Recovered { messages, rest }
    }

    /// The messages at the end of `text`, and what precedes them. `text` must not start with one.
    fn trailing_messages<'a>(&mut self, text: &'a str) -> Option<Recovered<'a>> {
        // The caller has already tried offset 0.
        for start in message_starts(text).filter(|&start| start > 0) {
            let found = self.leading_messages(&text[start..]);
            if found.rest.is_empty() {
                return Some(Recovered { messages: found.messages, rest: &text[..start] });
            }
            if self.bytes_left == 0 {
                break;
            }
        }
        None
    }

    /// The JSON value at the start of `text`, if there is a valid one.
    fn leading_value<'a>(&mut self, text: &'a str) -> Option<&'a str> {
        let mut values = serde_json::Deserializer::from_str(text).into_iter();
        match values.next()? {
            Ok(IgnoredAny) => {
                let length = values.byte_offset();
                self.bytes_left = self.bytes_left.saturating_sub(length);
                Some(&text[..length])
            }
            Err(error) => {
                // The text is a single line, so the error's column is how far the parser got.
                self.bytes_left = self.bytes_left.saturating_sub(error.column());
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANSWER: &str = r#"{"result":{"a":{"id":1}}, "jsonrpc":"2.0","id":7}"#;

    #[test]
    fn a_message_is_found_after_any_part_of_another() {
        let other = r#"{"jsonrpc":"2.0","id":6,"method":"m","params":{"id":[{"id":"a\"b"}]}}"#;
        for cut in 1..other.len() {
            let line = format!("{}{ANSWER}\n", &other[..cut]);
            let expected = Recovered { messages: Vec::from([ANSWER]), rest: &other[..cut] };
            assert_eq!(recover(&line), Some(expected));
        }
    }

    #[test]
    fn many_objects_do_not_hide_it_and_deep_ones_cost_no_more_than_some_passes() {
        let half = format!(r#"{{"id":6,"params":[{}"#, r#"{"id":1},"#.repeat(10_000));
        assert_eq!(recover(&format!("{half}{ANSWER}")).unwrap().messages, [ANSWER]);
        assert_eq!(recover(&r#"{"id":"#.repeat(200_000)), None);
    }

    #[test]
    fn messages_are_found_at_both_ends_and_not_in_the_middle() {
        let line = format!("{ANSWER}{ANSWER} 50% {{x}} {ANSWER}{ANSWER}\r\n");
        let expected = Recovered { messages: Vec::from([ANSWER; 4]), rest: "50% {x} " };
        assert_eq!(recover(&line), Some(expected));
        assert_eq!(recover(&format!(r#"{{"a":NaN,"data":{ANSWER}}}"#)), None);
        assert_eq!(recover(r#"working...{"id":7,"result":"no JSON-RPC"}"#), None);
    }
}
