//! Internal: what a session is, on a hub and on a broker alike. It may change in any release.
//!
//! A session makes [`Request`]s, and each gets a [`Response`]. Its [`SessionState`] holds those that
//! are open, its inbox, and the wakers of all who wait for either. [`AskAny`] and [`parents`] decide
//! which requests to make.

mod any;
mod error;
mod id_map;
mod inbox;
mod message;
pub mod parents;
mod request;
mod state;
mod wakes;

pub use any::{AskAny, Requests};
pub use error::{AskError, TIMED_OUT};
pub use id_map::IdMap;
pub use inbox::{LoanEnd, MAX_UNREAD, MAX_UNREAD_BYTES, Progress, Taking, Unread};
pub use message::*;
pub use request::*;
pub use state::{Closing, SessionState, Topic};
pub use wakes::Wakes;
