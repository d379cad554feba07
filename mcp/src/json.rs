//! Inspects JSON text without parsing it into a tree of values, which can take forty times the memory.

use std::collections::BTreeMap;
use std::fmt;

use json_event_parser::{JsonEvent, SliceJsonParser};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

/// The most values in JSON that we parse into a tree. It is a generous guess at what a real message
/// holds, and keeps a tree to some megabytes beyond its strings.
const MAX_TREE_VALUES: usize = 100_000;

/// A JSON object that has been parsed into a tree.
pub type Object = serde_json::Map<String, Value>;

/// The content of a string, or the JSON of any other value.
pub fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The tokens of JSON text, up to its first syntax error. The error is not reported, since the text
/// is only measured here. Whoever goes on to parse it finds the error.
fn events(json: &str) -> impl Iterator<Item = JsonEvent<'_>> {
    SliceJsonParser::new(json.as_bytes()).map_while(Result::ok)
}

/// Checks that `json` has few enough values to be parsed into a tree. The error is for the user.
pub fn check_fits_a_tree(json: &str) -> Result<(), String> {
    let mut values = 0;
    for event in events(json) {
        match event {
            JsonEvent::ObjectKey(_) | JsonEvent::EndArray | JsonEvent::EndObject => {}
            _ => values += 1,
        }
        if values > MAX_TREE_VALUES {
            return Err(format!("it holds more than {MAX_TREE_VALUES} values"));
        }
    }
    Ok(())
}

/// How deeply the arrays and objects of `json` are nested.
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

/// The members of a JSON object whose names are wanted, each still as text.
///
/// Of two members with the same name, the last counts. Text that does not begin with a valid object has
/// no members. What follows the object is not looked at.
pub fn members(object: &str, is_wanted: impl Fn(&str) -> bool) -> BTreeMap<String, &RawValue> {
    let mut parser = serde_json::Deserializer::from_str(object);
    parser.deserialize_map(MemberFilter { is_wanted }).unwrap_or_default()
}

/// The serde visitor behind [`members`]. It stores nothing for a member that is not wanted.
struct MemberFilter<F> {
    is_wanted: F,
}

impl<'a, F: Fn(&str) -> bool> Visitor<'a> for MemberFilter<F> {
    type Value = BTreeMap<String, &'a RawValue>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut members = BTreeMap::new();
        while let Some((name, value)) = object.next_entry::<String, &RawValue>()? {
            if (self.is_wanted)(&name) {
                members.insert(name, value);
            }
        }
        Ok(members)
    }
}
