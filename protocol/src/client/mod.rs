//! Our client, without I/O.
//!
//! # Driving a [`Client`]
//!
//! After any call, write [`Client::output`] if there is a socket, drain [`Client::poll_event`], and
//! arrange to call [`Client::handle_timeout`] at [`Client::poll_timeout`]. Do what [`Client::need`]
//! says, and close the socket once that is neither `Input` nor `Shutdown`.

mod connection;
mod inbound;
mod machine;
mod requests;
mod types;

pub use machine::Client;
pub use types::*;
