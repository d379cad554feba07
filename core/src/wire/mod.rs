//! Internal: pi-intercom's protocol, version 1, with our additions. See `docs/protocol.md`.

pub mod client;
mod frame;
mod json;
mod message;
mod profile;

pub use frame::{Decoder, MAX_FRAME, Outbox, TooLong};
pub use json::{Json, Malformed, Object, Value};
pub use message::WireMessage;
pub(crate) use profile::Profile;

/// The feature that stands for all of our additions.
pub const FEATURE: &str = "unwedge-v1";
