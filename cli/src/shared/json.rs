//! The JSON forms of peers, edges and durations, and a look at JSON that is too large to parse.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use unwedge_tokio::{Edge, EdgeKind, OpenAsk, Peer};

pub type Object = serde_json::Map<String, Value>;

pub fn peer(peer: &Peer) -> Value {
    json!({"id": peer.id(), "name": peer.name()})
}

/// Adds an edge's kind and times to `ends`, the object that names its sessions.
pub fn edge(mut ends: Value, edge: &Edge) -> Value {
    ends["kind"] = json!(if edge.kind() == EdgeKind::Ask { "ask" } else { "wait" });
    ends["age_ms"] = json!(millis(edge.age()));
    ends["remaining_ms"] = json!(edge.remaining().map(millis));
    ends
}

pub fn open_ask(ask: &OpenAsk) -> Value {
    json!({
        "from": ask.from(),
        "to": ask.to(),
        "read": ask.is_read(),
        "age_ms": millis(ask.age()),
        "remaining_ms": millis(ask.remaining()),
    })
}

/// JSON text. Nothing that we encode can fail to.
pub fn encode(value: &(impl serde::Serialize + ?Sized)) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// A string's own text, or any other value's JSON.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn millis(span: std::time::Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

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
