//! The broker, without I/O. Each part owns its state, and the [`Router`] passes between them.
//!
//! # Driving a [`Router`]
//!
//! Give it what is on disk with the `restore_*` methods, then report each new connection to
//! [`Router::accept`]. After any call, drain [`Router::poll_event`], and arrange to call
//! [`Router::handle_timeout`] at [`Router::poll_timeout`].
//!
//! To attend to a connection, on [`Event::Attend`] or when its socket is ready:
//! 1. Write [`Router::output`] until it is empty, and report each write to [`Router::handle_written`], or a failure to
//!    [`Router::handle_write_error`].
//! 2. Do what [`Router::need`] says.
//!
//! Carry out each [`Event::Disk`] away from the sockets, in order within its lane, and report it to
//! [`Router::handle_done`]. Only the connection that caused it waits meanwhile.
//!
//! To stop, give what can still be read to [`Router::handle_last_input`], call [`Router::stop`], and
//! finish its jobs. Then write what the sockets take, and drop them without telling the router:
//! nobody is to hear that others "left".

mod asks;
mod attempts;
mod connections;
mod context;
mod history;
mod kept;
mod key;
mod leases;
mod long_waits;
mod losses;
mod mail;
mod mailboxes;
mod mailer;
mod marker;
mod messages;
mod refusals;
mod registration;
mod roster;
mod router;
mod tasks;
mod views;
mod waiting;
mod waits;

pub use router::Router;
use unwedge_core::DEFAULT_ASK_TIMEOUT;

use crate::ConnId;
use crate::prelude::*;
use crate::store::{Job, JobId};

/// How a broker behaves.
#[derive(Clone, Debug)]
pub struct Config {
    /// For asks that name no timeout.
    pub ask_timeout: Duration,
    /// How long to go on with no session before [`Event::Idle`].
    pub idle_exit: Option<Duration>,
    /// How long a verdict waits for the receipt of a client that has promised one.
    pub receipt_timeout: Duration,
    /// Whether to keep pi's rate limit, its files of pending asks, and its rules for a session that
    /// reloads or is opened twice.
    pub pi: bool,
    /// The broker's process id, for `status`.
    pub pid: u32,
    /// Random bytes, from which new ids are derived.
    pub seed: [u8; 16],
}

impl Default for Config {
    fn default() -> Self {
        let (ask_timeout, receipt_timeout) = (DEFAULT_ASK_TIMEOUT, Duration::from_secs(5));
        Self { ask_timeout, receipt_timeout, idle_exit: None, pi: false, pid: 0, seed: [0; 16] }
    }
}

/// Something for the driver to do.
#[derive(Clone, Debug)]
pub enum Event {
    /// The connection has new output, or a new need.
    Attend(ConnId),
    /// Close the socket. The router has forgotten the connection.
    Drop(ConnId),
    /// Carry out a job on disk.
    Disk(JobId, Job),
    /// Worth a line in the log.
    Note(String),
    /// No session has been here for [`Config::idle_exit`].
    Idle,
}

/// What a connection needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Read when the socket is ready, and call [`Router::handle_input`] or [`Router::handle_eof`].
    Input,
    /// As `Input`, but read now; if nothing is there, call `handle_silence`.
    LastInput,
    /// It has frames left over: give others a turn, then call `handle_input` with no bytes.
    Turn,
    /// Do not read. An [`Event::Attend`] or a write will change that.
    Nothing,
    /// All is written: shut down the write side, and go on as for `Input`.
    Shutdown,
}
