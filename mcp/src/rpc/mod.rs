//! JSON-RPC on stdio, as both the MCP server and the guard read it.
//!
//! [`Lines`] splits a stream into lines. A line parses as a [`Batch`] of one or more [`Message`]s.
//! Nothing is parsed into a tree of values: a message is a slice of its line, and an edit is a
//! [`splice`] of that text. So a value that is not edited keeps the spelling that its sender gave it.
//!
//! A line that does not parse may still have a peer waiting on it. [`recover`] finds whole messages
//! in such a line, and [`Outline`] finds the id of a message that is broken or too long.

mod batch;
mod id;
mod lines;
mod message;
mod outline;
mod raw;
mod recover;
mod result;

pub use self::batch::{Batch, Forward, Framing, MAX_BATCH, is_oversized_batch};
pub use self::id::Id;
pub use self::lines::{Line, Lines};
pub use self::message::{Kind, Message};
pub use self::outline::Outline;
pub use self::raw::{elements, object, splice, string};
pub use self::recover::{Recovered, message_starts, recover};
pub use self::result::{ToolResult, text_block};

/// The method of the notification that cancels a request.
pub const CANCELLED: &str = "notifications/cancelled";
/// The member of `_meta` in which each request names its revision of MCP, from 2026-07-28 on.
pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
/// The byte order mark, which some programs write before their first line.
pub const BOM: &str = "\u{feff}";
