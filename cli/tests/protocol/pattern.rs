//! Building and matching JSON in few words.

use serde_json::{Value, json};

/// Asserts that a value matches a JSON pattern, as [`check`] does, and returns it.
macro_rules! check {
    ($value:expr, $($pattern:tt)+) => {
        $crate::pattern::check($value, serde_json::json!($($pattern)+))
    };
}

/// In a pattern, objects list only the fields that matter, `null` stands for an absent one, and
/// `*` in a string for any text.
#[track_caller]
pub fn check(value: Value, pattern: Value) -> Value {
    assert!(fits(&value, &pattern), "\nwanted {pattern}\n   got {:.2000}", value.to_string());
    value
}

fn fits(value: &Value, pattern: &Value) -> bool {
    match (value, pattern) {
        (Value::Object(object), Value::Object(fields)) => fields
            .iter()
            .all(|(name, field)| object.get(name).map_or(field.is_null(), |it| fits(it, field))),
        (Value::Array(values), Value::Array(items)) => {
            values.len() == items.len() && values.iter().zip(items).all(|(it, item)| fits(it, item))
        }
        (Value::String(text), Value::String(glob)) => spells(text, glob),
        _ => value == pattern && !pattern.is_null(),
    }
}

fn spells(text: &str, glob: &str) -> bool {
    let Some((head, rest)) = glob.split_once('*') else { return text == glob };
    let Some(text) = text.strip_prefix(head) else { return false };
    (0..=text.len()).filter_map(|start| text.get(start..)).any(|tail| spells(tail, rest))
}

/// `base` with the fields of `patch`, at any depth. `null` removes one.
pub fn merged(base: Value, patch: Value) -> Value {
    match (base, patch) {
        (Value::Object(mut object), Value::Object(fields)) => {
            for (name, field) in fields {
                let old = object.shift_remove(&name).unwrap_or_default();
                if !field.is_null() {
                    object.insert(name, merged(old, field));
                }
            }
            object.into()
        }
        (_, patch) => patch,
    }
}

/// Assertions on the broker's delivery status on a `send`.
pub trait DeliveryStatus: Sized {
    fn delivered(self);
    fn queued(self);
    fn refused(self, code: &str, reason: &str) -> Self;
}

impl DeliveryStatus for Value {
    #[track_caller]
    fn delivered(self) {
        check(self, accepted("socket_delivered"));
    }

    #[track_caller]
    fn queued(self) {
        check(self, accepted("queued"));
    }

    #[track_caller]
    fn refused(self, code: &str, reason: &str) -> Self {
        check!(self, {
            "type": "delivery_failed", "delivery": "failed", "code": code, "reason": reason,
            "outcomeKnown": true,
        })
    }
}

fn accepted(delivery: &str) -> Value {
    json!({"type": "delivered", "delivery": delivery, "retryable": false, "outcomeKnown": true})
}
