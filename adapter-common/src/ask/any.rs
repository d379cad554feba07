//! The future that drives the core's machine for asking several sessions.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use unwedge_core::session::{self, AskError, Request, Requests, Response, Token};

use super::message::Message;
use super::request::{Actor, InFlight};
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
    /// Whom to ask, and what.
    unsent: Option<(Vec<String>, String)>,
    timeout: Duration,
    machine: Option<session::AskAny>,
    open: Open<R>,
    alarm: Alarm<R>,
}

#[derive(Debug)]
struct Open<R: Runtime> {
    actor: Arc<Actor<R>>,
    requests: BTreeMap<Token, InFlight<R>>,
    waker: Waker,
}

impl<R: Runtime> Requests for Open<R> {
    fn submit(&mut self, request: Request) -> Token {
        let mut request = InFlight::new(&self.actor, request);
        request.send_now();
        let token = request.ticket.token();
        self.requests.insert(token, request);
        token
    }

    fn poll(&mut self, token: Token) -> Poll<Response> {
        let request = self.requests.get_mut(&token).ok_or(AskError::Closed)?;
        request.poll_now(&self.waker)
    }

    fn withdraw(&mut self, token: Token) {
        self.requests.remove(&token);
    }
}

impl<R: Runtime> AskAny<R> {
    pub(super) fn new(
        actor: &Arc<Actor<R>>,
        to: Vec<String>,
        text: String,
        timeout: Duration,
    ) -> Self {
        let (actor, waker) = (actor.clone(), Waker::noop().clone());
        let open = Open { actor, requests: BTreeMap::new(), waker };
        Self { unsent: Some((to, text)), timeout, machine: None, open, alarm: Alarm::new() }
    }

    /// Sets how long to wait for an answer. It has no effect once this has been polled.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Has it wait for as long as any of them is there. Likewise.
    pub fn no_timeout(self) -> Self {
        self.timeout(Duration::MAX)
    }
}

impl<R: Runtime> Future for AskAny<R> {
    type Output = Result<Message, AskError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { unsent, timeout, machine, open, alarm } = self.get_mut();
        let now = clock::now::<R>();
        open.waker.clone_from(cx.waker());
        if let Some((to, text)) = unsent.take() {
            *machine = Some(session::AskAny::start(now, open, to, text, *timeout));
        }
        let running = machine.as_mut().ok_or(AskError::Closed)?;
        let Poll::Ready(reply) = running.poll(now, open) else {
            alarm.wake_by(cx, now, running.deadline());
            return Poll::Pending;
        };
        *machine = None;
        open.requests.clear();
        Poll::Ready(reply.map(|reply| Message::new(reply, &open.actor.link)))
    }
}
