//! What a session requests of its hub or broker, and the responses that it gets.
//!
//! Most requests get one response, which ends them. A declared wait and a claim on a slot can get two:
//! a [lasting](Answer::is_lasting) answer when they are admitted or granted, and later an error if the
//! wait or the slot ends by itself.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::{AskError, Body, Delivery};
use crate::{ActivityKind, BrokerStatus, Graph, Peer, Pool, SessionInfo, TaskKind};

/// Identifies one request, or one listener. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub u64);

/// Identifies a new request, and who in the session makes it.
#[derive(Clone, Copy, Debug)]
pub struct Requester {
    /// The token of the new request.
    pub token: Token,
    /// The token of the [`Request::Task`] in which it is made. `None` stands for the session itself.
    pub task: Option<Token>,
}

/// Something that a session wants of its hub or broker.
#[derive(Clone, Debug)]
pub enum Request {
    /// Sends a message. An ask gets [`Answer::Reply`], and any other message gets [`Answer::Sent`].
    Send(Outgoing),
    /// Declares a wait between this session and another, which is given by its name, its id or, for
    /// [`Direction::AwaitedByCall`], its call's id. It gets [`Answer::Declared`].
    Declare(Direction, String),
    /// Declares a wait for any of the sessions with these names or ids. It gets
    /// [`Answer::DeclaredAny`].
    DeclareAny(Vec<String>),
    /// Begins a task, which lasts until the request is withdrawn. It gets no answer, only an error if
    /// it is refused or the session closes.
    Task(TaskKind),
    /// Begins an awaited task with this id, through which other sessions can declare that the task
    /// waits for them. Like a `Task`, it gets no answer.
    Call(String),
    /// Makes this released ask block again. It gets [`Answer::Done`].
    Block(Token),
    /// Declares a wait for the end of any of these released asks. It gets [`Answer::DeclaredAny`], or
    /// [`Answer::Done`] if one of them has ended already.
    BlockAny(Vec<Token>),
    /// Claims a slot, and queues for this long or, with `None`, not at all. It gets
    /// [`Answer::Granted`], or else times out. With `None`, it times out at once if no slot is free.
    Acquire(Pool, Option<Duration>),
    /// Lists the sessions.
    Sessions,
    /// Reads the wait graph.
    Graph,
    /// Reads the broker's status.
    Status,
    /// Tells a broker what a session is doing. It gets [`Answer::Done`].
    Report(Box<ActivityReport>),
    /// Has a broker end the asks and queued claims of the session with this id, in a person's name. It
    /// gets [`Answer::Done`].
    CancelWaitsOf(String),
}

/// News of an [`Activity`](crate::Activity). It replaces the reporter's earlier one.
#[derive(Clone, Debug)]
pub struct ActivityReport {
    pub subject: Subject,
    /// `None` says only that the subject goes on, and so no longer waits for permission.
    pub kind: Option<ActivityKind>,
    pub text: String,
    pub pool: Option<String>,
    pub age: Duration,
}

impl ActivityReport {
    /// A report of something that begins now.
    pub fn new(subject: Subject, kind: Option<ActivityKind>, text: String) -> Self {
        Self { subject, kind, text, pool: None, age: Duration::ZERO }
    }
}

/// Whom an [`ActivityReport`] is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The session with this name or whole id.
    Session(String),
    /// The session that has the call with this id open.
    Call(String),
}

/// A plain message, an ask or a reply that is to be sent.
#[derive(Clone, Debug)]
pub struct Outgoing {
    pub to: Recipient,
    pub text: String,
    /// How long to wait for a reply. Having a timeout is what makes a message an ask.
    pub timeout: Option<Duration>,
    /// Whether to fail where the message would not be saved on disk.
    pub durable: bool,
    /// Whether to ask that no idle agent be woken for it.
    pub no_wake: bool,
    /// Whether the ask is released from the start, and so adds no edge to the graph.
    pub released: bool,
    /// For a released ask, the wait for any that ends when the ask does.
    pub attached_to: Option<Token>,
}

impl Outgoing {
    /// A message with no options set.
    #[inline]
    pub fn new(to: Recipient, text: String, timeout: Option<Duration>) -> Self {
        Self {
            to,
            text,
            timeout,
            durable: false,
            no_wake: false,
            released: false,
            attached_to: None,
        }
    }
}

/// Whom a message is for.
#[derive(Clone, Debug)]
pub enum Recipient {
    /// The session with this name or id.
    Named(String),
    /// The sender of `ask`. The message is the reply to that ask.
    Asker { ask: Arc<Body>, kind: ReplyKind },
}

/// What the text of a reply is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyKind {
    Answer,
    /// The reason why there is no answer.
    Failure,
}

/// Which way a declared wait runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// This session or task waits for the other session.
    WaitsFor,
    /// The other session waits for this session.
    AwaitedBy,
    /// A call of the other session waits for this session, until that call ends.
    AwaitedByCall,
}

/// What a hub or a broker responds to a [`Request`].
pub type Response = Result<Answer, AskError>;

/// A successful response.
#[derive(Clone, Debug)]
pub enum Answer {
    /// The reply to an ask. It may report a failure.
    Reply(Arc<Body>),
    /// A message that is not an ask was accepted.
    Sent(Delivery),
    /// A declared wait was admitted, and this is the other session.
    Declared(Peer),
    /// A wait for any was admitted, and these are its members.
    DeclaredAny(Vec<Peer>),
    /// The claim has its slot.
    Granted,
    /// The request has been carried out, or there is no need since its ask has ended.
    Done,
    Sessions(Vec<SessionInfo>),
    Graph(Box<Graph>),
    Status(Box<BrokerStatus>),
}

impl Answer {
    /// Whether the request stays open after this answer, for as long as its wait or its slot lasts.
    #[inline]
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::Declared(_) | Self::DeclaredAny(_) | Self::Granted)
    }
}

/// The error of a response that is not the answer which its request expects.
pub fn into_error(response: Response) -> AskError {
    match response {
        Err(error) => error,
        // Only a faulty broker gives a request the wrong kind of answer.
        Ok(_) => AskError::rejected("it answered another request"),
    }
}

/// The response to an ask as its asker sees it: a reply that reports a failure is an error.
#[inline]
pub fn into_reply(response: Response) -> Result<Arc<Body>, AskError> {
    match response {
        Ok(Answer::Reply(reply)) if reply.failed => {
            Err(AskError::failed(Peer::clone(&reply.from), &reply.text))
        }
        Ok(Answer::Reply(reply)) => Ok(reply),
        other => Err(into_error(other)),
    }
}
