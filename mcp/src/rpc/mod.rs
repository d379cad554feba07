//! JSON-RPC on stdio, as the server and the guard both read it: lines, the messages in them, and their
//! ids. All of it works on text, so that what is not edited stays as it was written.

mod lines;
mod message;
mod outline;
mod recover;
mod result;

pub use self::lines::{Line, Lines};
pub use self::message::*;
pub use self::outline::Outline;
pub use self::recover::{Recovered, message_starts, recover};
pub use self::result::{ToolResult, text_block};
