//! Sessions and their asks, in one process or through a broker.
//!
//! [`Session`] and its futures are written once, over a [`link::Link`]. The hub and the socket
//! client each implement that, and keep the core's `SessionState` for each session.

mod any;
mod call;
mod future;
mod hub;
mod hub_state;
mod in_process;
pub(crate) mod link;
pub(crate) mod members;
pub(crate) mod message;
pub(crate) mod messages;
mod permit;
mod request;
mod session;
pub(crate) mod taken;

pub use any::AskAny;
pub use call::Call;
pub use future::{Ask, Released, Sending, WaitGuard};
pub use in_process::Hub;
pub use permit::{Acquire, Permit};
pub use session::Session;
