//! The shipped router, behind a simulated driver with fake sockets, a fake disk and fake time.

pub(crate) mod disk;
mod raw;
mod strict;
pub mod traffic;
mod world;

use serde_json::{Value, json};
use unwedge_protocol::frame::Dialect;

pub use self::disk::lease;
pub use self::raw::play_raw;
pub use self::world::{Client, World, framed};

/// A `register` frame from a client of this dialect.
pub fn register(id: &str, dialect: Dialect) -> Value {
    let session = json!({"cwd": "/", "model": "m", "pid": 1, "startedAt": 0, "lastActivity": 0});
    let features: &[_] = if dialect == Dialect::Unwedge { &["unwedge-v1"] } else { &[] };
    json!({"type": "register", "sessionId": id, "session": session, "features": features})
}

/// A `send` frame for a plain message.
pub fn send(to: &str, id: &str, text: &str) -> Value {
    json!({"type": "send", "to": to, "message": {"id": id, "timestamp": 0, "content": {"text": text}}})
}

/// A string, or nothing for any other value.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An array's items, or none for any other value.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
