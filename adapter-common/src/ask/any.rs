//! `AskAny`, the future that drives the core's state machine for asking several sessions.

use std::collections::BTreeMap;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use unwedge_core::session::{
    AskAny as AskAnyMachine, AskError, Request, RequestSet, Response, Token,
};

use super::NO_TIMEOUT;
use super::actor::Actor;
use super::message::Message;
use super::request::PendingRequest;
use crate::clock::{self, Alarm};
use crate::runtime::Runtime;

/// The same ask to several sessions, from [`Session::ask_any`](crate::Session::ask_any): a future of
/// the first answer.
///
/// The asks are sent when this is first polled. Those still open are withdrawn when it ends or is
/// dropped, and their answers arrive through [`Session::recv`](crate::Session::recv), marked late.
#[derive(Debug)]
#[must_use = "the asks are sent only when this is awaited"]
pub struct AskAny<R: Runtime> {
    stage: Stage,
    timeout: Duration,
    requests: OpenRequests<R>,
    alarm: Alarm<R>,
}

#[derive(Debug)]
enum Stage {
    Unsent { to: Vec<String>, text: String },
    Running(AskAnyMachine),
    Ended,
}

impl<R: Runtime> AskAny<R> {
    pub(super) fn new(
        actor: &Arc<Actor<R>>,
        to: Vec<String>,
        text: String,
        timeout: Duration,
    ) -> Self {
        let requests = OpenRequests {
            actor: actor.clone(),
            by_token: BTreeMap::new(),
            waker: Waker::noop().clone(),
        };
        Self { stage: Stage::Unsent { to, text }, timeout, requests, alarm: Alarm::new() }
    }

    /// Sets how long to wait for an answer: a `Duration`, or an `Option` in which `None` is no limit.
    /// It has no effect once this has been polled.
    pub fn timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.timeout = timeout.into().unwrap_or(NO_TIMEOUT);
        self
    }

    /// Has it wait for as long as any of the sessions is there. It is short for `timeout(None)`.
    pub fn no_timeout(self) -> Self {
        self.timeout(None)
    }
}

impl<R: Runtime> Future for AskAny<R> {
    type Output = Result<Message, AskError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let now = clock::now::<R>();
        this.requests.waker.clone_from(cx.waker());

        let mut machine = match mem::replace(&mut this.stage, Stage::Ended) {
            Stage::Unsent { to, text } => {
                AskAnyMachine::start(now, &mut this.requests, to, text, this.timeout)
            }
            Stage::Running(machine) => machine,
            // The future has been polled again after it completed.
            Stage::Ended => return Poll::Ready(Err(AskError::Closed)),
        };

        let Poll::Ready(result) = machine.poll(now, &mut this.requests) else {
            this.alarm.wake_by(cx, now, machine.deadline());
            this.stage = Stage::Running(machine);
            return Poll::Pending;
        };

        // Dropping the remaining requests withdraws them.
        this.requests.by_token.clear();
        Poll::Ready(result.map(|reply| Message::new(reply, this.requests.actor.link())))
    }
}

/// The requests that the core's state machine has made.
#[derive(Debug)]
struct OpenRequests<R: Runtime> {
    actor: Arc<Actor<R>>,
    by_token: BTreeMap<Token, PendingRequest<R>>,
    /// The waker of the latest poll of the [`AskAny`].
    waker: Waker,
}

impl<R: Runtime> RequestSet for OpenRequests<R> {
    fn submit(&mut self, request: Request) -> Token {
        let mut request = PendingRequest::new(&self.actor, request);
        request.send_now();
        let token = request.handle.token();
        self.by_token.insert(token, request);
        token
    }

    fn poll(&mut self, token: Token) -> Poll<Response> {
        match self.by_token.get_mut(&token) {
            Some(request) => request.poll_untimed(&self.waker),
            // The request has been withdrawn.
            None => Poll::Ready(Err(AskError::Closed)),
        }
    }

    fn withdraw(&mut self, token: Token) {
        // Dropping a request withdraws it.
        self.by_token.remove(&token);
    }
}
