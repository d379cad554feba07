//! The pools: who holds their slots, and who is next.

use alloc::collections::{BTreeMap, BTreeSet};

use super::index::Index;
use super::types::{
    MAX_POOL_NAME, MAX_POOLS, MAX_QUEUE, MAX_SLOTS, MAX_WAITS, Refusal, SessionId, WaitId,
};
use crate::Instant;
use crate::pool::{Pool, PoolKey};

/// A session's place in a pool's queue, and then its slot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Claim<T> {
    session: SessionId,
    pool: Pool,
    /// Present while it is queued.
    deadline: Option<Instant>,
    tag: T,
}

impl<T> Claim<T> {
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

    /// When it gives up its place in the queue. A slot is held with no deadline.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// What the caller attached to it.
    pub fn tag(&self) -> &T {
        &self.tag
    }
}

/// The claims on one pool, which exists while it has any. An older claim has a smaller id.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Claims {
    pub(super) pool: Pool,
    pub(super) held: BTreeSet<WaitId>,
    pub(super) queue: BTreeSet<WaitId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pools<T> {
    pools: BTreeMap<PoolKey, Claims>,
    claims: BTreeMap<WaitId, Claim<T>>,
    by_session: Index<SessionId>,
    /// Of all that are queued.
    deadlines: BTreeSet<(Instant, WaitId)>,
    paused_until: Option<Instant>,
}

impl<T> Pools<T> {
    pub(super) const fn new() -> Self {
        Self {
            pools: BTreeMap::new(),
            claims: BTreeMap::new(),
            by_session: Index::new(),
            deadlines: BTreeSet::new(),
            paused_until: None,
        }
    }

    pub(super) fn all(&self) -> &BTreeMap<PoolKey, Claims> {
        &self.pools
    }

    pub(super) fn claims(&self) -> &BTreeMap<WaitId, Claim<T>> {
        &self.claims
    }

    pub(super) fn by_session(&self) -> &Index<SessionId> {
        &self.by_session
    }

    /// The queued claim that expires first.
    pub(super) fn next_deadline(&self) -> Option<(Instant, WaitId)> {
        self.deadlines.first().copied()
    }

    pub(super) fn paused_until(&self) -> Option<Instant> {
        self.paused_until
    }

    pub(super) fn set_paused_until(&mut self, until: Option<Instant>) {
        self.paused_until = until;
    }

    /// Whether `session` may have one more claim on `pool`, and if so, whether a slot is unheld.
    pub(super) fn check(&self, session: SessionId, pool: &Pool) -> Result<bool, Refusal> {
        let has_name = !pool.name().trim().is_empty() && pool.name().len() <= MAX_POOL_NAME;
        if !has_name || !(1..=MAX_SLOTS).contains(&pool.slots()) {
            return Err(Refusal::InvalidPool);
        }
        match self.pools.get(&pool.key) {
            _ if self.by_session.count(session) >= MAX_WAITS => Err(Refusal::TooManyClaims),
            Some(claims) if claims.pool != *pool => {
                Err(Refusal::OtherSize { pool: claims.pool.clone(), wanted: pool.slots() })
            }
            Some(claims) if claims.queue.len() >= MAX_QUEUE => Err(Refusal::QueueFull),
            Some(claims) => Ok(claims.held.len() < pool.slots()),
            None if self.pools.len() >= MAX_POOLS => Err(Refusal::TooManyPools),
            None => Ok(true),
        }
    }

    pub(super) fn insert(&mut self, id: WaitId, claim: Claim<T>) {
        let claims = self.pools.entry(claim.pool.key.clone()).or_insert_with(|| Claims {
            pool: claim.pool.clone(),
            held: BTreeSet::new(),
            queue: BTreeSet::new(),
        });
        if claim.is_held() { &mut claims.held } else { &mut claims.queue }.insert(id);
        self.deadlines.extend(claim.deadline.map(|due| (due, id)));
        self.by_session.insert(claim.session, id);
        self.claims.insert(id, claim);
    }

    pub(super) fn remove(&mut self, id: WaitId) -> Option<Claim<T>> {
        let claim = self.claims.remove(&id)?;
        let claims = self.pools.get_mut(&claim.pool.key)?;
        claims.held.remove(&id);
        claims.queue.remove(&id);
        if claims.held.is_empty() && claims.queue.is_empty() {
            self.pools.remove(&claim.pool.key);
        }
        claim.deadline.map(|due| self.deadlines.remove(&(due, id)));
        self.by_session.remove(claim.session, id);
        Some(claim)
    }

    /// Gives a free slot to the first in the queue, if there are both.
    pub(super) fn grant_next(&mut self, pool: &PoolKey) -> Option<WaitId> {
        let claims = self.pools.get_mut(pool).filter(|it| it.held.len() < it.pool.slots());
        let claims = claims.filter(|_| self.paused_until.is_none())?;
        let id = claims.queue.pop_first()?;
        claims.held.insert(id);
        let due = self.claims.get_mut(&id)?.deadline.take()?;
        self.deadlines.remove(&(due, id));
        Some(id)
    }
}
