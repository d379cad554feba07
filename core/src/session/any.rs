//! Asking several sessions the same question, and taking the first answer.
//!
//! 1. The session declares a wait for any of them. If all of them would be stuck, that wait is
//!    refused and nothing is sent.
//! 2. Once the wait is admitted, each gets a released ask that is attached to the wait. The ledger
//!    then ends the wait in the same step as the first of those asks. If [`AskAny`] ended the wait
//!    itself, a moment later, a worker that answers and asks back at once could be refused falsely.
//! 3. If an ask fails, the remaining sessions could all be stuck. Waiting on for them is therefore a
//!    new wait for any, which can be refused.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::task::{Poll, ready};
use core::time::Duration;

use super::{
    Answer, AskError, Body, Outgoing, Recipient, Request, Response, Token, into_error, into_reply,
};
use crate::{Instant, Peer};

/// The open requests of one [`AskAny`], as its driver keeps them.
pub trait RequestSet {
    /// Starts a request. Its response comes through `poll`, even if it fails at once.
    fn submit(&mut self, request: Request) -> Token;

    /// A request's next response. After `Pending`, the driver polls the `AskAny` when one comes.
    fn poll(&mut self, token: Token) -> Poll<Response>;

    /// Gives up on a request, unless it has ended.
    fn withdraw(&mut self, token: Token);
}

/// One `ask_any` under way.
///
/// The driver polls it after each response and at its deadline. Once it is ready, the driver
/// withdraws the requests that are still open.
///
/// # Invariants
/// - The asks are sent at most once, and only after a wait for any was admitted.
/// - While it is pending, it has a wait or an ask whose response will move it on.
#[derive(Clone, Debug)]
pub struct AskAny {
    /// The question, until the asks are sent.
    unsent_text: Option<String>,
    timeout: Duration,
    deadline: Instant,
    /// The current wait for any. It is `None` if one of the asks has ended that wait, and the
    /// response to that ask is still on its way.
    wait: Option<Token>,
    /// The asks that have had no response yet.
    asks: Vec<Token>,
}

type Reply = Result<Arc<Body>, AskError>;

impl AskAny {
    /// Declares the wait for any of the sessions in `to`.
    pub fn start(
        now: Instant,
        requests: &mut impl RequestSet,
        to: Vec<String>,
        text: String,
        timeout: Duration,
    ) -> Self {
        Self {
            unsent_text: Some(text),
            timeout,
            deadline: now + timeout,
            wait: Some(requests.submit(Request::DeclareAny(to))),
            asks: Vec::new(),
        }
    }

    /// When it times out.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// The first answer or, if every ask fails, the last failure.
    pub fn poll(&mut self, now: Instant, requests: &mut impl RequestSet) -> Poll<Reply> {
        let result = self.advance(now, requests);
        let has_timed_out = match &result {
            Poll::Pending => now >= self.deadline,
            Poll::Ready(reply) => matches!(reply, Err(AskError::TimedOut { .. })),
        };
        if has_timed_out {
            // An ask's own `TimedOut` is the placeholder `TIMED_OUT`, which lacks the duration.
            return Poll::Ready(Err(AskError::timed_out(self.timeout, None)));
        }
        result
    }

    /// Handles every response that has come.
    fn advance(&mut self, now: Instant, requests: &mut impl RequestSet) -> Poll<Reply> {
        loop {
            // An ask that ends also ends the wait. Only the ask's response tells whether there is
            // an answer, so the asks are looked at first.
            if let Some(reply) = self.take_ended_ask(requests) {
                // All the asks share one deadline, so after a timeout no other can be answered.
                let has_timed_out = matches!(reply, Err(AskError::TimedOut { .. }));
                if reply.is_ok() || has_timed_out || self.asks.is_empty() {
                    return Poll::Ready(reply);
                }
                self.wait_for_remaining_asks(requests);
                continue;
            }

            let Some(wait) = self.wait else {
                debug_assert!(!self.asks.is_empty(), "nothing is left to wait for");
                return Poll::Pending;
            };
            match ready!(requests.poll(wait)) {
                Ok(Answer::DeclaredAny(peers)) => self.send_asks_once(now, requests, &peers),
                // One of the asks has ended already, and its response is on its way.
                Ok(Answer::Done) => self.wait = None,
                // The wait has ended together with one of the asks, whose response is on its way.
                // The hub and the client report that as `PeerLeft`, even if the ask was answered.
                // The new wait still includes the ended ask, so it is answered with `Done`.
                Err(AskError::PeerLeft { .. }) if !self.asks.is_empty() => {
                    self.wait_for_remaining_asks(requests);
                }
                other => return Poll::Ready(Err(into_error(other))),
            }
        }
    }

    /// Sends the asks after the first admission. It does nothing after a later one.
    fn send_asks_once(&mut self, now: Instant, requests: &mut impl RequestSet, peers: &[Peer]) {
        let Some(text) = self.unsent_text.take() else { return };
        debug_assert!(self.asks.is_empty(), "an ask was sent before its wait was admitted");

        let timeout = self.deadline.duration_since(now);
        for peer in peers {
            let to = Recipient::Named(peer.id().into());
            let mut ask = Outgoing::new(to, text.clone(), Some(timeout));
            ask.released = true;
            ask.attached_to = self.wait;
            self.asks.push(requests.submit(Request::Send(ask)));
        }
    }

    /// Removes the first ask that has a response, and returns how it ended.
    fn take_ended_ask(&mut self, requests: &mut impl RequestSet) -> Option<Reply> {
        for (index, &ask) in self.asks.iter().enumerate() {
            if let Poll::Ready(response) = requests.poll(ask) {
                self.asks.remove(index);
                return Some(into_reply(response));
            }
        }
        None
    }

    /// Replaces the current wait with one for any of the asks that have had no response yet.
    fn wait_for_remaining_asks(&mut self, requests: &mut impl RequestSet) {
        if let Some(previous) = self.wait {
            requests.withdraw(previous);
        }
        self.wait = Some(requests.submit(Request::BlockAny(self.asks.clone())));
    }
}
