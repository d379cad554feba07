//! The shipped router, behind a simulated driver with fake sockets, a fake disk and fake time.
//!
//! # Properties
//!
//! Sessions in two scopes share ids and names. Readers stall, connections die or are replaced, disk
//! jobs end late or fail, and the broker crashes and restarts.
//!
//! | Part | Property |
//! | --- | --- |
//! | Frames | Each is within the limit, and has the fields and types that pi's client demands. A pi client gets none of our own types. |
//! | Scopes | Nothing written in one scope reaches the other. |
//! | Presence | A list holds exactly the connected sessions, and a pi client's events add up to it. |
//! | Delivery statuses | Each send and cancel gets one, in order. A refused message is not delivered. |
//! | Resends | An accepted message is delivered once. Only mail may come again, on another connection, until its arrival is confirmed. |
//! | Mail | A plain message that was accepted arrives, also after a crash. Nothing that is addressed to one session overtakes an earlier message to it. |
//! | Exact send | It reaches only the connection with that epoch, unless that leaves it unacknowledged. |
//! | Cancel, supersede, receipts | They pass only between a message's sender and its receiver. Withdrawn mail is not delivered. |
//! | Extension bus | All members agree on the owner, who is the first eligible one. Each revision has one payload, and survives a crash. |
//! | Files | No id or name chooses a path, and the broker can read back what it wrote. |
//! | Leaks | Days after everyone has left, the router is like a new one, and only extension state is on disk. |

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
