//! What a session asks of its hub or broker, and what it is answered.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::{AskError, Body, Delivery};
use crate::{BrokerStatus, Graph, Peer, Pool, SessionInfo, TaskKind};

/// Names one request, or one listener. Whoever makes it chooses it, and never uses it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub u64);

/// A new request's token, and that of the task which makes it, unless the session itself does.
#[derive(Clone, Copy, Debug)]
pub struct Requester {
    pub token: Token,
    pub task: Option<Token>,
}

#[derive(Clone, Debug)]
pub enum Request {
    Send(Outgoing),
    /// A wait between this session and the one with this name, or that has this call open.
    Declare(Direction, String),
    /// A wait for any of these sessions.
    DeclareAny(Vec<String>),
    /// A task. It stays open, with no outcome unless it is refused.
    Task(TaskKind),
    /// An awaited task with this id, by which other sessions can declare that it waits for them.
    Call(String),
    /// This released ask is to block again.
    Block(Token),
    /// A wait for the end of any of these asks.
    BlockAny(Vec<Token>),
    /// A slot, for which it waits this long, or not at all. Without one it has timed out.
    Acquire(Pool, Option<Duration>),
    Sessions,
    Graph,
    Status,
}

#[derive(Clone, Debug)]
pub struct Outgoing {
    pub to: Recipient,
    pub text: String,
    /// Present on an ask.
    pub timeout: Option<Duration>,
    pub durable: bool,
    pub no_wake: bool,
    /// Whether the ask does not block.
    pub released: bool,
    /// The wait for any that a released ask is to end, when it ends.
    pub ends: Option<Token>,
}

impl Outgoing {
    #[inline]
    pub fn new(to: Recipient, text: String, timeout: Option<Duration>) -> Self {
        Self { to, text, timeout, durable: false, no_wake: false, released: false, ends: None }
    }
}

#[derive(Clone, Debug)]
pub enum Recipient {
    /// A session's name or id.
    Named(String),
    /// Whoever has sent this ask, which has `failed` or is answered.
    Asker { ask: Arc<Body>, failed: bool },
}

/// Which way a declared wait runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// This session or task waits for the other.
    For,
    /// The other waits for this session.
    By,
    /// The other's call waits for this session, until that call ends.
    ByCall,
}

pub type Response = Result<Answer, AskError>;

#[derive(Clone, Debug)]
pub enum Answer {
    Reply(Arc<Body>),
    Sent(Delivery),
    /// With the other session.
    Declared(Peer),
    /// With the sessions that it has named.
    DeclaredAny(Vec<Peer>),
    Granted,
    /// An ask blocks again, or an ask that was to block has ended.
    Done,
    Sessions(Vec<SessionInfo>),
    Graph(Box<Graph>),
    Status(Box<BrokerStatus>),
}

impl Answer {
    /// Whether its request stays open, to have the end of its wait or slot as its next outcome.
    #[inline]
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::Declared(_) | Self::DeclaredAny(_) | Self::Granted)
    }
}

/// The error for an outcome that is not the kind that the request has.
pub fn failure(outcome: Response) -> AskError {
    let mismatch = || AskError::Rejected { reason: "it answered another request".into() };
    outcome.err().unwrap_or_else(mismatch)
}

/// An ask's outcome as its asker is to see it: a reply that reports a failure is an error.
#[inline]
pub fn reply_of(outcome: Response) -> Result<Arc<Body>, AskError> {
    match outcome {
        Ok(Answer::Reply(reply)) if reply.failed => {
            Err(AskError::failed(Peer::clone(&reply.from), reply.text.clone()))
        }
        Ok(Answer::Reply(reply)) => Ok(reply),
        other => Err(failure(other)),
    }
}
