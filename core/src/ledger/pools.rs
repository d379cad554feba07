//! The pools: who holds their slots, and who is next.
//!
//! All claims are in one slab. Each is in two lists: its session's, and either its pool's holders or
//! its pool's queue. A pool exists only while it has a claim.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::deadlines::{Deadline, Deadlines};
use super::list::{Links, List};
use super::slab::{Slab, entry_or_grow};
use super::types::{
    MAX_POOL_NAME, MAX_POOLS, MAX_QUEUE, MAX_SLOTS, MAX_WAITS, Refusal, SessionId, WaitId,
};
use super::uncompared::Uncompared;
use crate::Instant;
use crate::pool::{Pool, SharedKey};

/// A session's request for a slot of a pool. It is queued until it is granted, and then held.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Claim<T> {
    session: SessionId,
    pool: Pool,
    /// Present while it is queued.
    deadline: Option<Instant>,
    tag: T,
}

impl<T> Claim<T> {
    /// A claim that is queued until `deadline`, or that is held from the start if that is `None`.
    pub(super) fn new(session: SessionId, pool: &Pool, deadline: Option<Instant>, tag: T) -> Self {
        Self { session, pool: pool.clone(), deadline, tag }
    }

    /// Whose it is.
    pub fn session(&self) -> SessionId {
        self.session
    }

    /// The pool.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Whether it has its slot.
    pub fn is_held(&self) -> bool {
        self.deadline.is_none()
    }

    /// When it gives up and leaves the queue. A slot is held with no deadline.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// What the caller attached to it.
    pub fn tag(&self) -> &T {
        &self.tag
    }
}

/// The claims on one pool. At least one of the lists is not empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct PoolClaims {
    held: List,
    /// Oldest first, which is the order in which they are granted.
    queue: List,
}

impl PoolClaims {
    const NONE: Self = Self { held: List::EMPTY, queue: List::EMPTY };

    /// The list in which `claim` belongs.
    fn list_for<T>(&mut self, claim: &Claim<T>) -> &mut List {
        if claim.is_held() { &mut self.held } else { &mut self.queue }
    }
}

/// Whether a pool has a slot that nobody holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occupancy {
    HasFreeSlot,
    Full,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pools<T> {
    claims: Slab<Claim<T>>,
    by_pool: BTreeMap<SharedKey, PoolClaims>,
    /// The links of every pool's two lists.
    pool_links: Links,
    /// Each session's claims, by the session's slab index.
    by_session: Uncompared<Vec<List>>,
    /// The links of every session's list.
    session_links: Links,
    /// One for each queued claim.
    deadlines: Deadlines,
    /// Until then, no queued claim is granted.
    paused_until: Option<Instant>,
}

impl<T> Pools<T> {
    pub(super) const fn new() -> Self {
        Self {
            claims: Slab::new(),
            by_pool: BTreeMap::new(),
            pool_links: Links::new(),
            by_session: Uncompared(Vec::new()),
            session_links: Links::new(),
            deadlines: Deadlines::new(),
            paused_until: None,
        }
    }

    /// The pools that are in use, by name.
    pub(super) fn all(&self) -> impl ExactSizeIterator<Item = &Pool> {
        self.by_pool.values().map(|claims| self.pool_of(claims))
    }

    /// The pool that has the name of `pool`, with the size that its claims have given it.
    pub(super) fn in_use(&self, pool: &Pool) -> Option<&Pool> {
        self.by_pool.get(&pool.key).map(|claims| self.pool_of(claims))
    }

    /// [`Self::check_claim`] makes all claims on a pool agree on its size, so this takes the `Pool`
    /// of the first.
    fn pool_of(&self, claims: &PoolClaims) -> &Pool {
        let first = claims.held.first().or(claims.queue.first());
        let (_, claim) = self.claims.at(first.expect("a pool is removed with its last claim"));
        &claim.pool
    }

    pub(super) fn get(&self, id: WaitId) -> Option<&Claim<T>> {
        self.claims.get(id.0)
    }

    /// The claims of `session`, held or queued. The caller must know that the session has not left:
    /// its slab index could then be a newer session's, whose claims this would list.
    pub(super) fn of(
        &self,
        session: SessionId,
    ) -> impl ExactSizeIterator<Item = (WaitId, &Claim<T>)> {
        let list = self.by_session.0.get(session.index()).unwrap_or(&List::EMPTY);
        self.claims_in(*list, &self.session_links)
    }

    /// The claims that hold slots of `pool`, oldest first.
    pub(super) fn held(&self, pool: &Pool) -> Vec<&Claim<T>> {
        let mut held: Vec<_> = self.claims_in(self.lists_of(pool).held, &self.pool_links).collect();
        // The list is in the order of granting, where a reclaimed slot can come before an older claim.
        held.sort_by_key(|(id, _)| *id);
        held.into_iter().map(|(_, claim)| claim).collect()
    }

    /// The claims that wait for a slot of `pool`, oldest first.
    pub(super) fn queue<'a>(
        &'a self,
        pool: &Pool,
    ) -> impl DoubleEndedIterator<Item = (WaitId, &'a Claim<T>)> + use<'a, T> {
        self.claims_in(self.lists_of(pool).queue, &self.pool_links)
    }

    /// The session of each claim on `pool`, held or queued.
    pub(super) fn claimants<'a>(
        &'a self,
        pool: &Pool,
    ) -> impl Iterator<Item = SessionId> + use<'a, T> {
        let held = self.claims_in(self.lists_of(pool).held, &self.pool_links);
        held.chain(self.queue(pool)).map(|(_, claim)| claim.session)
    }

    fn lists_of(&self, pool: &Pool) -> &PoolClaims {
        self.by_pool.get(&pool.key).unwrap_or(&PoolClaims::NONE)
    }

    fn claims_in<'a>(
        &'a self,
        list: List,
        links: &'a Links,
    ) -> impl DoubleEndedIterator<Item = (WaitId, &'a Claim<T>)> + ExactSizeIterator {
        links.iter(list).map(|index| {
            let (key, claim) = self.claims.at(index);
            (WaitId(key), claim)
        })
    }

    /// Whether anyone waits for a slot of any pool.
    pub(super) fn has_queued_claims(&self) -> bool {
        // Exactly the queued claims have deadlines.
        self.deadlines.len() > 0
    }

    /// The deadline of the queued claim that expires first.
    pub(super) fn next_deadline(&self) -> Option<Deadline> {
        self.deadlines.earliest()
    }

    pub(super) fn paused_until(&self) -> Option<Instant> {
        self.paused_until
    }

    pub(super) fn set_paused_until(&mut self, until: Option<Instant>) {
        self.paused_until = until;
    }

    /// Refuses one more claim of `session` on `pool` if that is invalid or past a limit.
    pub(super) fn check_claim(
        &self,
        session: SessionId,
        pool: &Pool,
    ) -> Result<Occupancy, Refusal> {
        let name_is_valid =
            !pool.name().trim_start().is_empty() && pool.name().len() <= MAX_POOL_NAME;
        if !name_is_valid || !(1..=MAX_SLOTS).contains(&pool.slots()) {
            return Err(Refusal::InvalidPool);
        }
        if self.of(session).len() >= MAX_WAITS {
            return Err(Refusal::TooManyClaims);
        }

        let Some(claims) = self.by_pool.get(&pool.key) else {
            if self.by_pool.len() >= MAX_POOLS {
                return Err(Refusal::TooManyPools);
            }
            return Ok(Occupancy::HasFreeSlot);
        };
        let in_use = self.pool_of(claims);
        if in_use.slots() != pool.slots() {
            return Err(Refusal::OtherSize { pool: in_use.clone(), wanted: pool.slots() });
        }
        if claims.queue.len() >= MAX_QUEUE {
            return Err(Refusal::QueueFull);
        }
        if claims.held.len() < pool.slots() {
            Ok(Occupancy::HasFreeSlot)
        } else {
            Ok(Occupancy::Full)
        }
    }

    /// Adds a claim that has passed [`Self::check_claim`], to its pool's holders or to the end of
    /// its queue.
    pub(super) fn insert(&mut self, serial: u64, claim: Claim<T>) -> WaitId {
        let pool_claims = self.by_pool.entry(claim.pool.key.clone()).or_insert(PoolClaims::NONE);
        debug_assert!(
            !claim.is_held() || pool_claims.held.len() < claim.pool.slots(),
            "more holders than slots"
        );
        let pool_list = pool_claims.list_for(&claim);
        let session_list =
            entry_or_grow(&mut self.by_session.0, claim.session.index(), List::EMPTY);
        let deadline = claim.deadline;

        let id = WaitId(self.claims.insert(serial, claim));
        self.pool_links.push_back(pool_list, id.index());
        self.session_links.push_back(session_list, id.index());
        if let Some(due) = deadline {
            self.deadlines.insert(due, id);
        }
        id
    }

    /// Removes a claim. If that frees a slot, it is for the caller to [grant](Self::grant_next) it.
    pub(super) fn remove(&mut self, id: WaitId) -> Option<Claim<T>> {
        let claim = self.claims.remove(id.0)?;
        if let Some(pool_claims) = self.by_pool.get_mut(&claim.pool.key) {
            self.pool_links.remove(pool_claims.list_for(&claim), id.index());
            if pool_claims.held.is_empty() && pool_claims.queue.is_empty() {
                self.by_pool.remove(&claim.pool.key);
            }
        } else {
            debug_assert!(false, "a claim is in no pool");
        }
        self.session_links.remove(&mut self.by_session.0[claim.session.index()], id.index());
        if !claim.is_held() {
            self.deadlines.remove(id);
        }
        Some(claim)
    }

    /// Makes an open claim another session's.
    pub(super) fn transfer(&mut self, id: WaitId, to: SessionId) {
        let Some(claim) = self.claims.get_mut(id.0) else {
            debug_assert!(false, "the claim has ended");
            return;
        };
        self.session_links.remove(&mut self.by_session.0[claim.session.index()], id.index());
        claim.session = to;
        let new_list = entry_or_grow(&mut self.by_session.0, to.index(), List::EMPTY);
        self.session_links.push_back(new_list, id.index());
    }

    /// Grants the first claim in the queue of `pool`, if the pool has a free slot and grants are not
    /// paused.
    pub(super) fn grant_next(&mut self, pool: &Pool) -> Option<WaitId> {
        // The first test only saves the look-up below, in the usual case that nobody waits.
        if !self.has_queued_claims() || self.paused_until.is_some() {
            return None;
        }
        let pool_claims = self.by_pool.get_mut(&pool.key)?;
        if pool_claims.held.len() >= pool.slots() {
            return None;
        }
        let (key, _) = self.claims.at(pool_claims.queue.first()?);
        let id = WaitId(key);

        self.claims.get_mut(key)?.deadline = None;
        self.deadlines.remove(id);
        self.pool_links.remove(&mut pool_claims.queue, id.index());
        self.pool_links.push_back(&mut pool_claims.held, id.index());
        Some(id)
    }

    pub(super) fn assert_invariants(&self) {
        let mut held = 0;
        let mut queued = 0;
        for claims in self.by_pool.values() {
            let slots = self.pool_of(claims).slots();
            assert!(claims.held.len() <= slots, "more holders than slots");
            if !claims.queue.is_empty() && self.paused_until.is_none() {
                assert_eq!(claims.held.len(), slots, "a claim waits although a slot is free");
            }
            held += claims.held.len();
            queued += claims.queue.len();
        }
        assert_eq!(held + queued, self.claims.len(), "a claim is in no pool");
        assert_eq!(self.deadlines.len(), queued, "not every queued claim has one deadline");
        self.deadlines.assert_invariants();
    }

    /// How many claims there are, held or queued.
    pub(super) fn claim_count(&self) -> usize {
        self.claims.len()
    }
}
