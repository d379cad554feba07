//! What passes between a router and the code that drives it.

use alloc::string::String;
use core::time::Duration;

use unwedge_core::{Cycle, DEFAULT_ASK_TIMEOUT, Peer};

use crate::store::{Job, JobId};
use crate::types::ConnId;

/// How a broker behaves.
#[derive(Clone, Debug)]
pub struct Config {
    /// For asks that name no timeout.
    pub ask_timeout: Duration,
    /// How long to go on with no session before [`Event::Idle`].
    pub idle_exit: Option<Duration>,
    /// Whether to keep pi's rate limit and its files of pending asks.
    pub pi: bool,
    /// The broker's process id, for `status`.
    pub pid: u32,
    /// Random bytes, from which new ids are derived.
    pub seed: [u8; 16],
}

impl Default for Config {
    fn default() -> Self {
        Self { ask_timeout: DEFAULT_ASK_TIMEOUT, idle_exit: None, pi: false, pid: 0, seed: [0; 16] }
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
    Note(Note),
    /// No session has been here for [`Config::idle_exit`].
    Idle,
}

/// What a connection needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Read when the socket is ready, and call `handle_input` or `handle_eof`.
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

/// A line for the log.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Note {
    /// A wait was refused.
    #[error("wait refused: it would deadlock: {0}")]
    Deadlock(Cycle),
    /// The first's ask to the second reached its deadline.
    #[error("ask expired: {0} → {1}")]
    Expired(Peer, Peer),
    /// The broker closed a connection, for this reason.
    #[error("connection closed: {0}")]
    Closed(String),
}
