//! Estimates how costly a schema is to compile, and to check arguments against.
//!
//! Most keywords cost time in proportion to their size and to that of the arguments. References,
//! patterns and a few others can cost far more, and each of those counts as one or more *points*. A
//! schema with no points can be used in the server's own process, if the arguments are small.

use serde_json::Value;

use super::{all_objects, properties};
use crate::json::Object;

/// A schema with more points than this is not even compiled in the server's own process. The number
/// is a guess, meant to spare a usual schema, with a few patterns or references, the start of a
/// child process.
pub const MAX_POINTS_TO_COMPILE: usize = 8;
/// The longest regular expression that counts as plain, in bytes. It is a guess that covers usual
/// patterns, such as those for a date or a UUID.
const MAX_PLAIN_PATTERN: usize = 128;
const REFERENCE_KEYWORDS: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];

/// Whether `schema` constrains only which arguments there are, and their types.
pub fn is_flat(schema: &Value) -> bool {
    const FLAT_IN_PROPERTY: [&str; 4] = ["type", "title", "description", "default"];
    const FLAT_AT_TOP: [&str; 7] =
        ["type", "title", "description", "default", "$schema", "properties", "required"];

    let Value::Object(schema) = schema else { return false };
    let is_flat_property = |property: &Value| {
        property.as_object().is_some_and(|property| has_only(property, &FLAT_IN_PROPERTY))
    };
    has_only(schema, &FLAT_AT_TOP) && properties(schema).all(|(_, value)| is_flat_property(value))
}

fn has_only(schema: &Object, keywords: &[&str]) -> bool {
    schema.keys().all(|keyword| keywords.contains(&keyword.as_str()))
}

/// The points of all keywords in `schema`, apart from references, which count one each.
pub fn keyword_points(schema: &Value) -> usize {
    let keywords = all_objects(schema).into_iter().flatten();
    keywords.map(|(keyword, value)| points_of(keyword, value)).sum()
}

fn points_of(keyword: &str, value: &Value) -> usize {
    match (keyword, value) {
        ("pattern", Value::String(pattern)) => pattern_points(pattern),
        ("patternProperties", Value::Object(patterns)) => {
            patterns.keys().map(|pattern| pattern_points(pattern)).sum()
        }
        ("uniqueItems", Value::Bool(true)) => 1,
        // The argument itself is then compiled as a regular expression.
        ("format", Value::String(format)) if format == "regex" => 1,
        // For each of these, the `jsonschema` crate compiles the keywords beside it once more, so
        // each level of nesting doubles the cost. At half the limit each, the server itself
        // compiles a schema with at most two of them.
        ("unevaluatedProperties" | "unevaluatedItems", _) => MAX_POINTS_TO_COMPILE / 2,
        _ => 0,
    }
}

/// The regex engine limits how large a plain pattern may grow when it is compiled. Flags such as
/// `(?i)`, look-arounds such as `(?=a)`, back-references (`\1`, `\k`, `\g`) and Unicode's classes
/// (`\p{L}`) get around that limit. So a pattern with any of them gets enough points to be compiled
/// in a child. A pattern that only looks as if it had one costs a needless child, and no more.
fn pattern_points(pattern: &str) -> usize {
    // `(?:` only opens a group, and is harmless.
    let has_flag_or_look_around = pattern.replace("(?:", "").contains("(?");
    let mut escapes = pattern.split('\\').skip(1);
    let has_class_or_back_reference = escapes
        .any(|escape| escape.starts_with(|c| matches!(c, 'p' | 'P' | 'k' | 'g' | '1'..='9')));

    if pattern.len() > MAX_PLAIN_PATTERN || has_flag_or_look_around || has_class_or_back_reference {
        MAX_POINTS_TO_COMPILE + 1
    } else {
        1
    }
}

/// The level of nesting of each reference in `schema`, whose own level is 1.
pub fn reference_depths(schema: &Value) -> Vec<usize> {
    let mut depths = Vec::new();
    let mut to_visit = vec![(schema, 1)];
    while let Some((value, depth)) = to_visit.pop() {
        match value {
            Value::Array(items) => to_visit.extend(items.iter().map(|item| (item, depth + 1))),
            Value::Object(object) => {
                for (keyword, member) in object {
                    if REFERENCE_KEYWORDS.contains(&keyword.as_str()) {
                        depths.push(depth);
                    }
                    to_visit.push((member, depth + 1));
                }
            }
            _ => {}
        }
    }
    depths
}
