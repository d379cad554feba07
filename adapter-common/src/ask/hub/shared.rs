//! The hub's one lock, and each session's link to it.

use std::fmt;
use std::sync::Arc;
use std::task::{Poll, Waker};

use unwedge_core::session::{
    AckMode, AskError, Body, Closing, Disposition, Listener, MessageId, Progress, RawId, ReplyKind,
    Request, Requester, Response, SessionState, Token, Undelivered, Unread, Wakes,
};
use unwedge_core::{Graph, Instant, Peer, Pool, SessionId};

use super::members::{JoinError, LedgerEntry};
use super::state::{HubState, Submission};
use crate::ask::link::{Clock, Link};
use crate::ask::token::unordered_token;
use crate::sync::{Mutex, lock};

/// What all handles and sessions of one hub share.
#[derive(Default)]
pub(crate) struct SharedHub {
    state: Mutex<HubState>,
}

/// Leaves the state out, since the `Debug` output of any handle would show every session's messages.
impl fmt::Debug for SharedHub {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("SharedHub").finish_non_exhaustive()
    }
}

impl SharedHub {
    /// Adds a session with this id and name.
    pub(crate) fn join(
        self: &Arc<Self>,
        id: String,
        name: &str,
        clock: Clock,
    ) -> Result<HubLink, JoinError> {
        let peer = Arc::new(Peer::new(id, name.trim()));
        let session = self.with_state(|state, _| state.join(&peer))?;
        Ok(HubLink { hub: self.clone(), session, peer, clock })
    }

    pub(crate) fn graph(&self, now: Instant) -> Graph {
        self.with_ledger(now, |state, _| state.graph(now))
    }

    pub(crate) fn close(&self, now: Instant) {
        self.with_ledger(now, |state, wakes| state.close(now, wakes));
    }

    /// Runs one step under the lock, and then wakes the futures that the step has collected.
    #[inline]
    fn with_state<T>(&self, step: impl FnOnce(&mut HubState, &mut Wakes) -> T) -> T {
        let mut wakes = Wakes::default();
        let mut state = lock(&self.state);
        let result = step(&mut state, &mut wakes);
        // This is how the loom tests check every state that they reach.
        #[cfg(test)]
        state.assert_invariants();
        drop(state);

        wakes.wake();
        result
    }

    /// As `with_state`, for a step that reads or changes the ledger. See [`HubState::step_at`].
    #[inline]
    fn with_ledger<T>(&self, now: Instant, step: impl FnOnce(&mut HubState, &mut Wakes) -> T) -> T {
        self.with_state(|state, wakes| state.step_at(now, wakes, step))
    }
}

/// One session's link to the hub. The hub keeps the session's state until this is dropped.
#[derive(Debug)]
pub(crate) struct HubLink {
    hub: Arc<SharedHub>,
    session: SessionId,
    peer: Arc<Peer>,
    clock: Clock,
}

impl HubLink {
    /// Sends a reply that asks nothing in return. It has the effect of submitting a `Request::Send`,
    /// without the cost of building one.
    pub(crate) fn reply(&self, ask: &Body, kind: ReplyKind, text: String) -> Result<(), AskError> {
        let requester = Requester { token: unordered_token(), task: None };
        self.with_ledger_lazy_clock(|state, now, wakes| {
            state.reply(self.submission(now, requester, None), ask, kind, text, wakes)
        })
    }

    /// Takes a slot of `pool` if one is free, and returns whether it has. The claim is then an open
    /// request of `requester` that has been granted.
    ///
    /// After `false`, submit a `Request::Acquire`, which queues or says what is wrong.
    pub(crate) fn try_take_free_slot(&self, requester: Requester, pool: &Pool) -> bool {
        self.with_ledger_lazy_clock(|state, now, _| {
            state.try_take_free_slot(self.submission(now, requester, None), pool)
        })
    }

    #[inline]
    fn submission<'a>(
        &self,
        now: Instant,
        requester: Requester,
        waker: Option<&'a Waker>,
    ) -> Submission<'a> {
        Submission {
            now,
            session: self.session,
            token: requester.token,
            task: requester.task,
            waker,
        }
    }

    /// As [`SharedHub::with_ledger`], for a step that sets no deadline.
    ///
    /// Such a step needs the time only to expire other waits. Reading the clock costs about as much as
    /// the step itself, so it is skipped if no wait has a deadline. The step then gets
    /// `Instant::ZERO`. That is harmless, as the ledger has nothing to compare it with.
    #[inline]
    fn with_ledger_lazy_clock<T>(
        &self,
        step: impl FnOnce(&mut HubState, Instant, &mut Wakes) -> T,
    ) -> T {
        self.hub.with_state(|state, wakes| {
            let now = if state.has_deadlines() { (self.clock)() } else { Instant::ZERO };
            state.step_at(now, wakes, |state, wakes| step(state, now, wakes))
        })
    }

    /// Runs a step that uses only this session's own state.
    #[inline]
    fn with_session<T>(
        &self,
        step: impl FnOnce(&mut SessionState<LedgerEntry>, &mut Wakes) -> T,
    ) -> T {
        self.hub.with_state(|state, wakes| step(state.session(self.session), wakes))
    }
}

impl Link for HubLink {
    fn me(&self) -> &Peer {
        &self.peer
    }

    fn clock(&self) -> Clock {
        self.clock
    }

    fn as_hub(&self) -> Option<&HubLink> {
        Some(self)
    }

    fn new_token(&self) -> Token {
        unordered_token()
    }

    fn message_id(&self, token: Token) -> MessageId {
        MessageId(RawId::Hub(token.0))
    }

    fn submit(
        &self,
        now: Instant,
        requester: Requester,
        request: &mut Request,
        waker: &Waker,
    ) -> Poll<Response> {
        let submission = self.submission(now, requester, Some(waker));
        self.hub.with_ledger(now, |state, wakes| state.submit(submission, request, wakes))
    }

    fn poll_response(&self, now: Instant, token: Token, waker: &Waker) -> Poll<Response> {
        self.hub.with_ledger(now, |state, wakes| {
            state.session(self.session).poll_response(token, waker, wakes)
        })
    }

    fn withdraw(&self, token: Token) {
        self.with_ledger_lazy_clock(|state, now, wakes| {
            state.withdraw(now, self.session, token, wakes);
        });
    }

    fn release(&self, now: Instant, token: Token) {
        self.hub.with_ledger(now, |state, _| state.release(now, self.session, token));
    }

    fn poll_recv(&self, mode: AckMode, listener: Option<Listener<'_>>) -> Poll<Option<Unread>> {
        self.with_session(|session, wakes| session.poll_recv(mode, listener, wakes))
    }

    fn poll_peek(&self, listener: Listener<'_>) -> Poll<Option<Arc<Body>>> {
        self.with_session(|session, wakes| session.poll_peek(listener, wakes))
    }

    fn end_attempt(&self, unread: Unread, disposition: Disposition) -> Progress {
        let message = unread.message.clone();
        self.hub.with_state(|state, wakes| {
            let progress = state.session(self.session).end_attempt(unread, disposition, wakes);
            if progress == Progress::DeadLetter {
                state.bounce(&message, self.session, disposition.dead_letter_reason(), wakes);
            }
            progress
        })
    }

    fn poll_undelivered(&self, listener: Listener<'_>) -> Poll<Option<Undelivered>> {
        self.with_session(|session, wakes| session.poll_undelivered(listener, wakes))
    }

    fn poll_unwanted(&self, ask: &Body, listener: Option<Listener<'_>>) -> Poll<()> {
        self.with_ledger_lazy_clock(|state, _, wakes| {
            let has_ended = !state.is_open_ask_to(self.session, ask);
            state.session(self.session).poll_ending(has_ended, listener, wakes)
        })
    }

    fn poll_closed(&self, stage: Closing, listener: Option<Listener<'_>>) -> Poll<()> {
        // A hub has nothing to flush, so closing is done as soon as it has begun.
        let reached = Closing::Done;
        self.with_session(|session, wakes| session.poll_closed(stage, reached, listener, wakes))
    }

    fn forget_listener(&self, token: Token) {
        self.with_session(|session, wakes| session.forget_listener(token, wakes));
    }

    fn unread(&self) -> usize {
        self.with_session(|session, _| session.inbox().len())
    }

    fn set_status(&self, status: &str) {
        self.hub.with_state(|state, _| state.set_status(self.session, status));
    }

    fn close(&self, now: Instant) {
        self.hub.with_ledger(now, |state, wakes| state.leave(now, self.session, wakes));
    }
}

impl Drop for HubLink {
    fn drop(&mut self) {
        let member = self.hub.with_state(|state, wakes| state.remove(self.session, wakes));
        // The member may still hold wakers, which must not be dropped under the lock.
        drop(member);
    }
}
