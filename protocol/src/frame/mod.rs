//! The frames of pi-intercom's protocol, version 1, with our additions.
//!
//! A frame is a JSON object whose `type` names its kind. Reading one takes three steps:
//!
//! 1. A [`Decoder`] finds its bytes in the stream.
//! 2. [`Object::parse`] checks its syntax, and finds the text of each field.
//! 3. [`ClientFrame::decode`] or [`BrokerFrame::decode`] reads those fields into a typed frame.
//!
//! To write a frame, `encode` it and push that to an [`Outbox`].
//!
//! Frames are typed, but what the broker only passes on, such as a message, stays [`Raw`] text and
//! is relayed as it was written. Parsing it into a tree of values would lose lone surrogates, the
//! spelling of numbers, and the exact bytes that extension state is hashed on.
//!
//! Times are Unix milliseconds. Frames that only pi's client uses are in `crate::pi`.

mod broker;
mod client;
mod deserializer;
mod features;
mod json;
mod message;
mod object;
mod profile;
mod refusal;
mod stream;
mod tagged;

pub use self::broker::{
    AskEnding, BounceCause, BrokerFrame, Control, ControlAction, Delivery, Envelope, WirePeer,
};
pub use self::client::{
    Acquire, BeginTask, ClientFrame, DeclareAny, DeclareWait, Lease, Register, SendFrame,
    SetActivity,
};
pub use self::deserializer::{decode, field};
pub use self::features::{Dialect, FEATURE, RECEIPTS_FEATURE, TASKS_FEATURE};
pub(crate) use self::features::{PI_FEATURES, UNWEDGE_FEATURES, has_feature};
pub use self::json::{Lenient, Malformed, Raw, Text, encode};
pub(crate) use self::message::Timing;
pub use self::message::{
    Attachment, AttachmentType, Content, Message, NewMessage, Receipt, ReceiptStatus,
};
pub use self::object::Object;
pub use self::profile::{NewSession, Profile};
pub(crate) use self::refusal::{Accepted, DeliveryStatus};
pub use self::refusal::{Checked, Code, Refusal};
pub use self::stream::{Decoder, Outbox, TooLong};
