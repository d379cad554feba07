//! The JSON forms that several commands print.

use std::time::Duration;

use serde_json::{Value, json};
pub use unwedge_cli_common::json::{peer, peers};
use unwedge_tokio::{Activity, Edge, EdgeKind, OpenAsk};

/// Adds an edge's kind and times to `object`, which already names the edge's sessions.
pub fn with_edge_details(mut object: Value, edge: &Edge) -> Value {
    let kind = if edge.kind() == EdgeKind::Ask { "ask" } else { "wait" };
    object["kind"] = json!(kind);
    object["age_ms"] = json!(millis(edge.age()));
    object["remaining_ms"] = json!(edge.remaining().map(millis));
    object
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

pub fn activity(activity: &Activity) -> Value {
    json!({
        "session": activity.session(),
        "kind": activity.kind(),
        "text": activity.text(),
        "pool": activity.pool(),
        "age_ms": millis(activity.age()),
    })
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
