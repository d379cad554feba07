//! The ledger: the waits among sessions, kept free of deadlock.

mod any;
mod deadlines;
mod edges;
mod index;
mod pools;
mod search;
mod slab;
mod stuck;
mod tasks;
mod types;

use alloc::collections::{BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

pub use any::AnyWait;
pub use pools::Claim;
pub use tasks::TaskKind;
pub use types::*;

use self::any::AnyWaits;
use self::edges::{Edges, End};
use self::pools::Pools;
use self::slab::Key;
use self::stuck::{Awaited, Stuck, Waits};
use self::tasks::Tasks;
use crate::{Instant, Pool};

/// The waits among a set of sessions, kept free of deadlock.
///
/// A session is blocked until all of its waits are satisfied. One that is not blocked is assumed to
/// finish: to answer, and to give back its slots. A wait is refused for deadlock exactly when it
/// would leave some session unable to finish.
///
/// A session that does several things at once has a [task](Self::begin_task) for each. A task has
/// an id like a session's, under which it waits and holds slots.
///
/// An id means something only to the ledger that has issued it, and to later clones of that.
///
/// Each admitted wait ends exactly once, with the tag `T` that it was given: an ask or a declared
/// wait in [`poll_ended`](Self::poll_ended), and any other in [`poll_event`](Self::poll_event).
///
/// ```
/// use core::time::Duration;
/// use unwedge_core::{Instant, Ledger, Refusal};
///
/// let (mut ledger, now, minute) = (Ledger::new(), Instant::ZERO, Duration::from_secs(60));
/// let (a, b) = (ledger.join(), ledger.join());
/// let ask = ledger.ask(now, a, b, minute, ())?;
///
/// let refusal = ledger.ask(now, b, a, minute, ()).unwrap_err();
/// assert!(matches!(refusal, Refusal::Deadlock { cycle, .. } if cycle == [b, a]));
///
/// ledger.reply(now, b, ask)?;
/// ledger.ask(now, b, a, minute, ())?;
/// # Ok::<(), Refusal>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ledger<T = ()> {
    edges: Edges<T>,
    any: AnyWaits<T>,
    pools: Pools<T>,
    tasks: Tasks,
    ended: VecDeque<Ended<T>>,
    events: VecDeque<LedgerEvent<T>>,
    next_session: u64,
    next_wait: u64,
}

/// What has become of a claim, or of a wait for any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LedgerEvent<T> {
    /// This claim has left the queue, and has its slot.
    Granted(WaitId),
    /// This claim has ended, in the queue or with its slot.
    ClaimEnded(WaitId, Ending, Claim<T>),
    /// This wait for any has ended, with the member whose leaving or whose ask has ended it, if any.
    AnyEnded(WaitId, Ending, AnyWait<T>, Option<SessionId>),
}

impl<T> Default for Ledger<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Ledger<T> {
    /// A ledger with no sessions.
    pub const fn new() -> Self {
        Self {
            edges: Edges::new(),
            any: AnyWaits::new(),
            pools: Pools::new(),
            tasks: Tasks::new(),
            ended: VecDeque::new(),
            events: VecDeque::new(),
            next_session: 0,
            next_wait: 0,
        }
    }

    /// Adds a session.
    pub fn join(&mut self) -> SessionId {
        self.edges.join(take_serial(&mut self.next_session))
    }

    /// Adds a task to the session of `parent`, which is a session or another task. If it is awaited,
    /// `parent` has a declared wait for it, with this `tag`. [`leave`](Self::leave) ends it.
    ///
    /// ```
    /// use core::time::Duration;
    /// use unwedge_core::{Instant, Ledger, Pool, Refusal, TaskKind};
    ///
    /// let (mut ledger, now, minute) = (Ledger::new(), Instant::ZERO, Duration::from_secs(60));
    /// let (agent, lock) = (ledger.join(), Pool::lock("git"));
    /// for _ in 0..4 {
    ///     let tool_call = ledger.begin_task(now, agent, TaskKind::Awaited, ())?;
    ///     ledger.acquire(now, tool_call, &lock, minute, ())?; // They take turns.
    /// }
    /// # Ok::<(), Refusal>(())
    /// ```
    pub fn begin_task(
        &mut self,
        now: Instant,
        parent: SessionId,
        kind: TaskKind,
        tag: T,
    ) -> Result<SessionId, Refusal> {
        self.handle_timeout(now);
        self.check_known(parent)?;
        let session = self.session_of(parent);
        if self.tasks.count(session) >= MAX_WAITS {
            return Err(Refusal::TooManyTasks);
        }
        if kind == TaskKind::Awaited {
            self.check_room_for_wait(parent)?;
        }
        let task = self.join();
        self.tasks.insert(task, session);
        if kind == TaskKind::Awaited {
            // A new task waits for nothing, so this closes no cycle.
            let serial = take_serial(&mut self.next_wait);
            self.edges.insert(serial, Wait::declared(parent, task, now, tag));
        }
        Ok(task)
    }

    /// The session that a task belongs to. A session is its own.
    #[inline]
    pub fn session_of(&self, actor: SessionId) -> SessionId {
        self.tasks.session_of(actor)
    }

    /// Who waits for `task`, if it is an awaited task.
    pub(crate) fn parent_of(&self, task: SessionId) -> Option<SessionId> {
        if self.session_of(task) == task {
            return None;
        }
        self.edges.of(task, End::To).next().map(|(_, wait)| wait.from)
    }

    /// Removes a session with its tasks, or one task. Their waits end in both directions, and their
    /// slots are freed.
    pub fn leave(&mut self, now: Instant, session: SessionId) {
        self.disconnect(now, session, |_| false);
        self.remove(session);
    }

    /// Notes that a session lost its connection but may come back. Its tasks, and its own waits and
    /// claims, end. The waits on it end too, but for the asks and declared waits that `spare` keeps.
    pub fn disconnect(
        &mut self,
        now: Instant,
        session: SessionId,
        mut spare: impl FnMut(&Wait<T>) -> bool,
    ) {
        self.handle_timeout(now);
        if !self.edges.has(session) {
            return;
        }
        let tasks = Vec::from_iter(self.tasks.of(session));
        let actors = || tasks.iter().copied().chain([session]);

        let (mut own, mut others, mut claims) = (Vec::new(), Vec::new(), Vec::new());
        for actor in actors() {
            own.extend(self.edges.of(actor, End::From).map(|(id, _)| id));
            for (id, wait) in self.edges.of(actor, End::To) {
                if actor != session || !spare(wait) {
                    others.push(id);
                }
            }
            claims.extend(self.pools.of(actor).map(|(id, claim)| (claim.is_held(), id)));
            while let Some(id) = self.any.by_waiter().first(actor) {
                self.end_any(id, Ending::WaiterLeft, None);
            }
        }
        for actor in actors() {
            while let Some(id) = self.any.by_member().first(actor) {
                self.end_any(id, Ending::TargetLeft, Some(actor));
            }
        }
        for id in own {
            self.end(id, Ending::WaiterLeft);
        }
        for id in others {
            self.end(id, Ending::TargetLeft);
        }
        // Those in a queue go first, or they would be granted the slots of the others.
        claims.sort_unstable();
        for (_, id) in claims {
            self.end_claim(id, Ending::WaiterLeft);
        }
        for task in tasks {
            self.remove(task);
        }
    }

    fn remove(&mut self, actor: SessionId) {
        self.tasks.remove(actor);
        self.edges.leave(actor);
    }

    /// Blocks `from` on `to` until a reply, or for `timeout` at most.
    pub fn ask(
        &mut self,
        now: Instant,
        from: SessionId,
        to: SessionId,
        timeout: Duration,
        tag: T,
    ) -> Result<WaitId, Refusal> {
        self.handle_timeout(now);
        self.admit(Wait::ask(from, to, now, now + timeout, tag), None)
    }

    /// Opens an ask that is [released](Self::release) from the start, and so cannot deadlock.
    pub fn ask_released(
        &mut self,
        now: Instant,
        from: SessionId,
        to: SessionId,
        timeout: Duration,
        tag: T,
    ) -> Result<WaitId, Refusal> {
        self.handle_timeout(now);
        self.admit(Wait::ask(from, to, now, now + timeout, tag).released(), None)
    }

    /// Blocks `from` on `to` with no deadline and no reply, as a parent is blocked on its child.
    pub fn declare(
        &mut self,
        now: Instant,
        from: SessionId,
        to: SessionId,
        tag: T,
    ) -> Result<WaitId, Refusal> {
        self.handle_timeout(now);
        self.admit(Wait::declared(from, to, now, tag), None)
    }

    /// Ends an ask with its target's reply.
    pub fn reply(&mut self, now: Instant, by: SessionId, ask: WaitId) -> Result<(), Refusal> {
        self.handle_timeout(now);
        self.answerable(by, ask)?;
        self.end(ask, Ending::Replied);
        Ok(())
    }

    /// Replies to an ask and asks its asker's session in return, or does neither.
    pub fn reply_and_ask(
        &mut self,
        now: Instant,
        by: SessionId,
        ask: WaitId,
        timeout: Duration,
        tag: T,
    ) -> Result<WaitId, Refusal> {
        self.handle_timeout(now);
        let asker = self.answerable(by, ask)?;
        let id = self.admit(Wait::ask(by, asker, now, now + timeout, tag), Some(ask))?;
        self.end(ask, Ending::Replied);
        Ok(id)
    }

    /// Ends any wait at its waiter's wish, or gives a slot back.
    pub fn cancel(&mut self, now: Instant, by: SessionId, wait: WaitId) -> Result<(), Refusal> {
        self.handle_timeout(now);
        if self.waiter(wait).ok_or(Refusal::NotOpen)? != by {
            return Err(Refusal::WrongSession);
        }
        self.end(wait, Ending::Cancelled);
        self.end_any(wait, Ending::Cancelled, None);
        self.end_claim(wait, Ending::Cancelled);
        Ok(())
    }

    /// Removes an ask's edge, since its asker is no longer blocked. The ask itself stays open.
    pub fn release(&mut self, now: Instant, by: SessionId, ask: WaitId) -> Result<(), Refusal> {
        self.handle_timeout(now);
        self.own_ask(by, ask)?;
        self.edges.set_blocking(ask, false);
        Ok(())
    }

    /// Gives a released ask its edge again. If that is refused, the ask stays open and released.
    pub fn block(&mut self, now: Instant, by: SessionId, ask: WaitId) -> Result<(), Refusal> {
        self.handle_timeout(now);
        let &Wait { from, to, .. } = self.own_ask(by, ask)?;
        self.check(from, Awaited::One(to, EdgeKind::Ask), None)?;
        self.edges.set_blocking(ask, true);
        Ok(())
    }

    /// Blocks `from` until any of `to` is done. It ends as soon as one of them leaves, since the rest
    /// could be stuck; to wait on for those, declare it again.
    pub fn declare_any(
        &mut self,
        now: Instant,
        from: SessionId,
        to: &[SessionId],
        tag: T,
    ) -> Result<WaitId, Refusal> {
        self.handle_timeout(now);
        if !(1..=MAX_MEMBERS).contains(&to.len()) {
            return Err(Refusal::InvalidMembers);
        }
        to.iter().chain([&from]).try_for_each(|&session| self.check_known(session))?;
        let mut seen = BTreeSet::new();
        let to = Vec::from_iter(to.iter().copied().filter(|&member| seen.insert(member)));
        self.check(from, Awaited::Any(&to), None)?;
        if self.any.by_waiter().count(from) >= MAX_WAITS {
            return Err(Refusal::TooManyWaits);
        }
        let id = WaitId(Key::without_place(take_serial(&mut self.next_wait)));
        self.any.insert(id, AnyWait::new(from, to, now, tag));
        Ok(id)
    }

    /// Has a wait for any end in the same step as an ask does, and in the same way. To ask several
    /// for the first answer, declare the wait, and attach a released ask to each member.
    pub fn attach(
        &mut self,
        now: Instant,
        by: SessionId,
        ask: WaitId,
        any: WaitId,
    ) -> Result<(), Refusal> {
        self.handle_timeout(now);
        self.own_ask(by, ask)?;
        if self.any_wait(any).ok_or(Refusal::NotOpen)?.from() != by {
            return Err(Refusal::WrongSession);
        }
        self.any.attach(any, ask);
        Ok(())
    }

    /// Blocks `by` until any of its open `asks` ends: a wait for any of their targets, with each
    /// ask attached.
    pub fn block_any(
        &mut self,
        now: Instant,
        by: SessionId,
        asks: &[WaitId],
        tag: T,
    ) -> Result<WaitId, Refusal> {
        self.handle_timeout(now);
        let targets = asks.iter().map(|&ask| Ok(self.own_ask(by, ask)?.to));
        let targets = targets.collect::<Result<Vec<_>, _>>()?;
        let id = self.declare_any(now, by, &targets, tag)?;
        asks.iter().for_each(|&ask| self.any.attach(id, ask));
        Ok(id)
    }

    /// Claims a slot of `pool`. If one is free, the claim [is held](Claim::is_held) at once.
    /// Otherwise `by` is blocked in the pool's queue until [`LedgerEvent::Granted`], or for `timeout`
    /// at most. [`cancel`](Self::cancel) ends the claim either way.
    ///
    /// ```
    /// use core::time::Duration;
    /// use unwedge_core::{Instant, Ledger, LedgerEvent, Pool, Refusal};
    ///
    /// let (mut ledger, now, minute) = (Ledger::new(), Instant::ZERO, Duration::from_secs(60));
    /// let (a, b, lock) = (ledger.join(), ledger.join(), Pool::lock("db"));
    /// let held = ledger.acquire(now, a, &lock, minute, ())?;
    /// let queued = ledger.acquire(now, b, &lock, minute, ())?;
    /// assert!(matches!(ledger.ask(now, a, b, minute, ()), Err(Refusal::Deadlock { .. })));
    ///
    /// ledger.cancel(now, a, held)?;
    /// assert_eq!(ledger.poll_event(), Some(LedgerEvent::Granted(queued)));
    /// # Ok::<(), Refusal>(())
    /// ```
    pub fn acquire(
        &mut self,
        now: Instant,
        by: SessionId,
        pool: &Pool,
        timeout: Duration,
        tag: T,
    ) -> Result<WaitId, Refusal> {
        let deadline = match self.can_grant(now, by, pool)? {
            true => None,
            false => self.check(by, Awaited::Slot(pool), None).map(|()| Some(now + timeout))?,
        };
        Ok(self.add_claim(Claim::new(by, pool, deadline, tag)))
    }

    /// Takes a slot of `pool` if that needs no waiting. Otherwise it is [`Refusal::NoSlot`].
    pub fn try_acquire(
        &mut self,
        now: Instant,
        by: SessionId,
        pool: &Pool,
        tag: T,
    ) -> Result<WaitId, Refusal> {
        match self.can_grant(now, by, pool)? {
            true => Ok(self.add_claim(Claim::new(by, pool, None, tag))),
            false => Err(Refusal::NoSlot),
        }
    }

    /// Grants no slot before `until`, so that the holders of an earlier ledger's can reclaim them.
    pub fn pause_grants(&mut self, until: Instant) {
        self.pools.set_paused_until(Some(until));
    }

    /// Takes a slot ahead of the queue, while grants are paused. Like any admission, it is refused
    /// if it would deadlock. The first holder's size for the pool beats that of its queue.
    pub fn reclaim(
        &mut self,
        now: Instant,
        by: SessionId,
        pool: &Pool,
        tag: T,
    ) -> Result<WaitId, Refusal> {
        self.handle_timeout(now);
        self.check_known(by)?;
        self.pools.paused_until().ok_or(Refusal::NotPaused)?;
        let mut is_free = self.pools.check(by, pool);
        if matches!(is_free, Err(Refusal::OtherSize { .. })) && self.pools.held(pool).is_empty() {
            let queue = Vec::from_iter(self.pools.queue(pool).map(|(id, _)| id));
            queue.into_iter().for_each(|id| self.end_claim(id, Ending::OtherSize));
            is_free = self.pools.check(by, pool);
        }
        if !is_free? {
            return Err(Refusal::NoSlot);
        }
        let id = self.pools.insert(self.next_wait, Claim::new(by, pool, None, tag));
        let verdict = Stuck::behind(by, self.view(None)).admit_open_waits();
        verdict.inspect_err(|_| _ = self.pools.remove(id))?;
        take_serial(&mut self.next_wait);
        Ok(id)
    }

    /// Makes a slot that is held another's, with no turn for its queue. Like any admission, that is
    /// refused if it would deadlock.
    pub fn hand_over(&mut self, now: Instant, claim: WaitId, to: SessionId) -> Result<(), Refusal> {
        self.handle_timeout(now);
        self.check_known(to)?;
        let holder = self.claim(claim).filter(|it| it.is_held()).ok_or(Refusal::NotOpen)?.session();
        if self.pools.of(to).len() >= MAX_WAITS {
            return Err(Refusal::TooManyClaims);
        }
        self.pools.set_session(claim, to);
        // One that waits for nothing finishes, however many depend on it.
        if self.view(None).awaited_by(to).next().is_none() {
            return Ok(());
        }
        let verdict = Stuck::behind(to, self.view(None)).admit_open_waits();
        if verdict.is_err() {
            self.pools.set_session(claim, holder);
        }
        verdict
    }

    /// Ends the asks and the queued claims whose deadline has come, and then a pause that is over.
    #[inline]
    pub fn handle_timeout(&mut self, now: Instant) {
        let is_due = |due: &Instant| now >= *due;
        // Every command comes through here, and this is cheaper than finding the earliest.
        let waits = [self.edges.next_deadline(), self.pools.next_deadline()];
        if waits.iter().any(|it| it.is_some_and(|(due, _)| is_due(&due))) || self.is_paused() {
            self.expire(is_due);
        }
    }

    #[cold]
    fn expire(&mut self, is_due: impl Fn(&Instant) -> bool) {
        while let Some((_, id)) = self.edges.next_deadline().filter(|(due, _)| is_due(due)) {
            self.end(id, Ending::TimedOut);
        }
        while let Some((_, id)) = self.pools.next_deadline().filter(|(due, _)| is_due(due)) {
            self.end_claim(id, Ending::TimedOut);
        }
        if self.pools.paused_until().as_ref().is_some_and(is_due) {
            self.pools.set_paused_until(None);
            Vec::from_iter(self.pools.all().cloned()).iter().for_each(|it| self.grant(it));
        }
    }

    /// The earliest deadline.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let earlier =
            |one: Option<Instant>, other| one.zip(other).map(|(a, b)| a.min(b)).or(one).or(other);
        let [asks, claims] = [self.edges.next_deadline(), self.pools.next_deadline()];
        earlier(earlier(asks.map(|it| it.0), claims.map(|it| it.0)), self.pools.paused_until())
    }

    /// The next ask or declared wait that has ended.
    pub fn poll_ended(&mut self) -> Option<Ended<T>> {
        self.ended.pop_front()
    }

    /// The next thing that has become of a claim, or of a wait for any.
    pub fn poll_event(&mut self) -> Option<LedgerEvent<T>> {
        self.events.pop_front()
    }

    /// The session that is blocked in an open wait of any kind, or that has a claim.
    pub fn waiter(&self, wait: WaitId) -> Option<SessionId> {
        let any = || self.any_wait(wait).map(AnyWait::from);
        self.get(wait).map(Wait::from).or_else(any).or_else(|| self.claim(wait).map(Claim::session))
    }

    /// An open ask or declared wait.
    pub fn get(&self, wait: WaitId) -> Option<&Wait<T>> {
        self.edges.get(wait)
    }

    /// The open asks and declared waits, oldest first. The blocking ones are the edges of the graph.
    pub fn waits(&self) -> impl ExactSizeIterator<Item = (WaitId, &Wait<T>)> {
        self.edges.all()
    }

    /// The open waits for any, oldest first.
    pub fn any_waits(&self) -> impl ExactSizeIterator<Item = (WaitId, &AnyWait<T>)> {
        self.any.all().iter().map(|(&id, wait)| (id, wait))
    }

    /// An open wait for any.
    pub fn any_wait(&self, wait: WaitId) -> Option<&AnyWait<T>> {
        self.any.all().get(&wait)
    }

    /// An open claim.
    pub fn claim(&self, claim: WaitId) -> Option<&Claim<T>> {
        self.pools.get(claim)
    }

    /// The pools that are in use, by name, each with its claims: those held, then its queue.
    pub fn pools(&self) -> impl ExactSizeIterator<Item = (&Pool, impl Iterator<Item = &Claim<T>>)> {
        self.pools.all().map(|pool| {
            let queue = self.pools.queue(pool).map(|(_, claim)| claim);
            (pool, self.pools.held(pool).into_iter().chain(queue))
        })
    }

    /// The size with which the pool of this name is in use.
    pub fn size_of(&self, pool: &Pool) -> Option<usize> {
        self.pools.in_use(pool).map(Pool::slots)
    }

    /// Whether grants are paused.
    pub fn is_paused(&self) -> bool {
        self.pools.paused_until().is_some()
    }

    /// The sessions and their tasks, oldest first.
    pub fn sessions(&self) -> impl ExactSizeIterator<Item = SessionId> {
        self.edges.sessions()
    }

    /// The asker's session, if `by` may answer `ask`: it is the target, or one of that one's tasks.
    #[inline]
    fn answerable(&self, by: SessionId, ask: WaitId) -> Result<SessionId, Refusal> {
        let wait = self.get(ask).ok_or(Refusal::NotOpen)?;
        wait.check_ask(wait.to == by || wait.to == self.session_of(by))?;
        Ok(self.session_of(wait.from))
    }

    fn own_ask(&self, by: SessionId, ask: WaitId) -> Result<&Wait<T>, Refusal> {
        let wait = self.get(ask).ok_or(Refusal::NotOpen)?;
        wait.check_ask(wait.from == by).map(|()| wait)
    }

    fn check_known(&self, session: SessionId) -> Result<(), Refusal> {
        if self.edges.has(session) { Ok(()) } else { Err(Refusal::UnknownSession) }
    }

    #[inline]
    fn check_room_for_wait(&self, from: SessionId) -> Result<(), Refusal> {
        if self.edges.of(from, End::From).len() >= MAX_WAITS {
            return Err(Refusal::TooManyWaits);
        }
        Ok(())
    }

    /// Whether `by` can have a slot without waiting, if it may claim one at all.
    fn can_grant(&mut self, now: Instant, by: SessionId, pool: &Pool) -> Result<bool, Refusal> {
        self.handle_timeout(now);
        self.check_known(by)?;
        Ok(self.pools.check(by, pool)? && !self.is_paused())
    }

    /// Refuses a new wait that would deadlock. `answered` is an ask that ends in the same step.
    #[inline]
    fn check(
        &self,
        from: SessionId,
        new: Awaited<'_>,
        answered: Option<WaitId>,
    ) -> Result<(), Refusal> {
        match new {
            // The usual case. It also spares a holder's ask a look at the queue behind it.
            Awaited::One(to, _) if to != from && self.view(answered).is_idle(to) => Ok(()),
            _ => self.search(from, new, answered),
        }
    }

    fn search(
        &self,
        from: SessionId,
        new: Awaited<'_>,
        answered: Option<WaitId>,
    ) -> Result<(), Refusal> {
        let (view, has_queue) = (self.view(answered), self.pools.next_deadline().is_some());
        match new {
            Awaited::One(to, kind) if !has_queue && self.any.all().is_empty() => {
                let Some(cycle) = search::cycle(view.edges, from, to, answered) else {
                    return Ok(());
                };
                let links = cycle.iter().zip(cycle.iter().cycle().skip(1)).skip(1);
                let kinds = links.map(|(&from, &to)| view.edges.kind(from, to));
                let dependencies = [kind].into_iter().chain(kinds).map(Into::into).collect();
                Err(Refusal::Deadlock { cycle, dependencies })
            }
            _ => stuck::admit(view, from, new),
        }
    }

    fn view(&self, answered: Option<WaitId>) -> Waits<'_, T> {
        Waits { edges: &self.edges, any: &self.any, pools: &self.pools, answered }
    }

    /// The one way in for an ask or a declared wait.
    #[inline(always)]
    fn admit(&mut self, wait: Wait<T>, answered: Option<WaitId>) -> Result<WaitId, Refusal> {
        self.check_known(wait.from)?;
        self.check_known(wait.to)?;
        if wait.blocking {
            self.check(wait.from, Awaited::One(wait.to, wait.kind), answered)?;
        }
        self.check_room_for_wait(wait.from)?;
        let serial = take_serial(&mut self.next_wait);
        Ok(self.edges.insert(serial, wait))
    }

    /// The one way out for them.
    #[inline(always)]
    fn end(&mut self, id: WaitId, ending: Ending) {
        let Some(mut wait) = self.edges.remove(id) else { return };
        // A task may be gone by the time that its wait's end is looked at.
        (wait.from, wait.to) = (self.session_of(wait.from), self.session_of(wait.to));
        while let Some(any) = self.any.by_ask().first(id) {
            self.end_any(any, ending, Some(wait.to));
        }
        self.ended.push_back(Ended { id, ending, wait });
    }

    fn end_any(&mut self, id: WaitId, ending: Ending, member: Option<SessionId>) {
        let Some(wait) = self.any.remove(id) else { return };
        self.events.push_back(LedgerEvent::AnyEnded(id, ending, wait, member));
    }

    fn add_claim(&mut self, claim: Claim<T>) -> WaitId {
        let serial = take_serial(&mut self.next_wait);
        self.pools.insert(serial, claim)
    }

    fn end_claim(&mut self, id: WaitId, ending: Ending) {
        let Some(claim) = self.pools.remove(id) else { return };
        self.grant(claim.pool());
        self.events.push_back(LedgerEvent::ClaimEnded(id, ending, claim));
    }

    fn grant(&mut self, pool: &Pool) {
        while let Some(id) = self.pools.grant_next(pool) {
            self.events.push_back(LedgerEvent::Granted(id));
        }
    }
}

#[inline]
fn take_serial(next: &mut u64) -> u64 {
    core::mem::replace(next, *next + 1)
}
