//! The JSON forms of peers, edges and durations.

use serde_json::{Value, json};
use unwedge_tokio::{Edge, EdgeKind, OpenAsk, Peer};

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

pub fn millis(span: std::time::Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}
