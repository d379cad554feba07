//! The `Link` trait, through which a session uses a hub or a broker.

use std::fmt::Debug;
use std::sync::Arc;
use std::task::{Poll, Waker};

use unwedge_core::session::{
    AckMode, Body, Closing, Disposition, Listener, MessageId, Progress, Request, Requester,
    Response, Token, Undelivered, Unread,
};
use unwedge_core::{Instant, Peer};

use super::hub::HubLink;
use super::token::ordered_token;

/// Reads the clock of a session's runtime.
pub(crate) type Clock = fn() -> Instant;

/// A session's end of a hub or of a connection to a broker.
///
/// No method waits for anything but a short lock. A method that takes a [`Listener`] and is pending
/// wakes that listener once it is worth polling again. Without a listener it only looks.
pub(crate) trait Link: Debug + Send + Sync {
    /// The session as others see it.
    fn me(&self) -> &Peer;

    fn clock(&self) -> Clock;

    /// This link, if it leads to a hub. A hub can send a reply or grant a free slot in one step,
    /// with no request to poll, and callers use that as a fast path.
    fn as_hub(&self) -> Option<&HubLink> {
        None
    }

    /// A token for a new request. By default each is greater than all that were made before it. A
    /// broker's client relies on that to begin a task before the task's own tasks when it reconnects.
    fn new_token(&self) -> Token {
        ordered_token()
    }

    /// The id that others see on the message that is sent under `token`.
    fn message_id(&self, token: Token) -> MessageId;

    /// Starts a request, and returns its first response if that is known at once. Otherwise that
    /// response wakes `waker`.
    ///
    /// The link may move the text out of `request`, so a request is submitted only once.
    fn submit(
        &self,
        now: Instant,
        requester: Requester,
        request: &mut Request,
        waker: &Waker,
    ) -> Poll<Response>;

    /// Picks up the next response to a request, or else has it wake `waker`.
    fn poll_response(&self, now: Instant, token: Token, waker: &Waker) -> Poll<Response>;

    /// Gives up on a request. That ends its wait or its task, or frees its slot.
    fn withdraw(&self, token: Token);

    /// Removes the edge of an ask, or of the wait for a task, and keeps that ask or task open.
    fn release(&self, now: Instant, token: Token);

    /// The next message, or `None` once the session has closed and no message is left.
    fn poll_recv(&self, mode: AckMode, listener: Option<Listener<'_>>) -> Poll<Option<Unread>>;

    /// The oldest unread message that should wake an agent, or `None` once the session has closed.
    fn poll_peek(&self, listener: Listener<'_>) -> Poll<Option<Arc<Body>>>;

    /// Ends an attempt to handle a message that was read with [`AckMode::Manual`].
    fn end_attempt(&self, unread: Unread, disposition: Disposition) -> Progress;

    /// The next of this session's messages to have bounced, or `None` once the session has closed.
    fn poll_undelivered(&self, listener: Listener<'_>) -> Poll<Option<Undelivered>>;

    /// Ready once nobody waits for the answer to `ask`.
    fn poll_unwanted(&self, ask: &Body, listener: Option<Listener<'_>>) -> Poll<()>;

    /// Ready once closing the session has reached `stage`.
    fn poll_closed(&self, stage: Closing, listener: Option<Listener<'_>>) -> Poll<()>;

    /// Removes the listener with this token, whose future is being dropped.
    fn forget_listener(&self, token: Token);

    /// How many messages are in the inbox.
    fn unread(&self) -> usize;

    /// Sets what lists show as the session's status.
    fn set_status(&self, status: &str);

    /// A duplicate descriptor of the lease that a broker watches for this session's slots, if there
    /// is one.
    fn lease(&self) -> Option<crate::os::Handle> {
        None
    }

    /// Makes the session leave, which ends all its requests. Closing again does nothing.
    fn close(&self, now: Instant);
}
