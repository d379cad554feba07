//! One session's end of the protocol, without I/O.
//!
//! A [`Client`] turns a session's requests into frames, and the broker's frames into responses and
//! messages. It outlasts its connections: it reconnects under the same id, and then begins its tasks,
//! reclaims its slots and declares its waits again.
//!
//! The `Client` gives each input to the part that owns the state, and passes on what that part reports.
//!
//! | Part | Owns |
//! | --- | --- |
//! | `Connection` | Connecting, backoff, unsent bytes and credit |
//! | `Requests` | Each open request but the claims, and repeating tasks and waits on a new connection |
//! | `Claims` | Each claim on a slot, across connections |
//! | `Heartbeat` | The pings of a holder without a lease |
//! | `OpenAsks`, `SeenMail` | The incoming asks that still want an answer; the mail that has come before |
//! | `SessionState`, from the core | The responses and messages that wait for the user, and the user's wakers |
//!
//! # The path of one ask
//!
//! 1. The asker's [`Client::submit`] calls `Requests::submit`, which queues a `send` frame and records
//!    the request. The message's id on the wire is made from the request's token.
//! 2. The broker admits the ask and forwards it, or answers `delivery_failed`, which
//!    `Requests::handle_frame` turns into the error.
//! 3. The target's [`Client::handle_input`] passes the `message` frame to `handle_message`, which puts
//!    it into the inbox for [`Client::poll_recv`].
//! 4. The reply is another `send`, with the ask's id as its `replyTo`.
//! 5. The asker's `handle_message` turns that id back into the token, and settles the request with the
//!    reply. That wakes the ask's future.
//!
//! # Driving a [`Client`]
//!
//! After calling any method:
//!
//! 1. Write [`Client::output`], if there is a socket.
//! 2. Log what [`Client::poll_event`] gives.
//! 3. Wake [`Client::take_wakes`], outside any lock.
//! 4. Arrange to call [`Client::handle_timeout`] at [`Client::poll_timeout`].
//! 5. Do what [`Client::need`] says. Close the socket once that is neither `Input` nor `Shutdown`.

mod claims;
mod connection;
mod errors;
mod heartbeat;
mod inbound;
mod machine;
mod requests;

use alloc::format;
use alloc::string::String;
use core::time::Duration;

pub use machine::Client;
use unwedge_core::Instant;
use unwedge_core::session::{Response, Token};

use crate::frame::Lenient;
use crate::limits;

/// How long one attempt to reconnect may take. For the first connection, it bounds all attempts
/// together. It is a generous guess, since an attempt can include starting a broker.
pub const CONNECT_TIME: Duration = Duration::from_secs(10);

/// How long a holder without a lease keeps its slot once it cannot reach the broker. That is well
/// within the [`RECLAIM_TIME`](crate::limits::RECLAIM_TIME) for which a broker reserves the slot.
pub const HOLD_TIME: Duration = Duration::from_secs(2);

/// What a client says about itself.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The session id to register with. A broker chooses another for a one-shot client.
    pub id: String,
    /// The session's name or, for a one-shot client, its label.
    pub name: Option<String>,
    /// The session sees only others in the same scope.
    pub scope: Option<String>,
    /// Whether it is a one-shot client, which is unlisted and has no mailbox.
    pub one_shot: bool,
    /// The working folder, which lists show. With the name, it decides whose mail the session gets.
    pub cwd: String,
    /// What lists show as its model.
    pub model: String,
    /// The id of its process.
    pub pid: u32,
    /// When it started, in milliseconds since the Unix epoch.
    pub started_ms: u64,
    /// What lists show as its status.
    pub status: Option<String>,
    /// Whether it tells the broker of each ask that its user reads.
    pub read_receipts: bool,
    /// A random start for the id of each request. It keeps those ids apart from the ids of an earlier
    /// process that had the same session id.
    pub prefix: String,
}

/// What the driver is to do about a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Connect, and call `handle_connected` or `handle_disconnected`.
    Connect {
        /// Whether to start a broker if none answers, provided that the driver knows how.
        start_broker: bool,
    },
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
    /// The broker is of an earlier release.
    TooOld,
    /// The broker has refused the registration, for this reason.
    Refused(String),
}

/// Something for the log.
#[derive(Clone, Debug)]
pub enum Event {
    /// The session is registered again, after a lost connection.
    Reconnected,
    /// Something has gone wrong that no request reports.
    Warning(String),
}

/// A response that a part of the client has for one of the user's requests.
#[derive(Debug)]
struct Outcome {
    token: Token,
    response: Response,
}

/// Turns a request's token into its id on the wire, and back.
#[derive(Clone, Debug, Default)]
struct RequestIds {
    /// [`Config::prefix`] and a hyphen. The token's number follows it.
    prefix: String,
}

impl RequestIds {
    fn new(prefix: &str) -> Self {
        Self { prefix: format!("{prefix}-") }
    }

    fn to_wire(&self, token: Token) -> String {
        format!("{}{}", self.prefix, token.0)
    }

    /// The token in an id, if this client has made that id.
    fn parse(&self, id: &str) -> Option<Token> {
        let number = id.strip_prefix(&self.prefix)?.parse().ok()?;
        Some(Token(number))
    }
}

/// A timeout as frames give it.
///
/// It is rounded up, so that the broker does not end the edge while the client still waits. It is
/// capped, so that a JavaScript client can add the current time to it and still hold the sum exactly.
/// It is at least 1, since a broker takes an ask's timeout of 0 for a malformed frame.
fn timeout_millis(timeout: Duration) -> u64 {
    const NANOS_PER_MILLI: u128 = 1_000_000;
    let millis = timeout.as_nanos().div_ceil(NANOS_PER_MILLI);
    millis.clamp(1, limits::HALF_JS_INTEGER_LIMIT.into()) as u64
}

/// The earliest of the deadlines that are set.
fn earliest(deadlines: impl IntoIterator<Item = Option<Instant>>) -> Option<Instant> {
    deadlines.into_iter().flatten().min()
}

/// An optional flag of a frame: `true`, or else left out.
fn true_or_absent(flag: bool) -> Lenient<bool> {
    Lenient(if flag { Some(true) } else { None })
}
