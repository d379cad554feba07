//! Internal: pi-intercom's protocol, version 1, with our additions. See `docs/protocol.md`.

pub mod client;
mod frame;
mod json;
mod message;
mod profile;
mod writer;

pub use frame::{Decoder, MAX_FRAME, Outbox, TooLong};
pub use json::{Malformed, Object, Value};
pub use message::WireMessage;
pub(crate) use profile::Profile;
pub use writer::Json;

/// The feature that stands for all of our additions.
pub const FEATURE: &str = "unwedge-v1";
