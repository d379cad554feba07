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

pub use inbound::Progress;
pub use machine::Client;
use unwedge_core::{BrokerStatus, Graph, Pool, SessionInfo};

use crate::frame::{Delivery, Refusal};
use crate::prelude::*;

/// How long one attempt to reach a broker may take, and all of those for the first connection.
pub const CONNECT_TIME: Duration = Duration::from_secs(10);

/// How long a slot counts as held once the broker is lost. The rest of a new broker's
/// [`RECLAIM_TIME`](crate::limits::RECLAIM_TIME) is for its holder to stop.
pub const HOLD_TIME: Duration = Duration::from_millis(2500);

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

/// Names a request. The caller chooses it, and never uses it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(pub u64);

/// Something to ask of the broker.
#[derive(Clone, Debug)]
pub enum Request<'a> {
    Send(Recipient<'a>, &'a str, Options),
    Declare(Direction, &'a str),
    /// A wait for any of these sessions.
    DeclareAny(&'a [String]),
    /// A call with this id. It has no outcome while the client lasts.
    Call(&'a str),
    /// A released ask is to block again.
    Block(RequestId),
    /// A wait for the end of any of these asks.
    BlockAny(Vec<RequestId>),
    /// A slot, for which it waits this long, or not at all.
    Acquire(&'a Pool, Option<Duration>),
    Sessions,
    Graph,
    Status,
}

/// How a message is sent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Present on an ask.
    pub timeout: Option<Duration>,
    pub durable: bool,
    pub no_wake: bool,
    /// Whether the ask does not block.
    pub released: bool,
    /// The wait for any that a released ask is to end, when it ends.
    pub ends: Option<RequestId>,
}

/// Whom a message is for.
#[derive(Clone, Copy, Debug)]
pub enum Recipient<'a> {
    /// A session's name or id.
    Named(&'a str),
    /// The `peer` who sent the ask with this `id`, which has `failed` or is answered.
    Asker { peer: &'a Peer, id: &'a str, failed: bool },
}

/// Which way a declared wait runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// This session waits for the other.
    For,
    /// The other waits for this one.
    By,
    /// The session that has this call open waits for this one, until that call ends.
    ByCall,
}

pub type Outcome = Result<Answer, Failure>;

/// A request's success.
#[derive(Clone, Debug)]
pub enum Answer {
    Reply(Incoming),
    Sent(Delivery),
    /// With the other session. The request stays open, and its next outcome is the wait's end.
    Declared(Peer),
    /// The same for a wait for any, with the sessions that it has named.
    DeclaredAny(Vec<Peer>),
    /// The request stays open, and its next outcome is the loss of the slot.
    Granted,
    /// An ask blocks again, or an ask that was to block has ended.
    Done,
    Sessions(Vec<SessionInfo>),
    Graph(Graph),
    Status(BrokerStatus),
}

/// A request's failure.
#[derive(Clone, Debug)]
pub enum Failure {
    /// By the broker or by our own limits, with the name that was asked for.
    Refused(String, Box<Refusal>),
    PeerLeft(Peer),
    /// An ask, or a claim that got no slot.
    TimedOut,
    /// A slot of this pool could not be reclaimed, for this reason.
    SlotLost(Pool, String),
    BrokerLost,
    Closed,
    Unsupported,
}

/// A message for this session.
#[derive(Clone, Debug)]
pub struct Incoming {
    pub id: String,
    pub from: Peer,
    pub text: String,
    /// Each one's name and content.
    pub attachments: Vec<(String, String)>,
    pub reply_to: Option<String>,
    pub late: bool,
    pub failed: bool,
    pub no_wake: bool,
    /// How often it has been taken before, and not acknowledged.
    pub attempts: u32,
    /// Present on an ask.
    pub due: Option<Instant>,
    pub unread: Unread,
}

/// What a client is to be given back once its user has read a message.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unread {
    /// Which of the client's connections it came on.
    pub connection: u64,
    /// The bytes of its frame.
    pub size: usize,
    /// Its number, if the broker keeps it until it is acknowledged.
    pub mail: Option<u64>,
}

/// Something for the client's user.
#[derive(Clone, Debug)]
pub enum Event {
    /// A request has ended, or a wait has been admitted.
    Outcome(RequestId, Outcome),
    /// For the inbox.
    Message(Incoming),
    /// The sender with this id takes back the plain message with that id, if it is still unread.
    Retracted(String, String),
    /// The broker has given up on our message with this id, to this session, for this reason.
    Lost(String, Peer, String),
    /// Some ask to this session is no longer wanted.
    AskEnded,
    /// The session takes no more requests.
    Closed,
    Reconnected,
    /// Worth a line in the log.
    Warning(String),
}
