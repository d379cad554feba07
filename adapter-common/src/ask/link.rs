//! The `Link` trait, through which a session uses a hub or a broker, and its requests.

use std::cell::Cell;
use std::fmt::Debug;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

use unwedge_core::{BrokerStatus, Graph, Instant, Peer, Pool, SessionInfo};

use super::error::AskError;
use super::message::{Delivery, Message, MessageId, Undelivered};

/// Names one request, or one listener, within the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Token(pub(crate) u64);

impl Token {
    /// Greater than any before.
    pub(crate) fn fresh() -> Self {
        Self(Self::reserve(1))
    }

    /// Unique, but in no order across threads. It spares an atomic operation.
    #[inline]
    pub(crate) fn unordered() -> Self {
        const BLOCK: u64 = 256;
        thread_local!(static LEFT: Cell<(u64, u64)> = const { Cell::new((0, 0)) });
        let (next, end) = Some(LEFT.get()).filter(|(next, end)| next < end).unwrap_or_else(|| {
            let first = Self::reserve(BLOCK);
            (first, first + BLOCK)
        });
        LEFT.set((next + 1, end));
        Self(next)
    }

    fn reserve(count: u64) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        NEXT.fetch_add(count, Ordering::Relaxed)
    }
}

#[derive(Debug)]
pub(crate) enum Request {
    Send(Outgoing),
    Declare(Declared),
    /// A wait for any of these sessions.
    DeclareAny(Vec<String>),
    /// A call with this id. It stays open, with no outcome.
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

#[derive(Debug)]
pub(crate) struct Outgoing {
    pub(crate) to: Recipient,
    pub(crate) text: String,
    /// Present on an ask.
    pub(crate) timeout: Option<Duration>,
    pub(crate) durable: bool,
    pub(crate) no_wake: bool,
    /// Whether the ask does not block.
    pub(crate) released: bool,
    /// The wait for any that a released ask is to end, when it ends.
    pub(crate) ends: Option<Token>,
}

impl Outgoing {
    pub(crate) fn new(to: Recipient, text: String, timeout: Option<Duration>) -> Self {
        Self { to, text, timeout, durable: false, no_wake: false, released: false, ends: None }
    }
}

#[derive(Debug)]
pub(crate) enum Recipient {
    Named(String),
    Asker { ask: Message, failed: bool },
}

#[derive(Clone, Debug)]
pub(crate) enum Declared {
    /// This session waits for the named one.
    For(String),
    /// The named session waits for this one.
    By(String),
    /// The session that has this call open waits for this one.
    ByCall(String),
}

#[derive(Debug)]
pub(crate) enum Answer {
    Reply(Message),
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
    pub(crate) fn is_lasting(&self) -> bool {
        matches!(self, Self::Declared(_) | Self::DeclaredAny(_) | Self::Granted)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub(crate) enum Closing {
    /// The session takes no more requests.
    Begun,
    /// Everything that it sent has been passed on, too.
    Done,
}

/// A message, with its place in the order of an inbox.
#[derive(Debug)]
pub(crate) struct Unread {
    pub(crate) place: u64,
    pub(crate) message: Message,
}

/// How a message leaves the inbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Taking {
    ForGood,
    /// Until [`Link::end_loan`].
    OnLoan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LoanEnd {
    Handled,
    /// It goes back to its place.
    Returned,
    /// It has been taken too often.
    GivenUp,
}

/// Why a loan ends in [`LoanEnd::GivenUp`].
pub(crate) const TOO_OFTEN: &str = "it was taken too often and never acknowledged";

pub(crate) type Response = Result<Answer, AskError>;

/// A session's end of a hub or of a connection. No call blocks.
pub(crate) trait Link: Debug + Send + Sync {
    fn me(&self) -> &Peer;

    /// For a new request.
    fn token(&self) -> Token {
        Token::fresh()
    }

    /// The id that others see on the message that is sent under `token`.
    fn message_id(&self, token: Token) -> MessageId;

    /// Starts a request, and polls it once. It may take the text out.
    fn submit(
        &self,
        now: Instant,
        token: Token,
        request: &mut Request,
        waker: &Waker,
    ) -> Poll<Response>;

    /// A shortcut for a plain reply, on a link that needs no waiting for that. It then takes the text.
    fn reply_at_once(
        &self,
        _ask: &Message,
        _failed: bool,
        _text: &mut String,
    ) -> Option<Result<(), AskError>> {
        None
    }

    /// A shortcut for a slot that is free. If it succeeds, the request is open and granted.
    fn acquire_at_once(&self, _token: Token, _pool: &Pool) -> bool {
        false
    }

    fn poll_outcome(&self, now: Instant, token: Token, waker: &Waker) -> Poll<Response>;

    /// Gives up on a request, and ends its wait or gives its slot back.
    fn withdraw(&self, token: Token);

    /// Removes an ask's edge, and keeps the request.
    fn release(&self, now: Instant, token: Token);

    /// The next message, or `None` once the session has closed and none is left.
    fn poll_recv(&self, how: Taking, listener: Option<(Token, &Waker)>) -> Poll<Option<Unread>>;

    /// The oldest unread message that should wake an agent, or `None` once the session has closed.
    fn poll_peek(&self, listener: (Token, &Waker)) -> Poll<Option<Message>>;

    fn end_loan(&self, unread: Unread, end: LoanEnd);

    /// The next of this session's messages to be given up on, or `None` once it has closed.
    fn poll_undelivered(&self, listener: (Token, &Waker)) -> Poll<Option<Undelivered>>;

    /// Ready once nobody waits for the answer to `ask`.
    fn poll_unwanted(&self, now: Instant, ask: &Message, listener: (Token, &Waker)) -> Poll<()>;

    fn poll_closed(&self, stage: Closing, listener: Option<(Token, &Waker)>) -> Poll<()>;

    fn forget_listener(&self, listener: Token);

    fn unread(&self) -> usize;

    fn set_status(&self, status: &str);

    fn close(&self, now: Instant);
}
