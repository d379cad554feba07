//! Internal: the logic of a session that is the same on a hub and on a broker. It may change in any
//! release.
//!
//! A session sends a message, declares a wait or claims a slot with a [`Request`] under a [`Token`].
//! The hub and the broker's client take the same requests and give the same [`Response`]s, so the
//! public `Session` is written once for both. This module does no I/O and reads no clock, which lets
//! one simulation run the shipped sessions and clients against the shipped router. Only a request's
//! own timer is left to the adapter.
//!
//! | Part | Owns |
//! | --- | --- |
//! | [`SessionState`] | One session's open requests. The hub has one for each session, and a client has one. |
//! | `Inbox` | That session's unread messages, and the attempts to handle each |
//! | `Listeners` | The wakers of the futures that wait for a message, or for something to end |
//! | [`AskAny`] | The requests that make up one `ask_any` |
//! | [`nesting`] | The waits that are inferred from how a Python or TypeScript program nests its work |
//! | [`parents`] | The choice of the session that waits for a command |

mod address;
mod any;
mod error;
mod id_map;
mod inbox;
mod listeners;
mod message;
pub mod nesting;
pub mod parents;
mod request;
mod state;
mod wakes;

pub use address::IntoAddress;
pub use any::{AskAny, RequestSet};
pub use error::{AskError, TIMED_OUT};
pub use id_map::IdMap;
pub use inbox::{AckMode, Disposition, MAX_UNREAD, MAX_UNREAD_BYTES, Progress, Unread};
pub use listeners::{Listener, Topic};
pub use message::{
    Arrival, Attachment, Body, Delivery, MemberId, MessageId, Origin, RawId, SharedFlag,
    Undelivered,
};
pub use request::{
    ActivityReport, Answer, Direction, Outgoing, Recipient, ReplyKind, Request, Requester,
    Response, Subject, Token, into_error, into_reply,
};
pub use state::{Closing, SessionState};
pub use wakes::Wakes;
