//! The broker, without I/O. Each part owns its state, and the [`Router`] passes between them.
//!
//! # Driving a [`Router`]
//!
//! Give it what is on disk with the `restore_*` methods, then report each new connection to
//! [`Router::accept`]. After any call, drain [`Router::poll_event`], and arrange to call
//! [`Router::handle_timeout`] at [`Router::poll_timeout`].
//!
//! To attend to a connection, on [`Event::Attend`] or when its socket is ready:
//! 1. Write [`Router::output`], and report that to [`Router::handle_written`], or a failure to
//!    [`Router::handle_write_error`].
//! 2. Do what [`Router::need`] says.
//!
//! Carry out each [`Event::Disk`] away from the sockets, in order within its lane, and report it to
//! [`Router::handle_done`]. Only the connection that caused it waits meanwhile.
//!
//! To stop, drop the sockets and tell the router nothing: nobody is to hear that others "left".

mod asks;
mod connections;
mod disk;
mod driver;
mod history;
mod identity;
mod inspect;
mod mailboxes;
mod messages;
mod registration;
mod roster;
mod router;

pub use driver::{Config, Event, Need, Note};
pub use router::Router;
