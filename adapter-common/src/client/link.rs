//! The `Link` through which a session uses a broker.

use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::{Poll, Waker};

use unwedge_core::session::{
    Body, Closing, LoanEnd, MessageId, Progress, Request, Requester, Response, SessionState,
    Taking, Token, Undelivered, Unread, Wakes,
};
use unwedge_core::{Instant, Peer};
use unwedge_protocol::client::Need;

use super::state::Locked;
use crate::ask::link::{Clock, Link};
use crate::clock;
use crate::runtime::Runtime;

pub(super) struct BrokerLink<R: Runtime> {
    pub(super) me: Peer,
    pub(super) state: Arc<Locked<R>>,
}

/// Every handle leads here, and must not print the session's messages.
impl<R: Runtime> fmt::Debug for BrokerLink<R> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("BrokerLink").field("me", &self.me).finish_non_exhaustive()
    }
}

impl<R: Runtime> BrokerLink<R> {
    /// A step that the broker need not hear of.
    fn session<T>(&self, step: impl FnOnce(&mut SessionState<()>, &mut Wakes) -> T) -> T {
        self.state.with(|state, _| {
            let (session, wakes) = state.client.session();
            step(session, wakes)
        })
    }
}

impl<R: Runtime> Link for BrokerLink<R> {
    fn me(&self) -> &Peer {
        &self.me
    }

    fn clock(&self) -> Clock {
        clock::now::<R>
    }

    fn message_id(&self, token: Token) -> MessageId {
        self.state.with(|state, _| state.client.message_id(token))
    }

    fn submit(
        &self,
        _: Instant,
        by: Requester,
        request: &mut Request,
        waker: &Waker,
    ) -> Poll<Response> {
        let now = clock::now_with_date::<R>();
        self.state.with(|state, _| {
            if let Request::Acquire(..) = request {
                state.take_a_lease();
            }
            state.client.submit(now, by, request, waker)?;
            Poll::Pending
        })
    }

    fn poll_outcome(&self, _: Instant, token: Token, waker: &Waker) -> Poll<Response> {
        self.session(|session, wakes| session.poll_outcome(token, waker, wakes))
    }

    fn withdraw(&self, token: Token) {
        self.state.with(|state, _| state.client.withdraw(token));
    }

    fn release(&self, _: Instant, token: Token) {
        self.state.with(|state, _| state.client.release(token));
    }

    fn poll_recv(&self, how: Taking, listener: Option<(Token, &Waker)>) -> Poll<Option<Unread>> {
        let now = clock::now_with_date::<R>();
        self.state.with(|state, wakes| {
            if state.client.session().0.is_full() {
                wakes.push(state.driver.take());
            }
            state.client.poll_recv(now, how, listener)
        })
    }

    fn poll_peek(&self, listener: (Token, &Waker)) -> Poll<Option<Arc<Body>>> {
        self.session(|session, wakes| session.poll_peek(listener, wakes))
    }

    fn end_loan(&self, unread: Unread, end: LoanEnd) -> Progress {
        let now = clock::now_with_date::<R>();
        self.state.with(|state, _| state.client.end_loan(now, unread, end))
    }

    fn poll_undelivered(&self, listener: (Token, &Waker)) -> Poll<Option<Undelivered>> {
        self.session(|session, wakes| session.poll_undelivered(listener, wakes))
    }

    fn poll_unwanted(&self, ask: &Body, listener: Option<(Token, &Waker)>) -> Poll<()> {
        self.state.with(|state, _| {
            let is_wanted = state.client.is_wanted(ask);
            let (session, wakes) = state.client.session();
            session.poll_ending(!is_wanted, listener, wakes)
        })
    }

    fn poll_closed(&self, stage: Closing, listener: Option<(Token, &Waker)>) -> Poll<()> {
        self.state.with(|state, _| {
            let ended = state.client.need() == Need::Nothing;
            let reached = if ended { Closing::Done } else { Closing::Begun };
            let (session, wakes) = state.client.session();
            session.poll_closed(stage, reached, listener, wakes)
        })
    }

    fn forget_listener(&self, listener: Token) {
        self.session(|session, wakes| session.forget_listener(listener, wakes));
    }

    fn unread(&self) -> usize {
        self.session(|session, _| session.inbox().len())
    }

    fn lease(&self) -> Option<OwnedFd> {
        self.state.with(|state, _| state.lease.as_ref()?.share())
    }

    fn set_status(&self, status: &str) {
        self.state.with(|state, _| state.client.set_status(status));
    }

    fn close(&self, now: Instant) {
        self.state.with(|state, wakes| {
            state.client.close(now);
            wakes.push(state.driver.take());
        });
    }
}
