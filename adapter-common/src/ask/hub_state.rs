//! What a hub knows: the ledger, and its members. It lives under the hub's lock.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use unwedge_core::session::{
    Answer, AskError, Body, Delivery, Direction, Flag, Id, MAX_UNREAD, MAX_UNREAD_BYTES, MessageId,
    Origin, Outgoing, Recipient, Request, Response, SessionState, TIMED_OUT, Token, Topic,
    Undelivered, Unread, Wakes,
};
use unwedge_core::{
    Cycle, Ended, Ending, Graph, Instant, Ledger, LedgerEvent, Peer, Pool, Refusal, SessionId,
    SessionInfo, TaskKind, WaitId,
};

use super::members::{Entry, JoinError, Member, Members};

/// The session that has made a wait, and its request there.
type Tag = (SessionId, Token);

#[derive(Debug, Default)]
pub(super) struct HubState {
    /// It keeps a session for as long as `members` does, so that its place there stays its own.
    ledger: Ledger<Tag>,
    members: Members,
    closed: bool,
}

impl HubState {
    pub(super) fn join(&mut self, peer: &Arc<Peer>) -> Result<SessionId, JoinError> {
        let name = peer.name().ok_or(JoinError::BlankName)?;
        if self.closed {
            return Err(JoinError::Closed);
        }
        self.members.join(peer, name, || self.ledger.join())
    }

    pub(super) fn close(&mut self, now: Instant, wakes: &mut Wakes) {
        self.closed = true;
        let all =
            Vec::from_iter(self.ledger.sessions().filter(|&id| self.ledger.session_of(id) == id));
        // Sessions first, so that every waiter hears `Closed` and none `PeerLeft`.
        all.iter().for_each(|&id| self.members.close(id, wakes));
        all.iter().for_each(|&id| self.leave(now, id, wakes));
    }

    /// Removes a session that nothing can look at any more. Its state is for the caller to drop,
    /// once the lock is released.
    pub(super) fn forget(
        &mut self,
        id: SessionId,
        wakes: &mut Wakes,
    ) -> Option<SessionState<Entry>> {
        // It has normally left already. Nothing is due at time zero.
        self.leave(Instant::ZERO, id, wakes);
        self.pass_on_endings(wakes);
        while let Some(Unread { message, .. }) = self.session(id).take(|_| true) {
            self.give_up(&message, id, "its receiver left, and a hub keeps no mail", wakes);
        }
        self.ledger.leave(Instant::ZERO, id);
        self.members.remove(id).map(|member| member.session)
    }

    pub(super) fn has_deadlines(&self) -> bool {
        self.ledger.poll_timeout().is_some()
    }

    /// A step that touches the ledger: what is due ends first, and what it ends is passed on.
    #[inline(always)]
    pub(super) fn at<T>(
        &mut self,
        now: Instant,
        wakes: &mut Wakes,
        step: impl FnOnce(&mut Self, &mut Wakes) -> T,
    ) -> T {
        if self.ledger.poll_timeout().is_some_and(|due| due <= now) {
            self.expire(now, wakes);
        }
        let result = step(self, wakes);
        self.pass_on_endings(wakes);
        result
    }

    #[cold]
    fn expire(&mut self, now: Instant, wakes: &mut Wakes) {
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
        match self.session(me).withdraw(token, wakes) {
            Some(Entry::Wait(wait)) => {
                if let Some(waiter) = self.ledger.waiter(wait) {
                    let _ = self.ledger.cancel(now, waiter, wait);
                }
            }
            Some(Entry::Task(task)) => self.ledger.leave(now, task),
            None => {}
        }
    }

    pub(super) fn release(&mut self, now: Instant, me: SessionId, token: Token) {
        if let Some(ask) = self.wait_of(me, token)
            && let Some(asker) = self.ledger.waiter(ask)
        {
            let _ = self.ledger.release(now, asker, ask);
        }
    }

    /// Whether this is an ask to `me` that is still open.
    pub(super) fn is_wanted(&self, me: SessionId, ask: &Body) -> bool {
        let Origin::Hub { ask: Some(ask), to, .. } = ask.origin else { return false };
        to == self.members[me].address && self.ledger.get(ask).is_some()
    }

    #[inline]
    pub(super) fn session(&mut self, id: SessionId) -> &mut SessionState<Entry> {
        &mut self.members[id].session
    }

    pub(super) fn set_status(&mut self, id: SessionId, status: &str) {
        self.members[id].status = Some(status.into());
    }

    fn peer(&self, id: SessionId) -> Peer {
        Peer::clone(&self.members[id].peer)
    }

    pub(super) fn start(
        &mut self,
        caller: Caller<'_>,
        request: &mut Request,
        wakes: &mut Wakes,
    ) -> Poll<Response> {
        let outcome = match request {
            _ if self.session(caller.me).is_closed() => Err(AskError::Closed),
            Request::Send(Outgoing { durable: true, .. }) => Err(AskError::Unsupported),
            Request::Send(outgoing) => match self.send(caller, outgoing, wakes) {
                Ok(Some(_)) => return Poll::Pending,
                sent => sent.map(|_| Answer::Sent(Delivery::Delivered)),
            },
            Request::Task(kind) => return self.begin_task(caller, *kind),
            Request::Declare(direction, name) => {
                self.declare(caller, *direction, name).map(Answer::Declared)
            }
            Request::DeclareAny(names) => self.declare_any(caller, names),
            Request::Block(ask) => self.block(caller, *ask),
            Request::BlockAny(asks) => self.block_any(caller, asks),
            Request::Acquire(pool, timeout) => return self.acquire(caller, pool, *timeout),
            Request::Sessions => {
                let texts = |it: &Member| [None, None, it.status.clone()];
                let info = |it: &Member| SessionInfo::new(Peer::clone(&it.peer), texts(it), None);
                Ok(Answer::Sessions(self.members.listed().into_iter().map(info).collect()))
            }
            Request::Graph => Ok(Answer::Graph(self.graph(caller.now).into())),
            Request::Status | Request::Call(_) => Err(AskError::Unsupported),
        };
        Poll::Ready(outcome)
    }

    /// The caller's id in the ledger: that of its task, if it has one.
    #[inline]
    fn actor(&mut self, Caller { me, task, .. }: Caller<'_>) -> Result<SessionId, AskError> {
        let Some(task) = task else { return Ok(me) };
        match self.session(me).state(task) {
            Some(&mut Entry::Task(actor)) => Ok(actor),
            // Only a limit keeps a task from beginning.
            _ => Err(self.explain(Refusal::TooManyTasks)),
        }
    }

    fn begin_task(&mut self, caller: Caller<'_>, kind: TaskKind) -> Poll<Response> {
        let Caller { now, me, token, .. } = caller;
        let parent = self.actor(caller)?;
        let task = self.ledger.begin_task(now, parent, kind, (me, token));
        let task = task.map_err(|refusal| self.explain(refusal))?;
        self.session(me).open(token, Entry::Task(task), None);
        Poll::Pending
    }

    /// Delivers a message, and returns its wait if it is an ask.
    fn send(
        &mut self,
        caller: Caller<'_>,
        outgoing: &mut Outgoing,
        wakes: &mut Wakes,
    ) -> Result<Option<WaitId>, AskError> {
        let Caller { now, me, token, waker, .. } = caller;
        let actor = self.actor(caller)?;
        let route = match &outgoing.to {
            Recipient::Named(name) => {
                Route { to: self.members.find(name)?, ask: None, answers: None, failed: false }
            }
            Recipient::Asker { ask, failed } => self.route_back(me, ask, *failed)?,
        };
        let (Route { to, answers, .. }, tag) = (route, (me, token));
        self.check_room(route)?;
        let admitted = match (answers, outgoing.timeout) {
            (_, Some(limit)) if outgoing.released => {
                let any = outgoing.ends.and_then(|any| self.wait_of(me, any));
                let admitted = self.ledger.ask_released(now, actor, to, limit, tag);
                if let Ok(wait) = admitted {
                    // Each fails only if that ask, or that wait for any, has ended already.
                    if let Some((ask, _)) = answers {
                        let _ = self.ledger.reply(now, me, ask);
                    }
                    if let Some(any) = any {
                        let _ = self.ledger.attach(now, actor, wait, any);
                    }
                }
                admitted.map(Some)
            }
            (Some((ask, _)), Some(limit)) => {
                self.ledger.reply_and_ask(now, actor, ask, limit, tag).map(Some)
            }
            (Some(_), None) => unreachable!("a plain reply goes through `reply`"),
            (None, Some(limit)) => self.ledger.ask(now, actor, to, limit, tag).map(Some),
            (None, None) => Ok(None),
        };
        let wait = admitted.map_err(|refusal| self.explain(refusal))?;
        let asks = wait.zip(outgoing.timeout.map(|limit| now + limit));
        self.deliver(
            caller,
            route,
            Content { text: mem::take(&mut outgoing.text), no_wake: outgoing.no_wake, asks },
            wakes,
        );
        if let Some(wait) = wait {
            self.session(me).open(token, Entry::Wait(wait), waker);
        }
        Ok(wait)
    }

    /// Sends a reply that asks nothing, and so opens no request.
    pub(super) fn reply(
        &mut self,
        caller: Caller<'_>,
        ask: &Body,
        failed: bool,
        text: String,
        wakes: &mut Wakes,
    ) -> Result<(), AskError> {
        if self.session(caller.me).is_closed() {
            return Err(AskError::Closed);
        }
        let route = self.route_back(caller.me, ask, failed)?;
        self.check_room(route)?;
        if let Some((ask, _)) = route.answers {
            self.ledger
                .reply(caller.now, caller.me, ask)
                .map_err(|refusal| self.explain(refusal))?;
        }
        self.deliver(caller, route, Content { text, no_wake: false, asks: None }, wakes);
        Ok(())
    }

    #[inline]
    fn route_back<'a>(
        &mut self,
        me: SessionId,
        ask: &'a Body,
        failed: bool,
    ) -> Result<Route<'a>, AskError> {
        match ask.origin {
            Origin::Hub { sender: asker, ask: Some(wait), to }
                if to == self.members[me].address =>
            {
                let answers = self.ledger.get(wait).map(|open| (wait, open.tag().1));
                if answers.is_none() && self.members.present(asker).is_none() {
                    return Err(AskError::not_connected(ask.from.to_string()));
                }
                Ok(Route { to: asker, ask: Some(ask), answers, failed })
            }
            _ => Err(AskError::NotAsked),
        }
    }

    #[inline]
    fn check_room(&self, Route { to, answers, .. }: Route<'_>) -> Result<(), AskError> {
        if answers.is_some() || !self.members[to].session.is_full() {
            return Ok(());
        }
        let (peer, mib) = (&self.members[to].peer, MAX_UNREAD_BYTES >> 20);
        let reason =
            format!("{peer} is not reading: its inbox holds {MAX_UNREAD} messages or {mib} MiB");
        Err(AskError::limit(reason))
    }

    #[inline(always)]
    fn deliver(
        &mut self,
        caller: Caller<'_>,
        route: Route<'_>,
        content: Content,
        wakes: &mut Wakes,
    ) {
        let (from, (wait, due)) = (self.members[caller.me].peer.clone(), content.asks.unzip());
        let target = &mut self.members[route.to];
        if let Some(ask) = route.ask {
            ask.answered.set(true);
        }
        let message = Arc::new(Body {
            id: MessageId(Id::Local(caller.token.0)),
            from,
            text: content.text,
            attachments: Vec::new(),
            late: route.ask.is_some() && route.answers.is_none(),
            reply_to: route.ask.map(|ask| ask.id.clone()),
            failed: route.failed,
            no_wake: content.no_wake,
            due,
            answered: Flag::default(),
            origin: Origin::Hub { sender: caller.me, ask: wait, to: target.address },
        });
        match route.answers {
            Some((_, asked)) => target.session.settle(asked, Ok(Answer::Reply(message)), wakes),
            None => target.session.deliver(message, 0, wakes),
        }
    }

    fn declare(
        &mut self,
        caller: Caller<'_>,
        direction: Direction,
        name: &str,
    ) -> Result<Peer, AskError> {
        let Caller { now, me, token, .. } = caller;
        if direction == Direction::ByCall {
            return Err(AskError::Unsupported);
        }
        let other = self.members.find(name)?;
        // Nobody waits for a task but its parent.
        let (from, to) =
            if direction == Direction::For { (self.actor(caller)?, other) } else { (other, me) };
        let admitted = self.ledger.declare(now, from, to, (me, token));
        self.open(caller, admitted).map(|_| self.peer(other))
    }

    fn declare_any(&mut self, caller: Caller<'_>, names: &[String]) -> Response {
        let Caller { now, me, token, .. } = caller;
        let others =
            names.iter().map(|name| self.members.find(name)).collect::<Result<Vec<_>, _>>()?;
        let actor = self.actor(caller)?;
        let admitted = self.ledger.declare_any(now, actor, &others, (me, token));
        self.open_any(caller, admitted)
    }

    fn block(&mut self, caller: Caller<'_>, ask: Token) -> Response {
        let (actor, ask) = (self.actor(caller)?, self.wait_of(caller.me, ask));
        let blocked = ask.map_or(Ok(()), |ask| self.ledger.block(caller.now, actor, ask));
        blocked.map(|()| Answer::Done).map_err(|refusal| self.explain(refusal))
    }

    fn block_any(&mut self, caller: Caller<'_>, asks: &[Token]) -> Response {
        let Caller { now, me, token, .. } = caller;
        let asks: Option<Vec<_>> = asks.iter().map(|&ask| self.wait_of(me, ask)).collect();
        let Some(asks) = asks else { return Ok(Answer::Done) };
        let actor = self.actor(caller)?;
        let admitted = self.ledger.block_any(now, actor, &asks, (me, token));
        self.open_any(caller, admitted)
    }

    fn acquire(
        &mut self,
        caller: Caller<'_>,
        pool: &Pool,
        timeout: Option<Duration>,
    ) -> Poll<Response> {
        let Caller { now, me, token, .. } = caller;
        let actor = self.actor(caller)?;
        let admitted = match timeout {
            Some(timeout) => self.ledger.acquire(now, actor, pool, timeout, (me, token)),
            None => self.ledger.try_acquire(now, actor, pool, (me, token)),
        };
        let claim = self.open(caller, admitted)?;
        match self.ledger.claim(claim).is_some_and(|claim| claim.is_held()) {
            true => Poll::Ready(Ok(Answer::Granted)),
            false => Poll::Pending,
        }
    }

    /// Takes a slot if one is free, and tells whether it has.
    pub(super) fn take_free_slot(&mut self, caller: Caller<'_>, pool: &Pool) -> bool {
        let Caller { now, me, token, waker, .. } = caller;
        let Ok(actor) = self.actor(caller) else { return false };
        let Some(Member { session, .. }) = self.members.present(me) else { return false };
        let Ok(claim) = self.ledger.try_acquire(now, actor, pool, (me, token)) else {
            return false;
        };
        session.open(token, Entry::Wait(claim), waker);
        true
    }

    /// Opens the caller's request, if the ledger has admitted its wait.
    fn open(
        &mut self,
        caller: Caller<'_>,
        admitted: Result<WaitId, Refusal>,
    ) -> Result<WaitId, AskError> {
        let wait = admitted.map_err(|refusal| self.explain(refusal))?;
        self.session(caller.me).open(caller.token, Entry::Wait(wait), caller.waker);
        Ok(wait)
    }

    fn open_any(&mut self, caller: Caller<'_>, admitted: Result<WaitId, Refusal>) -> Response {
        let wait = self.open(caller, admitted)?;
        let members = self.ledger.any_wait(wait).into_iter().flat_map(|wait| wait.to());
        Ok(Answer::DeclaredAny(members.map(|&id| self.peer(id)).collect()))
    }

    /// The wait of a request that has not ended.
    fn wait_of(&mut self, session: SessionId, request: Token) -> Option<WaitId> {
        match self.session(session).state(request)? {
            Entry::Wait(wait) => Some(*wait),
            Entry::Task(_) => None,
        }
    }

    fn explain(&self, refusal: Refusal) -> AskError {
        use Refusal::*;
        let reason = refusal.to_string();
        match refusal {
            Deadlock { cycle, dependencies, .. } => {
                let peer = |id| Some(self.peer(id));
                AskError::deadlock(Cycle::of(&self.ledger, cycle, dependencies, peer))
            }
            NoSlot => TIMED_OUT,
            InvalidPool | OtherSize { .. } => AskError::invalid_pool(reason),
            TooManyWaits | TooManyTasks | InvalidMembers | TooManyClaims | QueueFull
            | TooManyPools => AskError::limit(reason),
            _ => AskError::rejected(reason),
        }
    }

    pub(super) fn leave(&mut self, now: Instant, id: SessionId, wakes: &mut Wakes) {
        self.members.close(id, wakes);
        self.ledger.disconnect(now, id, |_| false);
    }

    /// Tells the sender of a plain message that `to` will not handle it.
    pub(super) fn give_up(
        &mut self,
        message: &Body,
        to: SessionId,
        reason: &str,
        wakes: &mut Wakes,
    ) {
        let Origin::Hub { sender, ask: None, .. } = message.origin else { return };
        let news = Undelivered::new(message.id.clone(), self.peer(to), reason.into());
        if let Some(sender) = self.members.get_mut(sender) {
            sender.session.note_undelivered(news, wakes);
        }
    }

    #[inline(always)]
    fn pass_on_endings(&mut self, wakes: &mut Wakes) {
        while let Some(ended) = self.ledger.poll_ended() {
            self.session(ended.wait().to()).notify(Topic::Endings, wakes);
            // A reply and a cancel have dealt with the request already.
            if !matches!(ended.ending(), Ending::Replied | Ending::Cancelled) {
                self.fail_wait(&ended, wakes);
            }
        }
        while let Some(event) = self.ledger.poll_event() {
            if let Some(((owner, token), outcome)) = self.outcome_of(event) {
                self.session(owner).settle(token, outcome, wakes);
            }
        }
    }

    fn fail_wait(&mut self, ended: &Ended<Tag>, wakes: &mut Wakes) {
        let (wait, &(owner, token)) = (ended.wait(), ended.wait().tag());
        let error = match ended.ending() {
            Ending::WaiterLeft => AskError::peer_left(self.peer(wait.from())),
            Ending::TargetLeft => AskError::peer_left(self.peer(wait.to())),
            _ => TIMED_OUT,
        };
        self.session(owner).settle(token, Err(error), wakes);
    }

    fn outcome_of(&self, event: LedgerEvent<Tag>) -> Option<(Tag, Response)> {
        Some(match event {
            LedgerEvent::Granted(claim) => (*self.ledger.claim(claim)?.tag(), Ok(Answer::Granted)),
            LedgerEvent::ClaimEnded(_, Ending::TimedOut, claim) => (*claim.tag(), Err(TIMED_OUT)),
            LedgerEvent::AnyEnded(_, _, wait, Some(member)) => {
                (*wait.tag(), Err(AskError::peer_left(self.peer(member))))
            }
            // Withdrawing and closing have dealt with the request already.
            LedgerEvent::ClaimEnded(..) | LedgerEvent::AnyEnded(.., None) => return None,
        })
    }

    pub(super) fn graph(&self, now: Instant) -> Graph {
        let inboxes = self.members.iter().flat_map(|member| member.session.inbox());
        let unread = BTreeSet::from_iter(inboxes.filter_map(|unread| match unread.message.id.0 {
            Id::Local(token) => Some(Token(token)),
            Id::Wire(_) => None,
        }));
        let peer = |id| Some(self.peer(id));
        let graph = Graph::of(now, &self.ledger, peer, |ask| Some(!unread.contains(&ask.tag().1)));
        graph.with_sessions(self.members.listed().iter().map(|it| Peer::clone(&it.peer)))
    }
}

/// Who makes a request, and when.
#[derive(Clone, Copy)]
pub(super) struct Caller<'a> {
    pub(super) now: Instant,
    pub(super) me: SessionId,
    pub(super) token: Token,
    pub(super) task: Option<Token>,
    pub(super) waker: Option<&'a Waker>,
}

/// Where a message goes.
#[derive(Clone, Copy)]
struct Route<'a> {
    to: SessionId,
    /// The ask that it replies to.
    ask: Option<&'a Body>,
    /// That ask's wait and request, while they are open.
    answers: Option<(WaitId, Token)>,
    failed: bool,
}

struct Content {
    text: String,
    no_wake: bool,
    /// Its own wait and deadline, if it is an ask.
    asks: Option<(WaitId, Instant)>,
}
