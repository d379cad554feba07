//! Our client, without I/O.
//!
//! # Driving a [`Client`]
//!
//! After any call, write [`Client::output`] if there is a socket, drain [`Client::poll_event`], wake
//! [`Client::take_wakes`], and arrange to call [`Client::handle_timeout`] at [`Client::poll_timeout`]. Do what [`Client::need`]
//! says, and close the socket once that is neither `Input` nor `Shutdown`.

mod claims;
mod connection;
mod errors;
mod heartbeat;
mod inbound;
mod machine;
mod requests;

pub use machine::Client;
use unwedge_core::session::{Response, Token};

use crate::prelude::*;

/// How long one attempt to reach a broker may take, and all of those for the first connection.
pub const CONNECT_TIME: Duration = Duration::from_secs(10);

/// How long a holder without a lease goes on once it cannot reach the broker. That is well within
/// the [`RECLAIM_TIME`](crate::limits::RECLAIM_TIME) for which a broker keeps its slot.
pub const HOLD_TIME: Duration = Duration::from_secs(2);

/// What a client says about itself.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub id: String,
    pub name: Option<String>,
    pub scope: Option<String>,
    pub one_shot: bool,
    pub cwd: String,
    pub model: String,
    pub pid: u32,
    pub started_ms: u64,
    pub status: Option<String>,
    /// Whether it tells the broker of each ask that its user reads.
    pub read_receipts: bool,
    /// Random. It starts the id of each request, which is so new even under an old session id.
    pub prefix: String,
}

/// What the driver is to do about a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Connect, and call `handle_connected` or `handle_disconnected`.
    Connect { start_broker: bool },
    /// Read, and call `handle_input` or `handle_disconnected`.
    Input,
    /// All is written: shut down the write side, and go on as for `Input`.
    Shutdown,
    /// Only wait for the timer.
    Timer,
    /// The client has ended.
    Nothing,
}

/// Why the first connection failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConnectFailure {
    /// No socket could be had, or the broker kept hanging up.
    Unreachable,
    /// [`CONNECT_TIME`] has passed.
    Unresponsive,
    /// It is an earlier release's.
    TooOld,
    /// The broker said no, in these words.
    Refused(String),
}

/// Something for the log.
#[derive(Clone, Debug)]
pub enum Event {
    Reconnected,
    Warning(String),
}

/// The outcomes that a step has brought.
type Outcomes = Vec<(Token, Response)>;

/// Turns a request's token into its id on the wire, and back.
#[derive(Clone, Debug, Default)]
struct RequestIds {
    prefix: String,
}

impl RequestIds {
    fn new(prefix: &str) -> Self {
        Self { prefix: format!("{prefix}-") }
    }

    fn wire(&self, token: Token) -> String {
        format!("{}{}", self.prefix, token.0)
    }

    fn parse(&self, id: &str) -> Option<Token> {
        id.strip_prefix(&self.prefix)?.parse().ok().map(Token)
    }
}

/// Rounded up, so that the edge does not end before the wait.
fn millis(timeout: Duration) -> u64 {
    timeout.as_nanos().div_ceil(1_000_000).clamp(1, crate::limits::HALF_EXACT.into()) as u64
}
