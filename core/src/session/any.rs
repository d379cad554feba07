//! Asking several sessions, and taking the first answer.
//!
//! The session waits for any of them, and sends each a released ask that ends that wait. If an ask
//! fails, the rest could be stuck, so waiting on for them is a new admission.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::task::{Poll, ready};
use core::time::Duration;

use super::{Answer, AskError, Body, Outgoing, Recipient, Request, Response, Token, failure};
use crate::{Instant, Peer};

/// The requests of one session or task.
pub trait Requests {
    /// Starts a request. Its outcome is there to be polled, also if it fails at once.
    fn submit(&mut self, request: Request) -> Token;

    /// A request's next outcome. If there is none yet, the machine is polled again when there is.
    fn poll(&mut self, token: Token) -> Poll<Response>;

    /// Gives up on a request, unless it has ended.
    fn withdraw(&mut self, token: Token);
}

/// Its driver polls it after each outcome and at its deadline, and then withdraws what is still open.
#[derive(Clone, Debug)]
pub struct AskAny {
    /// Until the asks are sent.
    text: Option<String>,
    timeout: Duration,
    due: Instant,
    /// Absent from the end of an ask until its outcome has come.
    wait: Option<Token>,
    asks: Vec<Token>,
}

type Reply = Result<Arc<Body>, AskError>;

impl AskAny {
    /// Declares the wait, which is admitted before anything is sent.
    pub fn start(
        now: Instant,
        requests: &mut impl Requests,
        to: Vec<String>,
        text: String,
        timeout: Duration,
    ) -> Self {
        let wait = Some(requests.submit(Request::DeclareAny(to)));
        Self { text: Some(text), timeout, due: now + timeout, wait, asks: Vec::new() }
    }

    pub fn deadline(&self) -> Instant {
        self.due
    }

    /// The first answer, or else the last failure.
    pub fn poll(&mut self, now: Instant, requests: &mut impl Requests) -> Poll<Reply> {
        let timed_out = AskError::timed_out(self.timeout, None);
        match self.advance(now, requests) {
            Poll::Pending if now >= self.due => Poll::Ready(Err(timed_out)),
            Poll::Ready(Err(AskError::TimedOut { .. })) => Poll::Ready(Err(timed_out)),
            other => other,
        }
    }

    fn advance(&mut self, now: Instant, requests: &mut impl Requests) -> Poll<Reply> {
        loop {
            // The asks come first, since the wait ends with each.
            if let Poll::Ready(reply) = self.poll_asks(requests) {
                let is_timeout = matches!(reply, Err(AskError::TimedOut { .. }));
                if reply.is_ok() || is_timeout || self.asks.is_empty() {
                    return Poll::Ready(reply);
                }
                self.wait_for_the_rest(requests);
                continue;
            }
            let Some(wait) = self.wait else { return Poll::Pending };
            match ready!(requests.poll(wait)) {
                Ok(Answer::DeclaredAny(peers)) => self.send(now, requests, &peers),
                Ok(Answer::Done) => self.wait = None,
                Err(AskError::PeerLeft { .. }) if !self.asks.is_empty() => {
                    self.wait_for_the_rest(requests);
                }
                other => return Poll::Ready(Err(failure(other))),
            }
        }
    }

    /// Sends the asks, unless it has.
    fn send(&mut self, now: Instant, requests: &mut impl Requests, peers: &[Peer]) {
        let Some(text) = self.text.take() else { return };
        let timeout = Some(self.due.duration_since(now));
        for peer in peers {
            let ask = Outgoing::new(Recipient::Named(peer.id().into()), text.clone(), timeout);
            let ask = Outgoing { released: true, ends: self.wait, ..ask };
            self.asks.push(requests.submit(Request::Send(ask)));
        }
    }

    /// Takes out an ask that has ended.
    fn poll_asks(&mut self, requests: &mut impl Requests) -> Poll<Reply> {
        for index in 0..self.asks.len() {
            if let Poll::Ready(outcome) = requests.poll(self.asks[index]) {
                self.asks.remove(index);
                return Poll::Ready(super::reply_of(outcome));
            }
        }
        Poll::Pending
    }

    fn wait_for_the_rest(&mut self, requests: &mut impl Requests) {
        if let Some(old) = self.wait {
            requests.withdraw(old);
        }
        self.wait = Some(requests.submit(Request::BlockAny(self.asks.clone())));
    }
}
