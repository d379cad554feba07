//! Sessions and their asks, in one process or through a broker.
//!
//! [`Session`] and its futures are written once, over the [`Link`](link::Link) trait. The [`hub`]
//! implements that trait, and so does the broker's client in `crate::client`.
//!
//! | Part | Owns |
//! | --- | --- |
//! | [`Actor`](actor::Actor) | The session or task that makes a request |
//! | [`PendingRequest`](request::PendingRequest) | A request until its first response, with its timer |
//! | [`RequestHandle`](request::RequestHandle) | A request's entry on the link, which it withdraws when it is dropped |
//! | [`hub`] | The ledger and the sessions of one process |
//!
//! # The path of one ask
//!
//! 1. [`Session::ask`] makes an [`Ask`], which holds an unsent `PendingRequest`.
//! 2. The first poll of the `Ask` calls `Link::submit`. From here on, dropping the `Ask` calls
//!    `Link::withdraw`, so that an edge cannot outlive the future that stands for it.
//! 3. The link has the ledger admit or refuse the ask, and delivers it to the target's inbox. The
//!    module comments of [`hub`] and of `unwedge_protocol::client` follow these steps.
//! 4. The target gets a [`Message`] from [`Session::recv`], and passes it to [`Session::reply`].
//! 5. The link stores the reply as the response to the request, and wakes the `Ask`. Its next poll
//!    picks the reply up with `Link::poll_response`.

mod actor;
mod any;
mod asking;
mod call;
mod hub;
mod hub_handle;
pub(crate) mod link;
mod message;
mod messages;
mod permit;
mod request;
mod sending;
mod session;
mod taken;
mod token;
mod wait_guard;

use std::time::Duration;

pub use any::AskAny;
pub use asking::{Ask, Released};
pub use call::Call;
pub use hub::JoinError;
pub use hub_handle::Hub;
pub use message::Message;
pub use messages::Messages;
pub use permit::{Acquire, Permit};
pub use sending::Sending;
pub use session::Session;
pub use taken::Taken;
pub use wait_guard::WaitGuard;

/// The timeout that stands for no limit. Adding it to an instant saturates, at centuries from now.
const NO_TIMEOUT: Duration = Duration::MAX;
