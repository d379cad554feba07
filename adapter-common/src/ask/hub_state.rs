//! What a hub knows: the ledger, the names, and every session's state. It lives under the hub's lock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use unwedge_core::{
    Cycle, Ending, Graph, Instant, Ledger, LedgerEvent, Peer, Pool, Refusal, SessionId,
    SessionInfo, WaitId, closest_name,
};

use super::error::{AskError, JoinError, TIMED_OUT};
use super::link::{Answer, Declared, Outgoing, Recipient, Request, Response, Token, Unread};
use super::message::{Address, Body, Clock, Delivery, Id, Message, MessageId, Origin, Undelivered};
use super::session_state::{MAX_UNREAD, MAX_UNREAD_BYTES, SessionState, Topic, Wakes};

/// The session that has made a wait, and its request there.
type Tag = (SessionId, Token);

#[derive(Debug, Default)]
pub(super) struct HubState {
    ledger: Ledger<Tag>,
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
    clock: Clock,
    status: Option<String>,
    session: SessionState<WaitId>,
}

impl HubState {
    pub(super) fn join(&mut self, peer: &Arc<Peer>, clock: Clock) -> Result<SessionId, JoinError> {
        let name = peer.name().ok_or(JoinError::BlankName)?;
        if self.closed {
            return Err(JoinError::Closed);
        }
        if self.names.contains_key(&name.to_lowercase()) {
            return Err(JoinError::NameTaken { name: name.into() });
        }
        let (id, address) = (self.ledger.join(), Address(Token::fresh().0));
        self.names.extend([(name.to_lowercase(), id), (peer.id().into(), id)]);
        self.entries.insert(
            id,
            Entry {
                peer: peer.clone(),
                address,
                clock,
                status: None,
                session: SessionState::new(),
            },
        );
        Ok(id)
    }

    pub(super) fn close(&mut self, now: Instant, wakes: &mut Wakes) {
        self.closed = true;
        // Sessions first, so that every waiter hears `Closed` and none `PeerLeft`.
        self.entries.values_mut().for_each(|entry| entry.session.close(wakes));
        for id in self.ledger.sessions().collect::<Vec<_>>() {
            self.leave(now, id, wakes);
        }
    }

    /// Removes a session that nothing can look at any more. Its state is for the caller to drop,
    /// once the lock is released.
    pub(super) fn forget(
        &mut self,
        id: SessionId,
        wakes: &mut Wakes,
    ) -> Option<SessionState<WaitId>> {
        // It has normally left already. Nothing is due at time zero.
        self.leave(Instant::ZERO, id, wakes);
        self.pass_on_endings(wakes);
        while let Some(Unread { message, .. }) = self.session(id).take(|_| true) {
            self.give_up(&message, id, "its receiver left, and a hub keeps no mail", wakes);
        }
        self.entries.remove(&id).map(|entry| entry.session)
    }

    /// Ends what is due, and passes that on.
    pub(super) fn expire(&mut self, now: Instant, wakes: &mut Wakes) {
        self.ledger.handle_timeout(now);
        self.pass_on_endings(wakes);
    }

    pub(super) fn withdraw(
        &mut self,
        now: Instant,
        me: SessionId,
        token: Token,
        wakes: &mut Wakes,
    ) {
        let Some(id) = self.session(me).withdraw(token, wakes) else { return };
        if let Some(waiter) = self.ledger.waiter(id) {
            let _ = self.ledger.cancel(now, waiter, id);
        }
    }

    pub(super) fn release(&mut self, now: Instant, me: SessionId, token: Token) {
        if let Some(ask) = self.wait_of(me, token) {
            let _ = self.ledger.release(now, me, ask);
        }
    }

    /// Whether this is an ask to `me` that is still open.
    pub(super) fn is_wanted(&self, me: SessionId, ask: &Message) -> bool {
        let Origin::Hub { ask: Some(ask), to, .. } = ask.0.origin else { return false };
        to == self.entries[&me].address && self.ledger.get(ask).is_some()
    }

    pub(super) fn session(&mut self, id: SessionId) -> &mut SessionState<WaitId> {
        &mut self.entries.get_mut(&id).expect("an entry outlives its link and its waits").session
    }

    pub(super) fn set_status(&mut self, id: SessionId, status: &str) {
        self.entries.entry(id).and_modify(|entry| entry.status = Some(status.into()));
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

    pub(super) fn start(
        &mut self,
        caller: Caller<'_>,
        request: Request,
        wakes: &mut Wakes,
    ) -> Poll<Response> {
        let outcome = match request {
            _ if self.session(caller.me).is_closed() => Err(AskError::Closed),
            Request::Send(Outgoing { durable: true, .. }) => Err(AskError::Unsupported),
            Request::Send(outgoing) => match self.send(caller, outgoing, wakes) {
                Ok(Some(_)) => return Poll::Pending,
                sent => sent.map(|_| Answer::Sent(Delivery::Delivered)),
            },
            Request::Declare(declared) => self.declare(caller, &declared).map(Answer::Declared),
            Request::DeclareAny(names) => self.declare_any(caller, &names),
            Request::Block(ask) => self.block(caller, ask),
            Request::BlockAny(asks) => self.block_any(caller, &asks),
            Request::Acquire(pool, timeout) => return self.acquire(caller, &pool, timeout),
            Request::Sessions => {
                let texts = |id| [None, None, self.entries[&id].status.clone()];
                let info = |id| SessionInfo::new(self.peer(id), texts(id), None);
                Ok(Answer::Sessions(self.ledger.sessions().map(info).collect()))
            }
            Request::Graph => Ok(Answer::Graph(self.graph(caller.now))),
            Request::Status | Request::Call(_) => Err(AskError::Unsupported),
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
        let &Entry { ref peer, address, clock, ref session, .. } = &self.entries[&to];
        if answers.is_none() && session.is_full() {
            let mib = MAX_UNREAD_BYTES >> 20;
            let reason = format!(
                "{peer} is not reading: its inbox holds {MAX_UNREAD} messages or {mib} MiB"
            );
            return Err(AskError::Limit { reason });
        }
        let admitted = match (answers, outgoing.timeout) {
            (_, Some(limit)) if outgoing.released => {
                let any = outgoing.ends.and_then(|any| self.wait_of(me, any));
                self.ledger.ask_released(now, me, to, limit, (me, token)).map(Some).inspect(
                    |wait| {
                        answers.map(|(ask, _)| self.ledger.reply(now, me, ask));
                        wait.zip(any).map(|(wait, any)| self.ledger.attach(now, me, wait, any));
                    },
                )
            }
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
            clock,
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
        let Caller { now, me, token, .. } = caller;
        let (Declared::For(name) | Declared::By(name)) = declared else {
            return Err(AskError::Unsupported);
        };
        let other = self.find(name)?;
        let (from, to) =
            if matches!(declared, Declared::For(_)) { (me, other) } else { (other, me) };
        let admitted = self.ledger.declare(now, from, to, (me, token));
        self.open(caller, admitted).map(|_| self.peer(other))
    }

    fn declare_any(&mut self, caller: Caller<'_>, names: &[String]) -> Response {
        let Caller { now, me, token, .. } = caller;
        let others = names.iter().map(|name| self.find(name)).collect::<Result<Vec<_>, _>>()?;
        let admitted = self.ledger.declare_any(now, me, &others, (me, token));
        self.open_any(caller, admitted)
    }

    fn block(&mut self, Caller { now, me, .. }: Caller<'_>, ask: Token) -> Response {
        let blocked = self.wait_of(me, ask).map_or(Ok(()), |ask| self.ledger.block(now, me, ask));
        blocked.map(|()| Answer::Done).map_err(|refusal| self.explain(refusal))
    }

    fn block_any(&mut self, caller: Caller<'_>, asks: &[Token]) -> Response {
        let Caller { now, me, token, .. } = caller;
        let asks: Option<Vec<_>> = asks.iter().map(|&ask| self.wait_of(me, ask)).collect();
        let Some(asks) = asks else { return Ok(Answer::Done) };
        let admitted = self.ledger.block_any(now, me, &asks, (me, token));
        self.open_any(caller, admitted)
    }

    fn acquire(
        &mut self,
        caller: Caller<'_>,
        pool: &Pool,
        timeout: Option<Duration>,
    ) -> Poll<Response> {
        let Caller { now, me, token, .. } = caller;
        let admitted = match timeout {
            Some(timeout) => self.ledger.acquire(now, me, pool, timeout, (me, token)),
            None => self.ledger.try_acquire(now, me, pool, (me, token)),
        };
        let claim = self.open(caller, admitted)?;
        match self.ledger.claim(claim).is_some_and(|claim| claim.is_held()) {
            true => Poll::Ready(Ok(Answer::Granted)),
            false => Poll::Pending,
        }
    }

    /// Opens the caller's request, if the ledger has admitted its wait.
    fn open(
        &mut self,
        caller: Caller<'_>,
        admitted: Result<WaitId, Refusal>,
    ) -> Result<WaitId, AskError> {
        let wait = admitted.map_err(|refusal| self.explain(refusal))?;
        self.session(caller.me).open(caller.token, wait, caller.waker);
        Ok(wait)
    }

    fn open_any(&mut self, caller: Caller<'_>, admitted: Result<WaitId, Refusal>) -> Response {
        let wait = self.open(caller, admitted)?;
        let members = self.ledger.any_wait(wait).into_iter().flat_map(|wait| wait.to());
        Ok(Answer::DeclaredAny(members.map(|&id| self.peer(id)).collect()))
    }

    /// The wait of a request that has not ended.
    fn wait_of(&mut self, session: SessionId, request: Token) -> Option<WaitId> {
        self.session(session).state(request).copied()
    }

    fn explain(&self, refusal: Refusal) -> AskError {
        use Refusal::*;
        let reason = refusal.to_string();
        match refusal {
            Deadlock { cycle, dependencies, .. } => {
                let how = dependencies.into_iter().map(|it| it.map(|id| Some(self.peer(id))));
                let sessions = cycle.into_iter().map(|id| self.peer(id));
                AskError::Deadlock { cycle: Cycle::new(sessions.collect(), how.collect()) }
            }
            NoSlot => TIMED_OUT,
            InvalidPool | OtherSize { .. } => AskError::InvalidPool { reason },
            TooManyWaits | InvalidMembers | TooManyClaims | QueueFull | TooManyPools => {
                AskError::Limit { reason }
            }
            _ => AskError::Rejected { reason },
        }
    }

    pub(super) fn leave(&mut self, now: Instant, id: SessionId, wakes: &mut Wakes) {
        let peer = &self.entries[&id].peer;
        // If it has left before, its name may be another's by now.
        if self.names.remove(peer.id()).is_some() {
            self.names.remove(&peer.name().unwrap_or_default().to_lowercase());
        }
        self.session(id).close(wakes);
        self.ledger.leave(now, id);
    }

    /// Tells the sender of a plain message that `to` will not handle it.
    pub(super) fn give_up(
        &mut self,
        message: &Message,
        to: SessionId,
        reason: &str,
        wakes: &mut Wakes,
    ) {
        let Origin::Hub { asker: sender, ask: None, .. } = message.0.origin else { return };
        let news =
            Undelivered { id: message.id().clone(), to: self.peer(to), reason: reason.into() };
        if let Some(sender) = self.entries.get_mut(&sender) {
            sender.session.note_undelivered(news, wakes);
        }
    }

    pub(super) fn pass_on_endings(&mut self, wakes: &mut Wakes) {
        while let Some(ended) = self.ledger.poll_ended() {
            let (wait, &(owner, token)) = (ended.wait(), ended.wait().tag());
            self.session(wait.to()).notify(Topic::Endings, wakes);
            let error = match ended.ending() {
                Ending::TimedOut => TIMED_OUT,
                Ending::WaiterLeft => AskError::PeerLeft { peer: self.peer(wait.from()) },
                Ending::TargetLeft => AskError::PeerLeft { peer: self.peer(wait.to()) },
                // A reply and a cancel have dealt with the request already.
                _ => continue,
            };
            self.session(owner).settle(token, Err(error), wakes);
        }
        while let Some(event) = self.ledger.poll_event() {
            if let Some(((owner, token), outcome)) = self.outcome_of(event) {
                self.session(owner).settle(token, outcome, wakes);
            }
        }
    }

    fn outcome_of(&self, event: LedgerEvent<Tag>) -> Option<(Tag, Response)> {
        Some(match event {
            LedgerEvent::Granted(claim) => (*self.ledger.claim(claim)?.tag(), Ok(Answer::Granted)),
            LedgerEvent::ClaimEnded(_, Ending::TimedOut, claim) => (*claim.tag(), Err(TIMED_OUT)),
            LedgerEvent::AnyEnded(_, _, wait, Some(member)) => {
                (*wait.tag(), Err(AskError::PeerLeft { peer: self.peer(member) }))
            }
            // Withdrawing and closing have dealt with the request already.
            LedgerEvent::ClaimEnded(..) | LedgerEvent::AnyEnded(.., None) => return None,
        })
    }

    pub(super) fn graph(&self, now: Instant) -> Graph {
        let inboxes = self.entries.values().flat_map(|entry| entry.session.inbox());
        let unread = BTreeSet::from_iter(inboxes.filter_map(|message| match message.id().0 {
            Id::Local(token) => Some(Token(token)),
            Id::Wire(_) => None,
        }));
        let id = |id| Some(self.entries[&id].peer.id().into());
        let graph = Graph::of(now, &self.ledger, id, |ask| Some(!unread.contains(&ask.tag().1)));
        graph.with_sessions(self.ledger.sessions().map(|id| self.peer(id)).collect())
    }
}

/// Who makes a request, and when.
#[derive(Clone, Copy)]
pub(super) struct Caller<'a> {
    pub(super) now: Instant,
    pub(super) me: SessionId,
    pub(super) token: Token,
    pub(super) waker: &'a Waker,
}
