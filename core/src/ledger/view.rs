//! The waits of all kinds as one graph, and the two walks over it that the rule for deadlock needs.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec;

use super::any::AnyWaits;
use super::edges::{Direction, Edges};
use super::pools::Pools;
use super::types::{EdgeKind, SessionId, Wait, WaitId};
use crate::Pool;

/// What one wait is for.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    /// One session, through an ask or a declared wait.
    Session(SessionId, EdgeKind),
    /// Any one of these sessions.
    AnyOf(&'a [SessionId]),
    /// A slot of this pool.
    Slot(&'a Pool),
}

/// How many more waits and claims a walk may look at.
pub(super) struct Budget(pub(super) usize);

/// A walk was given up, because its [`Budget`] had run out.
#[derive(Debug)]
pub(super) struct OverBudget;

impl Budget {
    pub(super) const UNLIMITED: Self = Self(usize::MAX);

    fn spend(&mut self) -> Result<(), OverBudget> {
        self.0 = self.0.checked_sub(1).ok_or(OverBudget)?;
        Ok(())
    }
}

/// A read-only view of a ledger's waits, while a new wait is being judged.
pub(super) struct View<'a, T> {
    pub(super) edges: &'a Edges<T>,
    pub(super) any_waits: &'a AnyWaits<T>,
    pub(super) pools: &'a Pools<T>,
    /// An ask that is answered in the same step as the new wait begins, so it counts as ended.
    pub(super) answered: Option<WaitId>,
}

impl<'a, T> View<'a, T> {
    /// Whether a session has no wait and no claim, and so cannot be stuck.
    pub(super) fn is_idle(&self, session: SessionId) -> bool {
        self.edges.of(session, Direction::Outgoing).len() == 0
            && self.any_waits.count_of_waiter(session) == 0
            && self.pools.of(session).len() == 0
    }

    /// The asks and declared waits of a session that block their waiter.
    pub(super) fn blocking_waits(
        &self,
        session: SessionId,
        direction: Direction,
    ) -> impl Iterator<Item = &'a Wait<T>> + use<'a, T> {
        let answered = self.answered;
        self.edges
            .of(session, direction)
            .filter(move |(id, wait)| wait.blocking && Some(*id) != answered)
            .map(|(_, wait)| wait)
    }

    /// All that a session is blocked on, once for each wait.
    pub(super) fn targets_of(&self, session: SessionId) -> impl Iterator<Item = Target<'a>> {
        let sessions = self
            .blocking_waits(session, Direction::Outgoing)
            .map(|wait| Target::Session(wait.to, wait.kind));
        let any = self.any_waits.of_waiter(session).map(|(_, wait)| Target::AnyOf(wait.to()));
        let slots = self
            .pools
            .of(session)
            .filter(|(_, claim)| !claim.is_held())
            .map(|(_, claim)| Target::Slot(claim.pool()));
        sessions.chain(any).chain(slots)
    }

    /// The backward walk: `origin`, and all who wait for it or are queued behind it, directly or
    /// through others.
    pub(super) fn dependents(
        &self,
        origin: SessionId,
        mut budget: Budget,
    ) -> Result<BTreeSet<SessionId>, OverBudget> {
        let mut found = BTreeSet::new();
        let mut todo = vec![origin];
        // For each pool, the part of its queue that has not been visited, newest claim first. So each
        // queue is gone through once at most, however many of its claims are found.
        let mut unvisited = BTreeMap::new();

        while let Some(session) = todo.pop() {
            if !found.insert(session) {
                continue;
            }
            for wait in self.blocking_waits(session, Direction::Incoming) {
                budget.spend()?;
                todo.push(wait.from);
            }
            for (_, wait) in self.any_waits.with_member(session) {
                budget.spend()?;
                todo.push(wait.from());
            }
            for (id, claim) in self.pools.of(session) {
                budget.spend()?;
                let queue = unvisited
                    .entry(&claim.pool().key)
                    .or_insert_with(|| self.pools.queue(claim.pool()).rev().peekable());
                while let Some(&(queued_id, queued)) = queue.peek() {
                    // The whole queue is behind a holder. Only newer claims are behind a queued
                    // claim.
                    if !claim.is_held() && queued_id < id {
                        break;
                    }
                    budget.spend()?;
                    todo.push(queued.session());
                    queue.next();
                }
            }
        }
        Ok(found)
    }

    /// The forward walk: whether a wait for `start` may depend on `goal`, directly or through others.
    ///
    /// It errs toward yes, as it takes a wait for a slot to depend on every claim on that pool.
    pub(super) fn may_depend_on(
        &self,
        start: Target<'a>,
        goal: SessionId,
        mut budget: Budget,
    ) -> Result<bool, OverBudget> {
        let mut seen_sessions = BTreeSet::new();
        let mut seen_pools = BTreeSet::new();
        let mut todo = vec![start];

        while let Some(target) = todo.pop() {
            // An iterator and no vector, since the budget may end long before a pool's queue does.
            let blockers: &mut dyn Iterator<Item = SessionId> = match target {
                Target::Session(session, _) => &mut core::iter::once(session),
                Target::AnyOf(members) => &mut members.iter().copied(),
                Target::Slot(pool) => {
                    if !seen_pools.insert(&pool.key) {
                        continue;
                    }
                    &mut self.pools.claimants(pool)
                }
            };
            for blocker in blockers {
                budget.spend()?;
                if blocker == goal {
                    return Ok(true);
                }
                if !seen_sessions.insert(blocker) {
                    continue;
                }
                for next in self.targets_of(blocker) {
                    budget.spend()?;
                    todo.push(next);
                }
            }
        }
        Ok(false)
    }
}
