//! The `Link` trait, through which a session uses a hub or a broker.

use std::cell::Cell;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};

use unwedge_core::session::{
    AskError, Body, Closing, LoanEnd, MessageId, Progress, Request, Requester, Response, Taking,
    Token, Undelivered, Unread,
};
use unwedge_core::{Instant, Peer, Pool};

/// Reads the clock of a session's runtime.
pub(crate) type Clock = fn() -> Instant;

/// A token that is greater than any before.
pub(crate) fn fresh_token() -> Token {
    Token(reserve_tokens(1))
}

/// One that is unique, but in no order across threads. It spares an atomic operation.
#[inline]
pub(crate) fn unordered_token() -> Token {
    const BLOCK: u64 = 256;
    thread_local!(static LEFT: Cell<(u64, u64)> = const { Cell::new((0, 0)) });
    let (mut next, mut end) = LEFT.get();
    if next == end {
        next = reserve_tokens(BLOCK);
        end = next + BLOCK;
    }
    LEFT.set((next + 1, end));
    Token(next)
}

fn reserve_tokens(count: u64) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(count, Ordering::Relaxed)
}

/// A session's end of a hub or of a connection. No call blocks.
pub(crate) trait Link: Debug + Send + Sync {
    fn me(&self) -> &Peer;

    fn clock(&self) -> Clock;

    /// For a new request.
    fn token(&self) -> Token {
        fresh_token()
    }

    /// The id that others see on the message that is sent under `token`.
    fn message_id(&self, token: Token) -> MessageId;

    /// Starts a request, and polls it once. It may take the text out.
    fn submit(
        &self,
        now: Instant,
        by: Requester,
        request: &mut Request,
        waker: &Waker,
    ) -> Poll<Response>;

    /// A shortcut for a plain reply, on a link that needs no waiting for that. It then takes the text.
    fn reply_at_once(
        &self,
        _ask: &Body,
        _failed: bool,
        _text: &mut String,
    ) -> Option<Result<(), AskError>> {
        None
    }

    /// A shortcut for a slot that is free. If it succeeds, the request is open and granted.
    fn acquire_at_once(&self, _by: Requester, _pool: &Pool) -> bool {
        false
    }

    fn poll_outcome(&self, now: Instant, token: Token, waker: &Waker) -> Poll<Response>;

    /// Gives up on a request, and ends its wait or its task, or gives its slot back.
    fn withdraw(&self, token: Token);

    /// Removes an ask's edge, and keeps the request.
    fn release(&self, now: Instant, token: Token);

    /// The next message, or `None` once the session has closed and none is left.
    fn poll_recv(&self, how: Taking, listener: Option<(Token, &Waker)>) -> Poll<Option<Unread>>;

    /// The oldest unread message that should wake an agent, or `None` once the session has closed.
    fn poll_peek(&self, listener: (Token, &Waker)) -> Poll<Option<Arc<Body>>>;

    fn end_loan(&self, unread: Unread, end: LoanEnd) -> Progress;

    /// The next of this session's messages to be given up on, or `None` once it has closed.
    fn poll_undelivered(&self, listener: (Token, &Waker)) -> Poll<Option<Undelivered>>;

    /// Ready once nobody waits for the answer to `ask`.
    fn poll_unwanted(&self, ask: &Body, listener: Option<(Token, &Waker)>) -> Poll<()>;

    fn poll_closed(&self, stage: Closing, listener: Option<(Token, &Waker)>) -> Poll<()>;

    fn forget_listener(&self, listener: Token);

    fn unread(&self) -> usize;

    fn set_status(&self, status: &str);

    /// Another descriptor of the lease that a broker watches for its slots, if it has one.
    #[cfg(unix)]
    fn lease(&self) -> Option<std::os::fd::OwnedFd> {
        None
    }

    fn close(&self, now: Instant);
}
