//! Who cannot finish unless one session, the *origin*, does.
//!
//! This is graph reduction, as in the textbook detection of deadlock over resources with several
//! units. Only those who depend on the origin need a look, since everyone else can finish.
//!
//! 1. Suppose that the origin and all who depend on it are stuck.
//! 2. Count, for each of them, its *unmet* waits: those that cannot be satisfied if that is so.
//! 3. A session other than the origin that has no unmet wait can finish after all. Remove it, and
//!    take each wait that it satisfies by finishing off the count of its waiter.
//! 4. Repeat step 3 for as long as it applies. Those who remain are stuck.
//!
//! A wait for one session is unmet while that is stuck, and a wait for any while all its members
//! are. A wait for a slot is unmet while stuck sessions, as holders or ahead in the queue, take up
//! all of the pool's slots.

use alloc::collections::btree_map::Entry;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec;
use alloc::vec::Vec;

use super::edges::Direction;
use super::pools::Claim;
use super::types::{Refusal, SessionId, WaitId};
use super::view::{Target, View};
use crate::pool::PoolKey;
use crate::{Dependency, Pool};

/// The sessions that cannot finish unless `origin` does.
pub(super) struct Stuck<'a, T> {
    view: View<'a, T>,
    origin: SessionId,
    /// Each stuck session, with the number of its unmet waits. The origin is never removed, even if
    /// its number is zero.
    sessions: BTreeMap<SessionId, usize>,
    /// The waits for any whose members are all stuck.
    unmet_any_waits: BTreeSet<WaitId>,
    /// For each pool, the claims of stuck sessions.
    pools: BTreeMap<&'a PoolKey, StuckClaims>,
}

/// The claims of stuck sessions on one pool. All other claims will come and go, so they take up no
/// slot for good.
#[derive(Default)]
struct StuckClaims {
    /// Those that hold a slot or will get one, with their sessions. They are at most the pool's size.
    served: BTreeMap<WaitId, SessionId>,
    /// Those for which no slot is left, in the order of the queue. These waits are unmet.
    starved: VecDeque<(WaitId, SessionId)>,
}

/// One link of a cycle: a session, and what it waits for.
#[derive(Clone, Copy)]
struct Link<'a> {
    waiter: SessionId,
    target: Target<'a>,
}

impl<'a, T> Stuck<'a, T> {
    /// Runs the four steps. `dependents` is what [`View::dependents`] has found for `origin`.
    pub(super) fn find(
        view: View<'a, T>,
        origin: SessionId,
        dependents: BTreeSet<SessionId>,
    ) -> Self {
        debug_assert!(dependents.contains(&origin));
        let mut stuck = Self {
            view,
            origin,
            sessions: dependents.iter().map(|&session| (session, 0)).collect(),
            unmet_any_waits: BTreeSet::new(),
            pools: BTreeMap::new(),
        };
        stuck.count_unmet_edges(&dependents);
        stuck.count_unmet_any_waits(&dependents);
        stuck.count_unmet_claims(&dependents);
        stuck.remove_those_who_can_finish();
        stuck
    }

    fn count_unmet_edges(&mut self, dependents: &BTreeSet<SessionId>) {
        for &session in dependents {
            for wait in self.view.blocking_waits(session, Direction::Incoming) {
                self.add_unmet_wait(wait.from);
            }
        }
    }

    fn count_unmet_any_waits(&mut self, dependents: &BTreeSet<SessionId>) {
        let any_waits = self.view.any_waits;
        let mut candidates = BTreeMap::new();
        for &session in dependents {
            candidates.extend(any_waits.with_member(session));
        }
        // A wait that is attached to the answered ask ends with it.
        if let Some(ask) = self.view.answered {
            for id in any_waits.attached_to(ask) {
                candidates.remove(&id);
            }
        }
        for (id, wait) in candidates {
            if !self.can_satisfy(Target::AnyOf(wait.to())) {
                self.unmet_any_waits.insert(id);
                self.add_unmet_wait(wait.from());
            }
        }
    }

    fn count_unmet_claims(&mut self, dependents: &BTreeSet<SessionId>) {
        let pools = self.view.pools;
        let mut claims = Vec::new();
        for &session in dependents {
            claims.extend(pools.of(session));
        }
        // The order in which they get slots: holders first, and then the queue, oldest first.
        claims.sort_unstable_by_key(|&(id, claim)| (!claim.is_held(), id));

        for (id, claim) in claims {
            let on_pool = self.pools.entry(&claim.pool().key).or_default();
            if on_pool.served.len() < claim.pool().slots() {
                on_pool.served.insert(id, claim.session());
            } else {
                debug_assert!(!claim.is_held(), "more holders than slots");
                on_pool.starved.push_back((id, claim.session()));
                self.add_unmet_wait(claim.session());
            }
        }
    }

    fn add_unmet_wait(&mut self, waiter: SessionId) {
        debug_assert!(self.sessions.contains_key(&waiter), "a dependent was missed");
        *self.sessions.entry(waiter).or_default() += 1;
    }

    /// Steps 3 and 4.
    fn remove_those_who_can_finish(&mut self) {
        let mut can_finish = Vec::new();
        for (&session, &unmet) in &self.sessions {
            if unmet == 0 && session != self.origin {
                can_finish.push(session);
            }
        }

        while let Some(session) = can_finish.pop() {
            for waiter in self.finish(session) {
                let Some(unmet) = self.sessions.get_mut(&waiter) else {
                    debug_assert!(false, "a session with an unmet wait was removed");
                    continue;
                };
                *unmet -= 1;
                if *unmet == 0 && waiter != self.origin {
                    can_finish.push(waiter);
                }
            }
        }
    }

    /// Removes a session that can finish. Returns the waiter of each unmet wait that this satisfies.
    fn finish(&mut self, session: SessionId) -> Vec<SessionId> {
        self.sessions.remove(&session);

        let mut waiters = Vec::new();
        for wait in self.view.blocking_waits(session, Direction::Incoming) {
            waiters.push(wait.from);
        }
        for (id, wait) in self.view.any_waits.with_member(session) {
            let was_unmet = self.unmet_any_waits.remove(&id);
            if was_unmet {
                waiters.push(wait.from());
            }
        }
        for (id, claim) in self.view.pools.of(session) {
            let Some(on_pool) = self.pools.get_mut(&*claim.pool().key) else {
                debug_assert!(false, "a dependent's claim was not counted");
                continue;
            };
            let was_served = on_pool.served.remove(&id).is_some();
            debug_assert!(was_served, "a session with a starved claim cannot finish");
            if let Some((next_claim, waiter)) = on_pool.starved.pop_front() {
                on_pool.served.insert(next_claim, waiter);
                waiters.push(waiter);
            }
        }
        waiters
    }

    /// Whether a new wait for `target` would be satisfied some day. For a slot, that is a claim at the
    /// end of the queue.
    pub(super) fn can_satisfy(&self, target: Target<'_>) -> bool {
        match target {
            Target::Session(session, _) => !self.is_stuck(session),
            Target::AnyOf(members) => members.iter().any(|&member| !self.is_stuck(member)),
            Target::Slot(pool) => match self.pools.get(&*pool.key) {
                Some(on_pool) => on_pool.served.len() < pool.slots(),
                None => true,
            },
        }
    }

    fn is_stuck(&self, session: SessionId) -> bool {
        self.sessions.contains_key(&session)
    }

    /// What each unmet wait of a stuck session is for.
    pub(super) fn unmet_waits_of(&self, session: SessionId) -> Vec<Target<'a>> {
        let mut unmet = Vec::new();
        for wait in self.view.blocking_waits(session, Direction::Outgoing) {
            if self.is_stuck(wait.to) {
                unmet.push(Target::Session(wait.to, wait.kind));
            }
        }
        for (id, wait) in self.view.any_waits.of_waiter(session) {
            if self.unmet_any_waits.contains(&id) {
                unmet.push(Target::AnyOf(wait.to()));
            }
        }
        for (id, claim) in self.view.pools.of(session) {
            let Some(on_pool) = self.pools.get(&*claim.pool().key) else {
                debug_assert!(false, "a stuck session's claim was not counted");
                continue;
            };
            if !on_pool.served.contains_key(&id) {
                unmet.push(Target::Slot(claim.pool()));
            }
        }
        unmet
    }

    /// Refuses these unmet waits of the origin, naming a shortest cycle through one of them.
    ///
    /// It searches breadth-first along unmet waits until one leads back to the origin. Such a wait
    /// exists, as sessions that are stuck only on each other would have been stuck before this
    /// change. So the result is `Ok` only if that invariant is broken, and then the origin is not
    /// to blame.
    pub(super) fn refuse(&self, unmet: Vec<Target<'a>>) -> Result<(), Refusal> {
        let mut todo = VecDeque::new();
        for target in unmet {
            todo.push_back(Link { waiter: self.origin, target });
        }
        // For each session that has been reached, the link that led to it.
        let mut reached_by = BTreeMap::new();
        let mut seen_pools = BTreeSet::new();

        while let Some(link) = todo.pop_front() {
            let blockers = match link.target {
                Target::Session(session, _) => vec![session],
                Target::AnyOf(members) => members.to_vec(),
                Target::Slot(pool) => {
                    if !seen_pools.insert(&pool.key) {
                        continue;
                    }
                    self.sessions_served_by(pool)
                }
            };
            if blockers.contains(&self.origin) {
                return Err(self.describe_cycle(link, &reached_by));
            }
            for blocker in blockers {
                let Entry::Vacant(first_visit) = reached_by.entry(blocker) else { continue };
                first_visit.insert(link);
                for target in self.unmet_waits_of(blocker) {
                    todo.push_back(Link { waiter: blocker, target });
                }
            }
        }
        debug_assert!(false, "someone was stuck already");
        Ok(())
    }

    /// The stuck sessions that take up the slots of `pool`.
    fn sessions_served_by(&self, pool: &Pool) -> Vec<SessionId> {
        match self.pools.get(&*pool.key) {
            Some(on_pool) => on_pool.served.values().copied().collect(),
            None => Vec::new(),
        }
    }

    /// The refusal for the cycle that `last` closes, which is found by going back to the origin.
    fn describe_cycle(
        &self,
        last: Link<'a>,
        reached_by: &BTreeMap<SessionId, Link<'a>>,
    ) -> Refusal {
        let mut cycle = Vec::new();
        let mut dependencies = Vec::new();
        let mut next = Some(last);
        while let Some(link) = next {
            cycle.push(link.waiter);
            dependencies.push(self.describe(link.target));
            next = reached_by.get(&link.waiter).copied();
        }
        cycle.reverse();
        dependencies.reverse();
        Refusal::Deadlock { cycle, dependencies }
    }

    fn describe(&self, target: Target<'_>) -> Dependency<SessionId> {
        match target {
            Target::Session(_, kind) => kind.into(),
            Target::AnyOf(members) => Dependency::any(members.to_vec()),
            Target::Slot(pool) => {
                let holders = self.view.pools.held(pool).into_iter().map(Claim::session);
                Dependency::slot(pool, holders.collect())
            }
        }
    }
}
