//! The in-process hub: the ledger and every session's state, under one lock.
//!
//! The loom tests compile this very file, so all shared state must stay behind `crate::sync`.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};
use std::task::{Poll, Waker};

use unwedge_core::{
    Cycle, Edge, Ending, Graph, Instant, Ledger, Peer, Refusal, SessionId, SessionInfo, WaitId,
    closest_name,
};

use super::error::{AskError, JoinError};
use super::link::{
    Answer, Closing, Declared, Link, LoanEnd, Outgoing, Recipient, Request, Response, Taking,
    Token, Unread,
};
use super::message::{Address, Body, Delivery, Id, Message, MessageId, Origin, Undelivered};
use super::session_state::{MAX_UNREAD, MAX_UNREAD_BYTES, SessionState, Topic, Wakes};
use crate::sync::Mutex;

#[derive(Debug, Default)]
pub(crate) struct SharedHub(Mutex<HubState>);

#[derive(Debug, Default)]
struct HubState {
    /// A wait's tag is the session that asked or declared it, and its request there.
    ledger: Ledger<(SessionId, Token)>,
    /// An entry outlasts its session's leaving, until nothing can look at its state.
    entries: BTreeMap<SessionId, Entry>,
    /// The ids and the lower-cased names of those who have not left.
    names: BTreeMap<String, SessionId>,
    closed: bool,
}

#[derive(Debug)]
struct Entry {
    peer: Arc<Peer>,
    address: Address,
    session: SessionState<WaitId>,
}

/// One session's link to the hub.
#[derive(Debug)]
pub(crate) struct HubLink {
    hub: Arc<SharedHub>,
    id: SessionId,
    peer: Arc<Peer>,
}

impl SharedHub {
    pub(crate) fn join(self: &Arc<Self>, id: String, name: &str) -> Result<HubLink, JoinError> {
        let peer = Arc::new(Peer::new(id, Some(name.trim().to_owned()), false));
        let key = peer.name().ok_or(JoinError::BlankName)?.to_lowercase();
        self.with(|state, _| {
            if state.closed {
                return Err(JoinError::Closed);
            }
            if state.names.contains_key(&key) {
                return Err(JoinError::NameTaken { name: name.into() });
            }
            let (id, address) = (state.ledger.join(), Address(Token::fresh().0));
            state.names.extend([(key, id), (peer.id().into(), id)]);
            let entry = Entry { peer: peer.clone(), address, session: SessionState::new() };
            state.entries.insert(id, entry);
            Ok(HubLink { hub: self.clone(), id, peer })
        })
    }

    pub(crate) fn graph(&self, now: Instant) -> Graph {
        self.at(now, |state, _| state.graph(now))
    }

    pub(crate) fn close(&self, now: Instant) {
        self.at(now, |state, wakes| {
            state.closed = true;
            // Sessions first, so that every waiter hears `Closed` and none `PeerLeft`.
            state.entries.values_mut().for_each(|entry| entry.session.close(wakes));
            for id in state.ledger.sessions().collect::<Vec<_>>() {
                state.leave(now, id, wakes);
            }
        });
    }

    /// One atomic step. Tasks are woken after the lock is released.
    fn with<T>(&self, step: impl FnOnce(&mut HubState, &mut Wakes) -> T) -> T {
        let mut wakes = Wakes::default();
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let result = step(&mut state, &mut wakes);
        drop(state);
        wakes.wake();
        result
    }

    /// A step that touches the ledger: what is due ends first, and what it ends is passed on.
    fn at<T>(&self, now: Instant, step: impl FnOnce(&mut HubState, &mut Wakes) -> T) -> T {
        self.with(|state, wakes| {
            state.ledger.handle_timeout(now);
            state.pass_on_endings(wakes);
            let result = step(state, wakes);
            state.pass_on_endings(wakes);
            result
        })
    }
}

impl HubState {
    fn session(&mut self, id: SessionId) -> &mut SessionState<WaitId> {
        &mut self.entries.get_mut(&id).expect("an entry outlives its link and its waits").session
    }

    fn peer(&self, id: SessionId) -> Peer {
        Peer::clone(&self.entries[&id].peer)
    }

    fn find(&self, name: &str) -> Result<SessionId, AskError> {
        let found = self.names.get(name).or_else(|| self.names.get(&name.trim().to_lowercase()));
        found.copied().ok_or_else(|| {
            let names = self.ledger.sessions().filter_map(|id| self.entries[&id].peer.name());
            let suggestion = closest_name(name, names).map(Into::into);
            AskError::NotFound { name: name.into(), suggestion }
        })
    }

    fn start(&mut self, caller: Caller<'_>, request: Request, wakes: &mut Wakes) -> Poll<Response> {
        let outcome = match request {
            _ if self.session(caller.me).is_closed() => Err(AskError::Closed),
            Request::Send(Outgoing { durable: true, .. }) => Err(AskError::Unsupported),
            Request::Send(outgoing) => match self.send(caller, outgoing, wakes) {
                Ok(Some(_)) => return Poll::Pending,
                sent => sent.map(|_| Answer::Sent(Delivery::Delivered)),
            },
            Request::Declare(declared) => self.declare(caller, &declared).map(Answer::Declared),
            Request::Sessions => {
                let info = |id| SessionInfo::new(self.peer(id), Default::default(), None);
                Ok(Answer::Sessions(self.ledger.sessions().map(info).collect()))
            }
            Request::Graph => Ok(Answer::Graph(self.graph(caller.now))),
            Request::Status => Err(AskError::Unsupported),
        };
        Poll::Ready(outcome)
    }

    /// Delivers a message, and returns its wait if it is an ask.
    fn send(
        &mut self,
        caller: Caller<'_>,
        outgoing: Outgoing,
        wakes: &mut Wakes,
    ) -> Result<Option<WaitId>, AskError> {
        let Caller { now, me, token, waker } = caller;
        let (to, answers, reply_to, failed) = match outgoing.to {
            Recipient::Named(name) => (self.find(&name)?, None, None, false),
            Recipient::Asker { ask, failed } => match ask.0.origin {
                Origin::Hub { asker, ask: Some(wait), to } if to == self.entries[&me].address => {
                    if self.entries.get(&asker).is_none_or(|entry| entry.session.is_closed()) {
                        return Err(AskError::NotConnected { name: ask.from().to_string() });
                    }
                    let open = self.ledger.get(wait).map(|open| (wait, open.tag().1));
                    (asker, open, Some(ask.id().clone()), failed)
                }
                _ => return Err(AskError::NotAsked),
            },
        };
        let Entry { peer, address, session } = &self.entries[&to];
        let address = *address;
        if answers.is_none() && session.is_full() {
            let mib = MAX_UNREAD_BYTES >> 20;
            let reason = format!(
                "{peer} is not reading: its inbox holds {MAX_UNREAD} messages or {mib} MiB"
            );
            return Err(AskError::Limit { reason });
        }
        let admitted = match (answers, outgoing.timeout) {
            (Some((ask, _)), Some(limit)) => {
                self.ledger.reply_and_ask(now, me, ask, limit, (me, token)).map(Some)
            }
            (Some((ask, _)), None) => self.ledger.reply(now, me, ask).map(|()| None),
            (None, Some(limit)) => self.ledger.ask(now, me, to, limit, (me, token)).map(Some),
            (None, None) => Ok(None),
        };
        let wait = admitted.map_err(|refusal| self.explain(refusal))?;
        let message = Message::new(Body {
            id: MessageId(Id::Local(token.0)),
            from: self.entries[&me].peer.clone(),
            text: outgoing.text,
            attachments: Vec::new(),
            late: reply_to.is_some() && answers.is_none(),
            reply_to,
            failed,
            no_wake: outgoing.no_wake,
            attempts: 0,
            due: outgoing.timeout.map(|limit| now + limit),
            origin: Origin::Hub { asker: me, ask: wait, to: address },
        });
        match answers {
            Some((_, asked)) => self.session(to).settle(asked, Ok(Answer::Reply(message)), wakes),
            None => self.session(to).deliver(message, wakes),
        }
        if let Some(wait) = wait {
            self.session(me).open(token, wait, waker);
        }
        Ok(wait)
    }

    fn declare(&mut self, caller: Caller<'_>, declared: &Declared) -> Result<Peer, AskError> {
        let Caller { now, me, token, waker } = caller;
        let (Declared::For(name) | Declared::By(name)) = declared;
        let other = self.find(name)?;
        let (from, to) =
            if matches!(declared, Declared::For(_)) { (me, other) } else { (other, me) };
        let wait =
            self.ledger.declare(now, from, to, (me, token)).map_err(|why| self.explain(why))?;
        self.session(me).open(token, wait, waker);
        Ok(self.peer(other))
    }

    fn explain(&self, refusal: Refusal) -> AskError {
        match refusal {
            Refusal::Deadlock { cycle, .. } => {
                let cycle = Cycle::new(cycle.into_iter().map(|id| self.peer(id)).collect());
                AskError::Deadlock { cycle }
            }
            Refusal::TooManyWaits => AskError::Limit { reason: refusal.to_string() },
            _ => AskError::Rejected { reason: refusal.to_string() },
        }
    }

    fn leave(&mut self, now: Instant, id: SessionId, wakes: &mut Wakes) {
        let peer = &self.entries[&id].peer;
        // If it has left before, its name may be another's by now.
        if self.names.remove(peer.id()).is_some() {
            self.names.remove(&peer.name().unwrap_or_default().to_lowercase());
        }
        self.session(id).close(wakes);
        self.ledger.leave(now, id);
    }

    /// Tells the sender of a plain message that `to` will not handle it.
    fn give_up(&mut self, message: &Message, to: SessionId, reason: &str, wakes: &mut Wakes) {
        let Origin::Hub { asker: sender, ask: None, .. } = message.0.origin else { return };
        let news =
            Undelivered { id: message.id().clone(), to: self.peer(to), reason: reason.into() };
        if let Some(sender) = self.entries.get_mut(&sender) {
            sender.session.note_undelivered(news, wakes);
        }
    }

    fn pass_on_endings(&mut self, wakes: &mut Wakes) {
        while let Some(ended) = self.ledger.poll_ended() {
            let (wait, &(owner, token)) = (ended.wait(), ended.wait().tag());
            self.session(wait.to()).notify(Topic::Endings, wakes);
            let error = match (ended.ending(), wait.deadline()) {
                (Ending::TimedOut, Some(due)) => {
                    AskError::TimedOut { after: due.duration_since(wait.since()) }
                }
                (Ending::WaiterLeft, _) => AskError::PeerLeft { peer: self.peer(wait.from()) },
                (Ending::TargetLeft, _) => AskError::PeerLeft { peer: self.peer(wait.to()) },
                // A reply and a cancel have dealt with the request already.
                _ => continue,
            };
            self.session(owner).settle(token, Err(error), wakes);
        }
    }

    fn graph(&self, now: Instant) -> Graph {
        let id = |session| self.entries[&session].peer.id();
        let blocking = self.ledger.waits().filter(|(_, wait)| wait.is_blocking());
        let edges = blocking.map(|(_, wait)| Edge::new(now, wait, id(wait.from()), id(wait.to())));
        Graph::new(self.ledger.sessions().map(|id| self.peer(id)).collect(), edges.collect())
    }
}

/// Who makes a request, and when.
#[derive(Clone, Copy)]
struct Caller<'a> {
    now: Instant,
    me: SessionId,
    token: Token,
    waker: &'a Waker,
}

impl Link for HubLink {
    fn me(&self) -> &Peer {
        &self.peer
    }

    fn message_id(&self, token: Token) -> MessageId {
        MessageId(Id::Local(token.0))
    }

    fn submit(
        &self,
        now: Instant,
        token: Token,
        request: Request,
        waker: &Waker,
    ) -> Poll<Response> {
        self.hub.at(now, |state, wakes| {
            state.start(Caller { now, me: self.id, token, waker }, request, wakes)
        })
    }

    fn poll_outcome(&self, now: Instant, token: Token, waker: &Waker) -> Poll<Response> {
        self.hub.at(now, |state, wakes| state.session(self.id).poll_outcome(token, waker, wakes))
    }

    fn withdraw(&self, now: Instant, token: Token) {
        self.hub.at(now, |state, wakes| {
            let Some(id) = state.session(self.id).withdraw(token, wakes) else { return };
            if let Some(waiter) = state.ledger.get(id).map(|wait| wait.from()) {
                let _ = state.ledger.cancel(now, waiter, id);
            }
        });
    }

    fn release(&self, now: Instant, token: Token) {
        self.hub.at(now, |state, _| {
            if let Some(&mut ask) = state.session(self.id).state(token) {
                let _ = state.ledger.release(now, self.id, ask);
            }
        });
    }

    fn poll_recv(&self, _: Taking, listener: Option<(Token, &Waker)>) -> Poll<Option<Unread>> {
        self.hub.with(|state, wakes| state.session(self.id).poll_recv(listener, wakes))
    }

    fn end_loan(&self, unread: Unread, end: LoanEnd) {
        const TOO_OFTEN: &str = "it was taken too often and never acknowledged";
        self.hub.with(|state, wakes| match end {
            LoanEnd::Handled => {}
            LoanEnd::Returned => state.session(self.id).put_back(unread, wakes),
            LoanEnd::GivenUp => state.give_up(&unread.message, self.id, TOO_OFTEN, wakes),
        });
    }

    fn poll_undelivered(&self, listener: (Token, &Waker)) -> Poll<Option<Undelivered>> {
        self.hub.with(|state, wakes| state.session(self.id).poll_undelivered(listener, wakes))
    }

    fn poll_unwanted(&self, now: Instant, ask: &Message, listener: (Token, &Waker)) -> Poll<()> {
        self.hub.at(now, |state, wakes| match ask.0.origin {
            Origin::Hub { ask: Some(ask), to, .. }
                if to == state.entries[&self.id].address && state.ledger.get(ask).is_some() =>
            {
                state.session(self.id).listen(Topic::Endings, listener, wakes)
            }
            _ => Poll::Ready(()),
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
        self.hub.with(|state, _| state.session(self.id).unread())
    }

    fn close(&self, now: Instant) {
        self.hub.at(now, |state, wakes| state.leave(now, self.id, wakes));
    }
}

impl Drop for HubLink {
    fn drop(&mut self) {
        self.hub.with(|state, wakes| {
            // It has normally left already. Nothing is due at time zero.
            state.leave(Instant::ZERO, self.id, wakes);
            state.pass_on_endings(wakes);
            while let Some(Unread { message, .. }) = state.session(self.id).take(|_| true) {
                state.give_up(
                    &message,
                    self.id,
                    "its receiver left, and a hub keeps no mail",
                    wakes,
                );
            }
            state.entries.remove(&self.id)
        });
    }
}
