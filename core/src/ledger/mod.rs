//! The ledger: the waits among sessions, kept free of deadlock. One serves both the hub and the broker.
//!
//! Each command that is given `now` first ends what has expired, so that a late timer cannot cause
//! a false refusal. Then it makes all its checks, and only then changes anything.
//!
//! An ask or a declared wait that would both deadlock and pass [`MAX_WAITS`] is refused for the
//! deadlock. The other refusal would invite a retry, which could not succeed.
//!
//! | Modules | Job |
//! | --- | --- |
//! | [`edges`], [`any`], [`pools`], [`tasks`] | Store the asks and declared waits, the waits for any, the claims, and the tasks |
//! | [`deadlock`], with [`cycle_search`], [`stuck`] and [`view`] | Judge a new wait, and change nothing |
//! | [`slab`], [`list`], [`deadlines`], [`multimap`] | Containers |
//!
//! A [`SessionId`] names either a session or a task. Where the difference matters, *actor* means
//! either.

mod any;
mod cycle_search;
mod deadlines;
mod deadlock;
mod edges;
mod list;
mod multimap;
mod pools;
mod slab;
mod stuck;
mod tasks;
mod types;
mod uncompared;
mod view;

use alloc::collections::{BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

pub use self::any::AnyWait;
use self::any::AnyWaits;
use self::deadlines::Deadline;
use self::edges::{Direction, Edges};
pub use self::pools::Claim;
use self::pools::{Occupancy, Pools};
use self::slab::Key;
pub use self::tasks::TaskKind;
use self::tasks::Tasks;
pub use self::types::{
    EdgeKind, Ended, Ending, LedgerEvent, MAX_MEMBERS, MAX_POOL_NAME, MAX_POOLS, MAX_QUEUE,
    MAX_SLOTS, MAX_WAITS, Refusal, SessionId, Wait, WaitId,
};
use self::view::{Target, View};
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
///
/// # Invariants
///
/// - No session is stuck.
/// - Every wait and claim is of sessions that have not left, and every task's session is here too.
/// - A pool has no more holders than slots. It has no free slot while a claim is queued, unless grants
///   are paused.
/// - Every ask and every queued claim has a deadline.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ledger<T = ()> {
    edges: Edges<T>,
    any_waits: AnyWaits<T>,
    pools: Pools<T>,
    tasks: Tasks,
    /// The output for `poll_ended`.
    ended: VecDeque<Ended<T>>,
    /// The output for `poll_event`.
    events: VecDeque<LedgerEvent<T>>,
    /// The serial number for the next session or task.
    next_session: u64,
    /// The serial number for the next wait of any kind, so that ids are in the order of admission.
    next_wait: u64,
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
            any_waits: AnyWaits::new(),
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
        let serial = self.next_session;
        self.next_session += 1;
        self.edges.add_session(serial)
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
            let serial = self.take_wait_serial();
            self.edges.insert(serial, Wait::declared(parent, task, now, tag));
        }
        Ok(task)
    }

    /// Makes an awaited task a background task: its parent's wait for it ends as cancelled, and so does
    /// any other ask or declared wait that has it as the target. Given a session, it does nothing.
    pub fn detach_task(&mut self, now: Instant, task: SessionId) {
        self.handle_timeout(now);
        if self.session_of(task) == task {
            return;
        }
        let waits: Vec<WaitId> =
            self.edges.of(task, Direction::Incoming).map(|(id, _)| id).collect();
        for id in waits {
            self.end_wait(id, Ending::Cancelled);
        }
    }

    /// The session that a task belongs to. Given a session, it returns that session.
    #[inline]
    pub fn session_of(&self, actor: SessionId) -> SessionId {
        self.tasks.session_of(actor)
    }

    /// Who waits for `task`, if it is an awaited task.
    pub(crate) fn parent_of(&self, task: SessionId) -> Option<SessionId> {
        if self.session_of(task) == task {
            return None;
        }
        // The hub and the broker let nobody else address a task. So the only wait for it is the one
        // that `begin_task` gave its parent, and a background task has none.
        let (_, wait) = self.edges.of(task, Direction::Incoming).next()?;
        Some(wait.from)
    }

    /// Removes a session with its tasks, or one task. Their waits end in both directions, and their
    /// slots are freed.
    pub fn leave(&mut self, now: Instant, session: SessionId) {
        self.disconnect(now, session, |_| false);
        self.remove_actor(session);
    }

    /// Notes that a session lost its connection but may come back. Its tasks, and its own waits and
    /// claims, end. So do the waits of others for it, except the asks and declared waits for which
    /// `spare` returns true.
    pub fn disconnect(
        &mut self,
        now: Instant,
        session: SessionId,
        spare: impl FnMut(&Wait<T>) -> bool,
    ) {
        self.handle_timeout(now);
        if !self.edges.has_session(session) {
            return;
        }
        let tasks: Vec<SessionId> = self.tasks.of(session).collect();
        let actors = tasks.iter().copied().chain([session]);

        // Waits for any go first, so that each ends because of the leaving, and not because an ask
        // that is attached to it has ended.
        self.end_any_waits_of(actors.clone());
        self.end_waits_of(actors.clone(), session, spare);
        self.end_claims_of(actors);
        for task in tasks {
            self.remove_actor(task);
        }
    }

    /// Ends the waits for any that `actors` have, and then those in which they are members.
    fn end_any_waits_of(&mut self, actors: impl Iterator<Item = SessionId> + Clone) {
        for actor in actors.clone() {
            let ids: Vec<WaitId> = self.any_waits.of_waiter(actor).map(|(id, _)| id).collect();
            for id in ids {
                self.end_any_wait(id, Ending::WaiterLeft, None);
            }
        }
        for actor in actors {
            let ids: Vec<WaitId> = self.any_waits.with_member(actor).map(|(id, _)| id).collect();
            for id in ids {
                self.end_any_wait(id, Ending::TargetLeft, Some(actor));
            }
        }
    }

    /// Ends the asks and declared waits of `actors`, and then those of others for them. `spare` can
    /// keep a wait for `session`, but none for a task.
    fn end_waits_of(
        &mut self,
        actors: impl Iterator<Item = SessionId>,
        session: SessionId,
        mut spare: impl FnMut(&Wait<T>) -> bool,
    ) {
        let mut outgoing = Vec::new();
        let mut incoming = Vec::new();
        for actor in actors {
            for (id, _) in self.edges.of(actor, Direction::Outgoing) {
                outgoing.push(id);
            }
            for (id, wait) in self.edges.of(actor, Direction::Incoming) {
                let is_spared = actor == session && spare(wait);
                if !is_spared {
                    incoming.push(id);
                }
            }
        }
        // A wait between two of the actors is in both lists, and ends with the first.
        for id in outgoing {
            self.end_wait(id, Ending::WaiterLeft);
        }
        for id in incoming {
            self.end_wait(id, Ending::TargetLeft);
        }
    }

    fn end_claims_of(&mut self, actors: impl Iterator<Item = SessionId>) {
        let mut queued = Vec::new();
        let mut held = Vec::new();
        for actor in actors {
            for (id, claim) in self.pools.of(actor) {
                if claim.is_held() {
                    held.push(id);
                } else {
                    queued.push(id);
                }
            }
        }
        // Within each group, the claims end oldest first.
        queued.sort_unstable();
        held.sort_unstable();
        // The queued claims go first, or they would be granted the slots that the held ones free.
        for id in queued.into_iter().chain(held) {
            self.end_claim(id, Ending::WaiterLeft);
        }
    }

    fn remove_actor(&mut self, actor: SessionId) {
        self.tasks.remove(actor);
        self.edges.remove_session(actor);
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
        self.ask_to(by, ask)?;
        self.end_wait(ask, Ending::Replied);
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
        let asker = self.session_of(self.ask_to(by, ask)?.from);
        let id = self.admit(Wait::ask(by, asker, now, now + timeout, tag), Some(ask))?;
        self.end_wait(ask, Ending::Replied);
        Ok(id)
    }

    /// Ends any wait at its waiter's wish, or gives a slot back.
    pub fn cancel(&mut self, now: Instant, by: SessionId, wait: WaitId) -> Result<(), Refusal> {
        self.handle_timeout(now);
        if self.waiter(wait).ok_or(Refusal::NotOpen)? != by {
            return Err(Refusal::WrongSession);
        }
        // All kinds of wait take their ids from one counter, so just one of these finds the id.
        self.end_wait(wait, Ending::Cancelled);
        self.end_any_wait(wait, Ending::Cancelled, None);
        self.end_claim(wait, Ending::Cancelled);
        Ok(())
    }

    /// Removes an ask's edge, since its asker is no longer blocked. The ask itself stays open.
    pub fn release(&mut self, now: Instant, by: SessionId, ask: WaitId) -> Result<(), Refusal> {
        self.handle_timeout(now);
        self.ask_from(by, ask)?;
        self.edges.set_blocking(ask, false);
        Ok(())
    }

    /// Gives a released ask its edge again. If that is refused, the ask stays open and released.
    pub fn block(&mut self, now: Instant, by: SessionId, ask: WaitId) -> Result<(), Refusal> {
        self.handle_timeout(now);
        let &Wait { from, to, .. } = self.ask_from(by, ask)?;
        deadlock::check_new_wait(self.view(None), from, Target::Session(to, EdgeKind::Ask))?;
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
        self.check_known(from)?;
        let mut seen = BTreeSet::new();
        let mut members = Vec::new();
        for &member in to {
            self.check_known(member)?;
            if seen.insert(member) {
                members.push(member);
            }
        }
        deadlock::check_new_wait(self.view(None), from, Target::AnyOf(&members))?;
        if self.any_waits.count_of_waiter(from) >= MAX_WAITS {
            return Err(Refusal::TooManyWaits);
        }

        let id = WaitId(Key::without_index(self.take_wait_serial()));
        self.any_waits.insert(id, AnyWait::new(from, members, now, tag));
        Ok(id)
    }

    /// Ties the wait `any` to `ask`: when the ask ends, the wait ends in the same step and the same
    /// way.
    ///
    /// To ask several sessions for the first answer, declare a wait for any of them, and attach a
    /// released ask to each. Without the tie, the wait would last from the first reply until the
    /// caller cancelled it. A session that replied and at once asked back could then be refused,
    /// because of a wait that is in truth over.
    pub fn attach(
        &mut self,
        now: Instant,
        by: SessionId,
        ask: WaitId,
        any: WaitId,
    ) -> Result<(), Refusal> {
        self.handle_timeout(now);
        self.ask_from(by, ask)?;
        if self.any_wait(any).ok_or(Refusal::NotOpen)?.from() != by {
            return Err(Refusal::WrongSession);
        }
        self.any_waits.attach(any, ask);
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
        let mut targets = Vec::new();
        for &ask in asks {
            targets.push(self.ask_from(by, ask)?.to);
        }
        let id = self.declare_any(now, by, &targets, tag)?;
        for &ask in asks {
            self.any_waits.attach(id, ask);
        }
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
        self.handle_timeout(now);
        let deadline = if self.can_grant_now(by, pool)? {
            None
        } else {
            deadlock::check_new_wait(self.view(None), by, Target::Slot(pool))?;
            Some(now + timeout)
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
        self.handle_timeout(now);
        if !self.can_grant_now(by, pool)? {
            return Err(Refusal::NoSlot);
        }
        Ok(self.add_claim(Claim::new(by, pool, None, tag)))
    }

    /// Grants no slot before `until`. After a restart, that gives those who held slots in the earlier
    /// ledger the time to [`reclaim`](Self::reclaim) them.
    pub fn pause_grants(&mut self, until: Instant) {
        self.pools.set_paused_until(Some(until));
    }

    /// Takes a slot ahead of the queue, while grants are paused. It is refused if it would
    /// deadlock.
    ///
    /// A newcomer may have queued for the pool during the pause, and given it another size. `by`
    /// has held its slot since before the restart, so its size counts, and the queued claims end
    /// with [`Ending::OtherSize`]. But if another holder has reclaimed a slot already, that
    /// holder's size counts, and `by` is refused.
    pub fn reclaim(
        &mut self,
        now: Instant,
        by: SessionId,
        pool: &Pool,
        tag: T,
    ) -> Result<WaitId, Refusal> {
        self.handle_timeout(now);
        self.check_known(by)?;
        if !self.is_paused() {
            return Err(Refusal::NotPaused);
        }
        let occupancy = match self.pools.check_claim(by, pool) {
            Err(Refusal::OtherSize { .. }) if self.pools.held(pool).is_empty() => {
                let queue: Vec<WaitId> = self.pools.queue(pool).map(|(id, _)| id).collect();
                for id in queue {
                    self.end_claim(id, Ending::OtherSize);
                }
                self.pools.check_claim(by, pool)?
            }
            checked => checked?,
        };
        if occupancy == Occupancy::Full {
            return Err(Refusal::NoSlot);
        }

        // The rule for deadlock must see the new holder. So the claim is added on trial, and its
        // serial number is used up only if it stays.
        let id = self.pools.insert(self.next_wait, Claim::new(by, pool, None, tag));
        if let Err(refusal) = deadlock::check_open_waits(self.view(None), by) {
            self.pools.remove(id);
            return Err(refusal);
        }
        self.next_wait += 1;
        Ok(id)
    }

    /// Passes a slot that is held to the session `to`, ahead of the pool's queue. It is refused if
    /// it would deadlock. The broker uses this to keep a slot taken while its holder is
    /// disconnected.
    pub fn hand_over(&mut self, now: Instant, claim: WaitId, to: SessionId) -> Result<(), Refusal> {
        self.handle_timeout(now);
        self.check_known(to)?;
        let former_holder = match self.claim(claim) {
            Some(claim) if claim.is_held() => claim.session(),
            _ => return Err(Refusal::NotOpen),
        };
        if self.pools.of(to).len() >= MAX_WAITS {
            return Err(Refusal::TooManyClaims);
        }

        // The rule for deadlock must see the new holder, so the slot is passed on trial.
        self.pools.transfer(claim, to);
        // A session that waits for nothing can finish, however many now depend on it.
        let is_blocked = self.view(None).targets_of(to).next().is_some();
        if is_blocked && let Err(refusal) = deadlock::check_open_waits(self.view(None), to) {
            self.pools.transfer(claim, former_holder);
            return Err(refusal);
        }
        Ok(())
    }

    /// Ends the asks and the queued claims whose deadline has come, and then a pause that is over.
    #[inline]
    pub fn handle_timeout(&mut self, now: Instant) {
        // Nearly every command comes through here, so the usual case is kept to three comparisons.
        // A pause is rare, so it is left to `expire` to check whether the pause is over.
        if expired(self.edges.next_deadline(), now).is_some()
            || expired(self.pools.next_deadline(), now).is_some()
            || self.is_paused()
        {
            self.expire(now);
        }
    }

    #[cold]
    fn expire(&mut self, now: Instant) {
        while let Some(ask) = expired(self.edges.next_deadline(), now) {
            self.end_wait(ask, Ending::TimedOut);
        }
        while let Some(claim) = expired(self.pools.next_deadline(), now) {
            self.end_claim(claim, Ending::TimedOut);
        }
        if self.pools.paused_until().is_some_and(|until| now >= until) {
            self.pools.set_paused_until(None);
            let pools: Vec<Pool> = self.pools.all().cloned().collect();
            for pool in &pools {
                self.grant_free_slots(pool);
            }
        }
    }

    /// The earliest deadline.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let ask = self.edges.next_deadline().map(|deadline| deadline.due);
        let claim = self.pools.next_deadline().map(|deadline| deadline.due);
        earlier(earlier(ask, claim), self.pools.paused_until())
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
        if let Some(wait) = self.get(wait) {
            return Some(wait.from());
        }
        if let Some(wait) = self.any_wait(wait) {
            return Some(wait.from());
        }
        self.claim(wait).map(Claim::session)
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
        self.any_waits.all()
    }

    /// An open wait for any.
    pub fn any_wait(&self, wait: WaitId) -> Option<&AnyWait<T>> {
        self.any_waits.get(wait)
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

    /// The number of slots with which the pool of this name is in use. `None` if it is not in use.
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

    /// Panics if an invariant is broken. It walks the whole ledger, so it is for tests. It does not
    /// check that nobody is stuck: the tests in `verification/ledger` do that, by a method of their
    /// own.
    #[doc(hidden)]
    pub fn assert_invariants(&self) {
        self.edges.assert_invariants();
        self.any_waits.assert_invariants();
        self.pools.assert_invariants();

        let mut claims = 0;
        for actor in self.sessions() {
            assert!(self.edges.has_session(self.session_of(actor)), "a task outlives its session");
            for (_, claim) in self.pools.of(actor) {
                assert_eq!(claim.session(), actor, "a claim is listed under another session");
                claims += 1;
            }
        }
        assert_eq!(claims, self.pools.claim_count(), "a claim outlives its session");

        for (_, wait) in self.any_waits() {
            assert!(self.edges.has_session(wait.from()), "a wait for any outlives its waiter");
            for &member in wait.to() {
                assert!(self.edges.has_session(member), "a wait for any outlives a member");
            }
        }
    }

    /// The open ask `id`, if `by` may answer it: it is the ask's target, or a task of that target.
    #[inline]
    fn ask_to(&self, by: SessionId, id: WaitId) -> Result<&Wait<T>, Refusal> {
        let wait = self.get(id).ok_or(Refusal::NotOpen)?;
        if wait.to != by && wait.to != self.session_of(by) {
            return Err(Refusal::WrongSession);
        }
        if wait.kind != EdgeKind::Ask {
            return Err(Refusal::NotAnAsk);
        }
        Ok(wait)
    }

    /// The open ask `id`, if `by` has made it.
    fn ask_from(&self, by: SessionId, id: WaitId) -> Result<&Wait<T>, Refusal> {
        let wait = self.get(id).ok_or(Refusal::NotOpen)?;
        if wait.from != by {
            return Err(Refusal::WrongSession);
        }
        if wait.kind != EdgeKind::Ask {
            return Err(Refusal::NotAnAsk);
        }
        Ok(wait)
    }

    fn check_known(&self, session: SessionId) -> Result<(), Refusal> {
        if self.edges.has_session(session) { Ok(()) } else { Err(Refusal::UnknownSession) }
    }

    #[inline]
    fn check_room_for_wait(&self, from: SessionId) -> Result<(), Refusal> {
        if self.edges.of(from, Direction::Outgoing).len() >= MAX_WAITS {
            return Err(Refusal::TooManyWaits);
        }
        Ok(())
    }

    /// Whether `by` can have a slot without waiting. It is an error if `by` may not claim one at all.
    fn can_grant_now(&self, by: SessionId, pool: &Pool) -> Result<bool, Refusal> {
        self.check_known(by)?;
        let occupancy = self.pools.check_claim(by, pool)?;
        Ok(occupancy == Occupancy::HasFreeSlot && !self.is_paused())
    }

    /// The waits as the rule for deadlock sees them, with the ask `answered` left out.
    fn view(&self, answered: Option<WaitId>) -> View<'_, T> {
        View { edges: &self.edges, any_waits: &self.any_waits, pools: &self.pools, answered }
    }

    #[inline]
    fn take_wait_serial(&mut self) -> u64 {
        let serial = self.next_wait;
        self.next_wait += 1;
        serial
    }

    /// Checks an ask or a declared wait, and adds it. `answered` is an ask that the caller ends in
    /// the same step.
    #[inline(always)]
    fn admit(&mut self, wait: Wait<T>, answered: Option<WaitId>) -> Result<WaitId, Refusal> {
        self.check_known(wait.from)?;
        self.check_known(wait.to)?;
        if wait.blocking {
            let target = Target::Session(wait.to, wait.kind);
            deadlock::check_new_wait(self.view(answered), wait.from, target)?;
        }
        self.check_room_for_wait(wait.from)?;
        let serial = self.take_wait_serial();
        Ok(self.edges.insert(serial, wait))
    }

    fn add_claim(&mut self, claim: Claim<T>) -> WaitId {
        let serial = self.take_wait_serial();
        self.pools.insert(serial, claim)
    }

    /// Ends an ask or a declared wait, if `id` is an open one, with the waits for any attached to it.
    #[inline(always)]
    fn end_wait(&mut self, id: WaitId, ending: Ending) {
        let Some(mut wait) = self.edges.remove(id) else { return };
        // By the time that the caller polls for this, a task may be gone, and its id mean nothing.
        wait.from = self.session_of(wait.from);
        wait.to = self.session_of(wait.to);
        while let Some(attached) = self.any_waits.first_attached_to(id) {
            self.end_any_wait(attached, ending, Some(wait.to));
        }
        self.ended.push_back(Ended { id, ending, wait });
    }

    /// Ends a wait for any, if `id` is an open one. `member` is the session that has caused that.
    fn end_any_wait(&mut self, id: WaitId, ending: Ending, member: Option<SessionId>) {
        let Some(wait) = self.any_waits.remove(id) else { return };
        self.events.push_back(LedgerEvent::AnyEnded(id, ending, wait, member));
    }

    /// Ends a claim, if `id` is an open one, and passes its slot on. The `Granted` event of the
    /// next holder comes before this claim's `ClaimEnded`.
    fn end_claim(&mut self, id: WaitId, ending: Ending) {
        let Some(claim) = self.pools.remove(id) else { return };
        self.grant_free_slots(claim.pool());
        self.events.push_back(LedgerEvent::ClaimEnded(id, ending, claim));
    }

    fn grant_free_slots(&mut self, pool: &Pool) {
        while let Some(id) = self.pools.grant_next(pool) {
            self.events.push_back(LedgerEvent::Granted(id));
        }
    }
}

/// The wait that `deadline` is for, if its time has come.
#[inline]
fn expired(deadline: Option<Deadline>, now: Instant) -> Option<WaitId> {
    match deadline {
        Some(Deadline { due, wait }) if now >= due => Some(wait),
        _ => None,
    }
}

#[inline]
fn earlier(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}
