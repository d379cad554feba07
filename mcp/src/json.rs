//! Looks at JSON text that is too large to parse into a tree.

use std::collections::BTreeMap;
use std::fmt;

use json_event_parser::{JsonEvent, SliceJsonParser};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
pub use unwedge_protocol::frame::encode;

pub type Object = serde_json::Map<String, Value>;

/// A string's own text, or any other value's JSON.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The parts of JSON text, up to its first error.
fn events(json: &str) -> impl Iterator<Item = JsonEvent<'_>> {
    SliceJsonParser::new(json.as_bytes()).map_while(Result::ok)
}

/// Refuses JSON whose tree of values would be many times its size.
pub fn check_fits_a_tree(json: &str) -> Result<(), String> {
    const MAX_VALUES: usize = 100_000;
    let is_value = |event: &JsonEvent<'_>| {
        !matches!(event, JsonEvent::ObjectKey(_) | JsonEvent::EndArray | JsonEvent::EndObject)
    };
    match events(json).filter(is_value).nth(MAX_VALUES) {
        None => Ok(()),
        Some(_) => Err(format!("it holds more than {MAX_VALUES} values")),
    }
}

/// How deeply JSON text is nested.
pub fn depth(json: &str) -> usize {
    let mut level = 0;
    let mut deepest = 0;
    for event in events(json) {
        match event {
            JsonEvent::StartArray | JsonEvent::StartObject => level += 1,
            JsonEvent::EndArray | JsonEvent::EndObject => level -= 1,
            _ => {}
        }
        deepest = deepest.max(level);
    }
    deepest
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
            if self.0(&name) {
                members.insert(name, value);
            }
        }
        Ok(members)
    }
}
