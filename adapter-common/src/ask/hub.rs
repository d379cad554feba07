//! The in-process hub: one lock on all its state, and each session's link to that.
//!
//! The loom tests compile this very file, so all shared state must stay behind `crate::sync`.

use std::fmt;
use std::sync::{Arc, PoisonError};
use std::task::{Poll, Waker};

use unwedge_core::session::{
    AskError, Body, Closing, Id, LoanEnd, MessageId, Progress, Request, Requester, Response,
    Taking, Token, Undelivered, Unread, Wakes,
};
use unwedge_core::{Graph, Instant, Peer, Pool, SessionId};

use super::hub_state::{Caller, HubState};
use super::link::{Clock, Link, unordered_token};
use super::members::JoinError;
use crate::sync::Mutex;

#[derive(Default)]
pub(crate) struct SharedHub(Mutex<HubState>);

/// Every handle leads here, and must not print the messages of all sessions.
impl fmt::Debug for SharedHub {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("SharedHub").finish_non_exhaustive()
    }
}

/// One session's link to the hub.
#[derive(Debug)]
pub(crate) struct HubLink {
    hub: Arc<SharedHub>,
    id: SessionId,
    peer: Arc<Peer>,
    clock: Clock,
}

impl SharedHub {
    pub(crate) fn join(
        self: &Arc<Self>,
        id: String,
        name: &str,
        clock: Clock,
    ) -> Result<HubLink, JoinError> {
        let peer = Arc::new(Peer::new(id, Some(name.trim().to_owned()), false));
        let id = self.with(|state, _| state.join(&peer))?;
        Ok(HubLink { hub: self.clone(), id, peer, clock })
    }

    pub(crate) fn graph(&self, now: Instant) -> Graph {
        self.at(now, |state, _| state.graph(now))
    }

    pub(crate) fn close(&self, now: Instant) {
        self.at(now, |state, wakes| state.close(now, wakes));
    }

    /// One atomic step. Tasks are woken after the lock is released.
    #[inline]
    fn with<T>(&self, step: impl FnOnce(&mut HubState, &mut Wakes) -> T) -> T {
        let mut wakes = Wakes::default();
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let result = step(&mut state, &mut wakes);
        drop(state);
        wakes.wake();
        result
    }

    /// A step that touches the ledger.
    #[inline]
    fn at<T>(&self, now: Instant, step: impl FnOnce(&mut HubState, &mut Wakes) -> T) -> T {
        self.with(|state, wakes| state.at(now, wakes, step))
    }
}

impl HubLink {
    /// A step that begins no wait. It reads the clock only if anything can be due.
    #[inline]
    fn now<T>(&self, step: impl FnOnce(&mut HubState, Instant, &mut Wakes) -> T) -> T {
        self.hub.with(|state, wakes| {
            let now = if state.has_deadlines() { (self.clock)() } else { Instant::ZERO };
            state.at(now, wakes, |state, wakes| step(state, now, wakes))
        })
    }
}

impl Link for HubLink {
    fn me(&self) -> &Peer {
        &self.peer
    }

    fn clock(&self) -> Clock {
        self.clock
    }

    fn token(&self) -> Token {
        unordered_token()
    }

    fn message_id(&self, token: Token) -> MessageId {
        MessageId(Id::Local(token.0))
    }

    fn submit(
        &self,
        now: Instant,
        Requester { token, task }: Requester,
        request: &mut Request,
        waker: &Waker,
    ) -> Poll<Response> {
        self.hub.at(now, |state, wakes| {
            state.start(
                Caller { now, me: self.id, token, task, waker: Some(waker) },
                request,
                wakes,
            )
        })
    }

    fn reply_at_once(
        &self,
        ask: &Body,
        failed: bool,
        text: &mut String,
    ) -> Option<Result<(), AskError>> {
        let (token, text) = (unordered_token(), std::mem::take(text));
        Some(self.now(|state, now, wakes| {
            let caller = Caller { now, me: self.id, token, task: None, waker: None };
            state.reply(caller, ask, failed, text, wakes)
        }))
    }

    fn acquire_at_once(&self, Requester { token, task }: Requester, pool: &Pool) -> bool {
        self.now(|state, now, _| {
            state.take_free_slot(Caller { now, me: self.id, token, task, waker: None }, pool)
        })
    }

    fn poll_outcome(&self, now: Instant, token: Token, waker: &Waker) -> Poll<Response> {
        self.hub.at(now, |state, wakes| state.session(self.id).poll_outcome(token, waker, wakes))
    }

    fn withdraw(&self, token: Token) {
        self.now(|state, now, wakes| state.withdraw(now, self.id, token, wakes));
    }

    fn release(&self, now: Instant, token: Token) {
        self.hub.at(now, |state, _| state.release(now, self.id, token));
    }

    fn poll_recv(&self, how: Taking, listener: Option<(Token, &Waker)>) -> Poll<Option<Unread>> {
        self.hub.with(|state, wakes| state.session(self.id).poll_recv(how, listener, wakes))
    }

    fn poll_peek(&self, listener: (Token, &Waker)) -> Poll<Option<Arc<Body>>> {
        self.hub.with(|state, wakes| state.session(self.id).poll_peek(listener, wakes))
    }

    fn end_loan(&self, unread: Unread, end: LoanEnd) -> Progress {
        let message = unread.message.clone();
        self.hub.with(|state, wakes| {
            let progress = state.session(self.id).end_loan(unread, end, wakes);
            if progress == Progress::Rejected {
                state.give_up(&message, self.id, end.reason_to_give_up(), wakes);
            }
            progress
        })
    }

    fn poll_undelivered(&self, listener: (Token, &Waker)) -> Poll<Option<Undelivered>> {
        self.hub.with(|state, wakes| state.session(self.id).poll_undelivered(listener, wakes))
    }

    fn poll_unwanted(&self, ask: &Body, listener: Option<(Token, &Waker)>) -> Poll<()> {
        self.now(|state, _, wakes| {
            let is_wanted = state.is_wanted(self.id, ask);
            state.session(self.id).poll_ending(!is_wanted, listener, wakes)
        })
    }

    fn poll_closed(&self, stage: Closing, listener: Option<(Token, &Waker)>) -> Poll<()> {
        self.hub.with(|state, wakes| {
            state.session(self.id).poll_closed(stage, Closing::Done, listener, wakes)
        })
    }

    fn forget_listener(&self, listener: Token) {
        self.hub.with(|state, wakes| state.session(self.id).forget_listener(listener, wakes));
    }

    fn unread(&self) -> usize {
        self.hub.with(|state, _| state.session(self.id).inbox().len())
    }

    fn set_status(&self, status: &str) {
        self.hub.with(|state, _| state.set_status(self.id, status));
    }

    fn close(&self, now: Instant) {
        self.hub.at(now, |state, wakes| state.leave(now, self.id, wakes));
    }
}

impl Drop for HubLink {
    fn drop(&mut self) {
        self.hub.with(|state, wakes| state.forget(self.id, wakes));
    }
}
