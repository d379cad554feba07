//! Asking, in one process or through a broker.
//!
//! [`Session`] and its futures are written once, over a [`link::Link`]. The hub and the socket
//! client each implement that, and keep a [`desk::Desk`] for each session under their lock.

pub(crate) mod desk;
pub(crate) mod error;
mod future;
mod hub;
mod in_process;
pub(crate) mod link;
pub(crate) mod message;
mod session;

pub use future::{Ask, WaitGuard};
pub use in_process::Hub;
pub use session::Session;
