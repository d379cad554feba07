//! The frames of pi-intercom's protocol, version 1, with our additions. See `docs/protocol.md`.

mod json;
mod message;
mod profile;
mod reader;
mod stream;
mod types;
mod verdict;

pub use json::{Lenient, Malformed, Object, Raw, Text, encode};
pub(crate) use message::Timing;
pub use message::{Attachment, Content, Message, NewMessage, Receipt, ReceiptStatus};
pub use profile::{NewSession, Profile};
pub use reader::{decode, field};
pub use stream::{Decoder, Outbox, TooLong};
pub use types::*;
pub(crate) use verdict::{Accepted, Verdict};
pub use verdict::{Checked, Refusal};
