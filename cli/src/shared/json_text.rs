//! A look at JSON text that is too large to parse into a tree.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

/// The strings, numbers, words and punctuation of JSON text. It checks nothing.
pub fn tokens(mut json: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        json = json.trim_ascii_start();
        let (is_mark, mut escaped) = (|byte: &u8| b"[]{},:".contains(byte), false);
        let length = match json.as_bytes() {
            [] => return None,
            [first, ..] if is_mark(first) => Some(1),
            [b'"', rest @ ..] => {
                let closes = |&byte: &u8| {
                    let was_escaped = std::mem::take(&mut escaped);
                    escaped = byte == b'\\' && !was_escaped;
                    byte == b'"' && !was_escaped
                };
                rest.iter().position(closes).map(|at| at + 2)
            }
            word => word.iter().position(|byte| is_mark(byte) || byte.is_ascii_whitespace()),
        };
        let token;
        (token, json) = json.split_at(length.unwrap_or(json.len()));
        Some(token)
    })
}

/// Refuses JSON whose tree of values would be many times its size.
pub fn check_fits_a_tree(json: &str) -> Result<(), String> {
    const MAX_VALUES: usize = 100_000;
    match tokens(json).filter(|token| matches!(*token, "," | "[" | "{")).nth(MAX_VALUES) {
        None => Ok(()),
        Some(_) => Err(format!("it holds more than {MAX_VALUES} values")),
    }
}

/// The members of a JSON object that are `wanted`. Of two with one name, the last counts.
pub fn members(object: &str, wanted: impl Fn(&str) -> bool) -> BTreeMap<String, &RawValue> {
    serde_json::Deserializer::from_str(object).deserialize_map(Members(wanted)).unwrap_or_default()
}

struct Members<F>(F);

impl<'a, F: Fn(&str) -> bool> Visitor<'a> for Members<F> {
    type Value = BTreeMap<String, &'a RawValue>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut members = BTreeMap::new();
        while let Some((name, value)) = object.next_entry::<String, &RawValue>()? {
            members.extend(self.0(&name).then_some((name, value)));
        }
        Ok(members)
    }
}

/// How deeply JSON text is nested.
pub fn depth(json: &str) -> usize {
    let levels = tokens(json).scan(0_usize, |level, token| {
        match token {
            "[" | "{" => *level += 1,
            "]" | "}" => *level = level.saturating_sub(1),
            _ => {}
        }
        Some(*level)
    });
    levels.max().unwrap_or(0)
}
