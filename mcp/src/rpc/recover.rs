//! Finds the messages in a line that also holds something else.
//!
//! That happens when a program prints `working...` with no line feed, or gives up on a message halfway.
//! Only messages at an end of the line count, since one in its middle may be data inside another.

use serde::de::IgnoredAny;

use super::Message;
use crate::prelude::*;

/// The search may read a line so many times over. Only objects that are deeply nested use that up.
const MAX_PASSES: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub struct Recovered<'a> {
    pub messages: Vec<&'a str>,
    /// What is left of the line. It may be empty.
    pub rest: &'a str,
}

/// `None` if the line holds no whole message.
pub fn recover(line: &str) -> Option<Recovered<'_>> {
    let mut budget = line.len().saturating_mul(MAX_PASSES);
    let (mut messages, mut rest) = leading_messages(line, &mut budget);
    for at in message_starts(rest).filter(|&at| at > 0) {
        if let (found, "") = leading_messages(&rest[at..], &mut budget) {
            messages.extend(found);
            rest = &rest[..at];
            break;
        }
        if budget == 0 {
            break;
        }
    }
    (!messages.is_empty()).then_some(Recovered { messages, rest })
}

/// The places at which an object begins as a message would.
pub fn message_starts(text: &str) -> impl Iterator<Item = usize> {
    text.match_indices('{').map(|(at, _)| at).filter(|&at| may_start_a_message(&text[at..]))
}

fn may_start_a_message(text: &str) -> bool {
    const MEMBERS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];
    let name = text[1..].trim_ascii_start().strip_prefix('"').unwrap_or_default();
    MEMBERS.iter().any(|member| name.strip_prefix(member).is_some_and(|rest| rest.starts_with('"')))
}

/// The messages at the start of a text, and what follows them. What it reads comes off the `budget`.
fn leading_messages<'a>(text: &'a str, budget: &mut usize) -> (Vec<&'a str>, &'a str) {
    let mut messages = Vec::new();
    let mut rest = text.trim_ascii();
    loop {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        match values.next() {
            Some(Ok(IgnoredAny)) => *budget = budget.saturating_sub(values.byte_offset()),
            Some(Err(error)) => {
                *budget = budget.saturating_sub(error.column());
                return (messages, rest);
            }
            None => return (messages, rest),
        }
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
