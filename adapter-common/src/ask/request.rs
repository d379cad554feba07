//! A request on a link, as the future or guard that stands for it holds it.
//!
//! A [`PendingRequest`] submits the request when it is first polled, and waits for the first response
//! within a timeout. A declared wait, a slot or a task lasts beyond that response. Its guard keeps
//! only the [`RequestHandle`], which withdraws the request when it is dropped.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use unwedge_core::session::{AskError, MessageId, Outgoing, Request, Requester, Response, Token};
use unwedge_core::{Cycle, Instant, Pool};

use super::actor::Actor;
use super::link::Link;
use crate::clock::{self, Alarm};
use crate::runtime::Runtime;

/// How long to wait for a response that a working broker gives at once. It is a generous guess, so
/// that a broker which is only overloaded does not count as lost.
const BROKER_TIMEOUT: Duration = Duration::from_secs(30);

/// The token of one request, with the duty to withdraw that request.
///
/// # Invariants
/// - `is_open` holds whenever the link has a wait, a slot or a task under `token`. So none of those
///   outlives this handle.
#[derive(Debug)]
pub(super) struct RequestHandle<R: Runtime> {
    actor: Arc<Actor<R>>,
    token: Token,
    /// Whether the request has been submitted, and has had no final response. For a claim,
    /// [`withdraw_on_drop`](Self::withdraw_on_drop) sets it again after that response.
    is_open: bool,
}

impl<R: Runtime> RequestHandle<R> {
    /// A handle for a request that has yet to be submitted.
    #[inline]
    pub(super) fn new(actor: &Arc<Actor<R>>) -> Self {
        Self { actor: actor.clone(), token: actor.link().new_token(), is_open: false }
    }

    pub(super) fn actor(&self) -> &Arc<Actor<R>> {
        &self.actor
    }

    pub(super) fn link(&self) -> &Arc<dyn Link> {
        self.actor.link()
    }

    pub(super) fn token(&self) -> Token {
        self.token
    }

    /// The id that others see on the request's message.
    pub(super) fn message_id(&self) -> MessageId {
        self.link().message_id(self.token)
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_open
    }

    /// Has the request withdrawn on drop, even if it has had its final response.
    ///
    /// A claim needs this. After a broker's client has reported a slot as lost, it keeps the claim
    /// until it is withdrawn, because the holder may still be at work.
    pub(super) fn withdraw_on_drop(&mut self) {
        self.is_open = true;
    }

    /// On a hub, takes a slot of `pool` under this handle if one is free. Returns whether it has.
    #[inline]
    pub(super) fn try_take_free_slot(&mut self, pool: &Pool) -> bool {
        debug_assert!(!self.is_open, "the handle has a request already");
        let Some(hub) = self.link().as_hub() else { return false };
        self.is_open = hub.try_take_free_slot(self.requester(), pool);
        self.is_open
    }

    /// Polls for the next response, however long that takes. After the final one, it gives `Closed`.
    pub(super) fn poll_untimed(&mut self, waker: &Waker) -> Poll<Response> {
        self.poll(clock::now::<R>(), waker)
    }

    #[inline(always)]
    fn submit(&mut self, now: Instant, request: &mut Request, waker: &Waker) -> Poll<Response> {
        debug_assert!(!self.is_open, "the handle has a request already");
        let response = self.link().submit(now, self.requester(), request, waker);
        self.observe(&response);
        response
    }

    #[inline(always)]
    fn poll(&mut self, now: Instant, waker: &Waker) -> Poll<Response> {
        if !self.is_open {
            return Poll::Ready(Err(AskError::Closed));
        }
        let response = self.link().poll_response(now, self.token, waker);
        self.observe(&response);
        response
    }

    /// Notes whether the request is still open after `response`, and logs a refusal for deadlock.
    #[inline(always)]
    fn observe(&mut self, response: &Poll<Response>) {
        self.is_open = match response {
            Poll::Pending => true,
            Poll::Ready(Ok(answer)) => answer.is_lasting(),
            Poll::Ready(Err(_)) => false,
        };
        if let Poll::Ready(Err(AskError::Deadlock { cycle, .. })) = response {
            self.log_deadlock(cycle);
        }
    }

    #[cold]
    fn log_deadlock(&self, cycle: &Cycle) {
        tracing::info!(session = %self.link().me(), %cycle, "wait refused: it would deadlock");
    }

    #[inline]
    fn requester(&self) -> Requester {
        Requester { token: self.token, task: self.actor.task_token() }
    }

    #[inline]
    fn withdraw(&mut self) {
        if self.is_open {
            self.is_open = false;
            self.link().withdraw(self.token);
        }
    }
}

impl<R: Runtime> Drop for RequestHandle<R> {
    #[inline]
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// A request until its first response. It is submitted when it is first polled.
///
/// # Invariants
/// - The request is submitted at most once, as `stage` never returns to `Unsent`.
#[derive(Debug)]
pub(super) struct PendingRequest<R: Runtime> {
    pub(super) handle: RequestHandle<R>,
    stage: Stage,
    /// The time from which the request's timeout runs.
    sent_at: Option<Instant>,
    alarm: Alarm<R>,
}

#[derive(Debug)]
enum Stage {
    Unsent(Request),
    /// The link has the request, or has had it.
    Sent,
    /// [`PendingRequest::send_now`] got this response at once, and the next poll returns it.
    Answered(Box<Response>),
}

impl<R: Runtime> PendingRequest<R> {
    #[inline]
    pub(super) fn new(actor: &Arc<Actor<R>>, request: Request) -> Self {
        Self::with_handle(RequestHandle::new(actor), request)
    }

    #[inline]
    pub(super) fn with_handle(handle: RequestHandle<R>, request: Request) -> Self {
        Self { handle, stage: Stage::Unsent(request), sent_at: None, alarm: Alarm::new() }
    }

    /// The request's message, for as long as it is unsent and so can be changed.
    pub(super) fn unsent_message(&mut self) -> Option<&mut Outgoing> {
        match &mut self.stage {
            Stage::Unsent(Request::Send(outgoing)) => Some(outgoing),
            _ => None,
        }
    }

    /// Submits the request without waiting for a first poll.
    pub(super) fn send_now(&mut self) {
        debug_assert!(matches!(self.stage, Stage::Unsent(_)), "the request was sent before");
        let now = clock::now::<R>();
        self.sent_at = Some(now);
        if let Poll::Ready(response) = self.poll(now, Waker::noop()) {
            self.stage = Stage::Answered(Box::new(response));
        }
    }

    /// Awaits a response that depends on no other session, such as the admission of a declared wait.
    /// See [`poll_quick_response`](Self::poll_quick_response).
    pub(super) async fn quick_response(&mut self) -> Response {
        poll_fn(|cx| self.poll_quick_response(cx)).await
    }

    /// Polls for a response that a working broker gives at once. A broker that takes longer than
    /// [`BROKER_TIMEOUT`] counts as lost.
    pub(super) fn poll_quick_response(&mut self, cx: &mut Context<'_>) -> Poll<Response> {
        let response = ready!(self.poll_with_timeout(cx, BROKER_TIMEOUT));
        Poll::Ready(response.unwrap_or(Err(AskError::BrokerLost)))
    }

    /// Polls for the response. If there is none within `timeout` of the sending, this withdraws the
    /// request and gives `None`.
    ///
    /// The timeout runs on this process's clock, so it fires even if the broker is frozen.
    #[inline(always)]
    pub(super) fn poll_with_timeout(
        &mut self,
        cx: &mut Context<'_>,
        timeout: Duration,
    ) -> Poll<Option<Response>> {
        let is_first_poll = self.sent_at.is_none();
        let sent_at = self.sent_at.unwrap_or_else(clock::now::<R>);
        self.sent_at = Some(sent_at);

        // Reading the clock is costly, and picking up a response that has come does not need the
        // current time. So the link is given the time of the sending, even on a later poll. A hub
        // uses that time only to expire waits, so an old one just expires fewer. `poll_deadline`
        // polls again with the current time once this request is due.
        if let Poll::Ready(response) = self.poll(sent_at, cx.waker()) {
            return Poll::Ready(Some(response));
        }

        if is_first_poll {
            // Setting a timer can wake another thread. Many responses come within one turn of the
            // runtime, so the timer is set only on the second poll.
            R::yield_now(cx);
            return Poll::Pending;
        }
        self.poll_deadline(cx, sent_at + timeout)
    }

    fn poll_deadline(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<Option<Response>> {
        // The clock decides, and not the timer: a busy runtime can leave an elapsed timer pending.
        let now = clock::now::<R>();
        if now < deadline {
            self.alarm.wake_by(cx, now, deadline);
            return Poll::Pending;
        }

        // Given the current time, a hub expires the wait itself, unless a response has just come.
        if let Poll::Ready(response) = self.poll(now, cx.waker()) {
            return Poll::Ready(Some(response));
        }
        self.handle.withdraw();
        Poll::Ready(None)
    }

    /// Polls for the next response, however long that takes.
    pub(super) fn poll_untimed(&mut self, waker: &Waker) -> Poll<Response> {
        self.poll(clock::now::<R>(), waker)
    }

    #[inline(always)]
    fn poll(&mut self, now: Instant, waker: &Waker) -> Poll<Response> {
        // The stage is matched in place, since a `Request` is large to move.
        let response = match &mut self.stage {
            Stage::Sent => return self.handle.poll(now, waker),
            Stage::Unsent(request) => self.handle.submit(now, request, waker),
            Stage::Answered(response) => {
                let placeholder = Err(AskError::Closed);
                Poll::Ready(mem::replace(&mut **response, placeholder))
            }
        };
        self.stage = Stage::Sent;
        response
    }
}
