//! The pieces that several `--json` outputs share.

use serde_json::{Value, json};
use unwedge_tokio::{EdgeKind, Peer};

use crate::exit::{self, Failure};

pub fn peer(peer: &Peer) -> Value {
    json!({"id": peer.id(), "name": peer.name()})
}

pub fn edge_kind(kind: EdgeKind) -> &'static str {
    if kind == EdgeKind::Ask { "ask" } else { "wait" }
}

pub fn millis(span: std::time::Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Prints one object, on one line.
pub fn print(value: &Value) -> Result<(), Failure> {
    exit::print(format!("{value}\n"))
}
