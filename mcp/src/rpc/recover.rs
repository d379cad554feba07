//! Finds the messages in a line that also holds something else.
//!
//! That happens when a program prints `working...` with no line feed, or gives up on a message halfway.
//! Only messages at an end of the line count, since one in its middle may be data inside another.

use serde::de::IgnoredAny;

use super::Message;
use crate::prelude::*;

/// The most places at which a message is looked for. Each can cost a pass over the line.
const MAX_TRIES: usize = 32;

#[derive(Debug, PartialEq, Eq)]
pub struct Recovered<'a> {
    pub messages: Vec<&'a str>,
    /// What is left of the line. It may be empty.
    pub rest: &'a str,
}

/// `None` if the line holds no whole message.
pub fn recover(line: &str) -> Option<Recovered<'_>> {
    let (mut messages, mut rest) = leading_messages(line);
    let starts = rest.match_indices('{').map(|(at, _)| at);
    for at in starts.filter(|&at| at > 0 && may_start_a_message(&rest[at..])).take(MAX_TRIES) {
        if let (found, "") = leading_messages(&rest[at..]) {
            messages.extend(found);
            rest = &rest[..at];
            break;
        }
    }
    (!messages.is_empty()).then_some(Recovered { messages, rest })
}

fn may_start_a_message(text: &str) -> bool {
    const MEMBERS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];
    let name = text[1..].trim_ascii_start().strip_prefix('"').unwrap_or_default();
    MEMBERS.iter().any(|member| name.strip_prefix(member).is_some_and(|rest| rest.starts_with('"')))
}

/// The messages at the start of a text, and what follows them.
fn leading_messages(text: &str) -> (Vec<&str>, &str) {
    let mut messages = Vec::new();
    let mut rest = text.trim_ascii();
    loop {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let Some(Ok(IgnoredAny)) = values.next() else { return (messages, rest) };
        let (value, after) = rest.split_at(values.byte_offset());
        if !Message::parse(value).is_some_and(|message| message.is_whole()) {
            return (messages, rest);
        }
        messages.push(value);
        rest = after.trim_ascii_start();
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
    fn messages_are_found_at_both_ends_and_not_in_the_middle() {
        let line = format!("{ANSWER}{ANSWER} 50% {{x}} {ANSWER}{ANSWER}\r\n");
        let expected = Recovered { messages: Vec::from([ANSWER; 4]), rest: "50% {x} " };
        assert_eq!(recover(&line), Some(expected));
        assert_eq!(recover(&format!(r#"{{"a":NaN,"data":{ANSWER}}}"#)), None);
        assert_eq!(recover(r#"working...{"id":7,"result":"no JSON-RPC"}"#), None);
    }
}
