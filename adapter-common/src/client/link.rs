//! The [`Link`] through which a session uses a broker. Its methods pass each step on to the protocol's
//! client, under the lock that it shares with the socket's driver.

use std::fmt;
use std::sync::Arc;
use std::task::{Poll, Waker};

use unwedge_core::session::{
    AckMode, Body, Closing, Disposition, Listener, MessageId, Progress, Request, Requester,
    Response, SessionState, Token, Undelivered, Unread, Wakes,
};
use unwedge_core::{Instant, Peer};
use unwedge_protocol::client::Need;

use super::state::SharedState;
use crate::ask::link::{Clock, Link};
use crate::clock;
use crate::os::ipc::SharedLease;
use crate::runtime::Runtime;

pub(super) struct BrokerLink<R: Runtime> {
    /// The session as others see it.
    pub(super) me: Peer,
    pub(super) state: Arc<SharedState<R>>,
}

/// Leaves the state out, since the `Debug` output of a `Session` or an `Ask` includes its link, and
/// must not show the session's messages.
impl<R: Runtime> fmt::Debug for BrokerLink<R> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("BrokerLink").field("me", &self.me).finish_non_exhaustive()
    }
}

impl<R: Runtime> BrokerLink<R> {
    /// Uses the session's open requests or its inbox, in a way that the broker need not hear of.
    fn update_session<T>(&self, change: impl FnOnce(&mut SessionState<()>, &mut Wakes) -> T) -> T {
        self.state.update_and_write(|state, _| {
            let (session, wakes) = state.client.session();
            change(session, wakes)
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
        self.state.update_and_write(|state, _| state.client.message_id(token))
    }

    fn submit(
        &self,
        _: Instant,
        requester: Requester,
        request: &mut Request,
        waker: &Waker,
    ) -> Poll<Response> {
        // The caller's instant is not enough, since a message carries the wall clock's time too.
        let now = clock::now_with_date::<R>();
        self.state.update_and_write(|state, _| {
            if let Request::Acquire(..) = request {
                state.ensure_lease();
            }
            match state.client.submit(now, requester, request, waker) {
                Ok(()) => Poll::Pending,
                Err(error) => Poll::Ready(Err(error)),
            }
        })
    }

    fn poll_response(&self, _: Instant, token: Token, waker: &Waker) -> Poll<Response> {
        self.update_session(|session, wakes| session.poll_response(token, waker, wakes))
    }

    fn withdraw(&self, token: Token) {
        self.state.update_and_write(|state, _| state.client.withdraw(token));
    }

    fn release(&self, _: Instant, token: Token) {
        self.state.update_and_write(|state, _| state.client.release(token));
    }

    fn poll_recv(&self, mode: AckMode, listener: Option<Listener<'_>>) -> Poll<Option<Unread>> {
        let now = clock::now_with_date::<R>();
        self.state.update_and_write(|state, wakes| {
            // The driver stops reading while the inbox is full, and taking a message makes room.
            let (session, _) = state.client.session();
            if session.is_full() {
                wakes.push(state.driver_waker.take());
            }
            state.client.poll_recv(now, mode, listener)
        })
    }

    fn poll_peek(&self, listener: Listener<'_>) -> Poll<Option<Arc<Body>>> {
        self.update_session(|session, wakes| session.poll_peek(listener, wakes))
    }

    fn end_attempt(&self, unread: Unread, disposition: Disposition) -> Progress {
        let now = clock::now_with_date::<R>();
        self.state.update_and_write(|state, _| state.client.end_attempt(now, unread, disposition))
    }

    fn poll_undelivered(&self, listener: Listener<'_>) -> Poll<Option<Undelivered>> {
        self.update_session(|session, wakes| session.poll_undelivered(listener, wakes))
    }

    fn poll_unwanted(&self, ask: &Body, listener: Option<Listener<'_>>) -> Poll<()> {
        self.state.update_and_write(|state, _| {
            let is_wanted = state.client.is_wanted(ask);
            let (session, wakes) = state.client.session();
            session.poll_ending(!is_wanted, listener, wakes)
        })
    }

    fn poll_closed(&self, stage: Closing, listener: Option<Listener<'_>>) -> Poll<()> {
        self.state.update_and_write(|state, _| {
            // `reached` counts only once the session is closed, which `session.poll_closed` checks.
            let has_ended = state.client.need() == Need::Nothing;
            let reached = if has_ended { Closing::Done } else { Closing::Begun };
            let (session, wakes) = state.client.session();
            session.poll_closed(stage, reached, listener, wakes)
        })
    }

    fn forget_listener(&self, token: Token) {
        self.update_session(|session, wakes| session.forget_listener(token, wakes));
    }

    fn unread(&self) -> usize {
        self.update_session(|session, _| session.inbox().len())
    }

    fn lease(&self) -> Option<SharedLease> {
        self.state.update_and_write(|state, _| state.share_lease())
    }

    fn set_status(&self, status: &str) {
        self.state.update_and_write(|state, _| state.client.set_status(status));
    }

    fn close(&self, now: Instant) {
        self.state.update_and_write(|state, wakes| {
            state.client.close(now);
            // The driver has to shut the socket down, and to set a timer for the broker's answer.
            wakes.push(state.driver_waker.take());
        });
    }
}
