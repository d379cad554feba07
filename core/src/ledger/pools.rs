//! The pools: who holds their slots, and who is next.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::deadlines::Deadlines;
use super::slab::{Layout, Links, List, Slab, grown};
use super::types::{
    MAX_POOL_NAME, MAX_POOLS, MAX_QUEUE, MAX_SLOTS, MAX_WAITS, Refusal, SessionId, WaitId,
};
use crate::Instant;
use crate::pool::{Pool, SharedKey};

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

/// The claims on one pool, which exists while it has any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Claims {
    held: List,
    queue: List,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pools<T> {
    pools: BTreeMap<SharedKey, Claims>,
    claims: Slab<Claim<T>>,
    pool_links: Links,
    /// Each session's claims, by its place.
    sessions: Layout<Vec<List>>,
    session_links: Links,
    /// Of all that are queued.
    deadlines: Deadlines,
    paused_until: Option<Instant>,
}

impl<T> Pools<T> {
    pub(super) const fn new() -> Self {
        Self {
            pools: BTreeMap::new(),
            claims: Slab::new(),
            pool_links: Links::new(),
            sessions: Layout(Vec::new()),
            session_links: Links::new(),
            deadlines: Deadlines::new(),
            paused_until: None,
        }
    }

    /// Those in use, by name.
    pub(super) fn all(&self) -> impl ExactSizeIterator<Item = &Pool> {
        self.pools.values().map(|claims| self.pool_of(claims))
    }

    /// The pool of this name, as it is in use.
    pub(super) fn in_use(&self, pool: &Pool) -> Option<&Pool> {
        self.pools.get(&pool.key).map(|claims| self.pool_of(claims))
    }

    fn pool_of(&self, Claims { held, queue }: &Claims) -> &Pool {
        let any = self.pool_links.walk(*held).chain(self.pool_links.walk(*queue)).next();
        &self.claims.at(any.expect("a pool exists while it has claims")).1.pool
    }

    pub(super) fn get(&self, id: WaitId) -> Option<&Claim<T>> {
        self.claims.get(id.0)
    }

    pub(super) fn claim(&self, id: WaitId) -> &Claim<T> {
        &self.claims[id.0]
    }

    fn walk<'a>(
        &'a self,
        links: &'a Links,
        list: Option<List>,
    ) -> impl DoubleEndedIterator<Item = (WaitId, &'a Claim<T>)> + ExactSizeIterator {
        links.walk(list.unwrap_or(List::EMPTY)).map(|place| {
            let (key, claim) = self.claims.at(place);
            (WaitId(key), claim)
        })
    }

    /// The claims of a session that has not left.
    pub(super) fn of(
        &self,
        session: SessionId,
    ) -> impl ExactSizeIterator<Item = (WaitId, &Claim<T>)> {
        self.walk(&self.session_links, self.sessions.0.get(session.0.place()).copied())
    }

    /// Oldest first, which after a reclaim is not the order in which they got their slots.
    pub(super) fn held(&self, pool: &Pool) -> Vec<&Claim<T>> {
        let list = self.pools.get(&pool.key).map(|claims| claims.held);
        let mut held = Vec::from_iter(self.walk(&self.pool_links, list));
        held.sort_by_key(|(id, _)| *id);
        held.into_iter().map(|(_, claim)| claim).collect()
    }

    /// Oldest first.
    pub(super) fn queue<'a>(
        &'a self,
        pool: &Pool,
    ) -> impl DoubleEndedIterator<Item = (WaitId, &'a Claim<T>)> + use<'a, T> {
        self.walk(&self.pool_links, self.pools.get(&pool.key).map(|claims| claims.queue))
    }

    /// All claims on a pool, in no order that matters.
    pub(super) fn on<'a>(&'a self, pool: &Pool) -> impl Iterator<Item = &'a Claim<T>> + use<'a, T> {
        let held = self.walk(&self.pool_links, self.pools.get(&pool.key).map(|claims| claims.held));
        held.chain(self.queue(pool)).map(|(_, claim)| claim)
    }

    /// The queued claim that expires first.
    pub(super) fn next_deadline(&self) -> Option<(Instant, WaitId)> {
        self.deadlines.first()
    }

    pub(super) fn paused_until(&self) -> Option<Instant> {
        self.paused_until
    }

    pub(super) fn set_paused_until(&mut self, until: Option<Instant>) {
        self.paused_until = until;
    }

    /// Whether `session` may have one more claim on `pool`, and if so, whether a slot is unheld.
    pub(super) fn check(&self, session: SessionId, pool: &Pool) -> Result<bool, Refusal> {
        let has_name = !pool.name().trim_start().is_empty() && pool.name().len() <= MAX_POOL_NAME;
        if !has_name || !(1..=MAX_SLOTS).contains(&pool.slots()) {
            return Err(Refusal::InvalidPool);
        }
        match self.pools.get(&pool.key).map(|claims| (self.pool_of(claims), claims)) {
            _ if self.of(session).len() >= MAX_WAITS => Err(Refusal::TooManyClaims),
            Some((in_use, _)) if in_use.slots() != pool.slots() => {
                Err(Refusal::OtherSize { pool: in_use.clone(), wanted: pool.slots() })
            }
            Some((_, claims)) if claims.queue.len() >= MAX_QUEUE => Err(Refusal::QueueFull),
            Some((_, claims)) => Ok(claims.held.len() < pool.slots()),
            None if self.pools.len() >= MAX_POOLS => Err(Refusal::TooManyPools),
            None => Ok(true),
        }
    }

    pub(super) fn insert(&mut self, serial: u64, claim: Claim<T>) -> WaitId {
        let unused = Claims { held: List::EMPTY, queue: List::EMPTY };
        let claims = self.pools.entry(claim.pool.key.clone()).or_insert(unused);
        let own = grown(&mut self.sessions.0, claim.session.0.place(), List::EMPTY);
        let (deadline, list) = (claim.deadline, claims.list_for(&claim));
        let id = WaitId(self.claims.insert(serial, claim));
        self.pool_links.push(list, id.0.place());
        self.session_links.push(own, id.0.place());
        deadline.inspect(|&due| self.deadlines.insert(due, id));
        id
    }

    pub(super) fn remove(&mut self, id: WaitId) -> Option<Claim<T>> {
        let claim = self.claims.remove(id.0)?;
        let claims = self.pools.get_mut(&claim.pool.key)?;
        self.pool_links.remove(claims.list_for(&claim), id.0.place());
        if claims.held.is_empty() && claims.queue.is_empty() {
            self.pools.remove(&claim.pool.key);
        }
        self.session_links.remove(&mut self.sessions.0[claim.session.0.place()], id.0.place());
        claim.deadline.inspect(|_| self.deadlines.remove(id));
        Some(claim)
    }

    pub(super) fn set_session(&mut self, id: WaitId, session: SessionId) {
        let former = core::mem::replace(&mut self.claims[id.0].session, session);
        self.session_links.remove(&mut self.sessions.0[former.0.place()], id.0.place());
        let own = grown(&mut self.sessions.0, session.0.place(), List::EMPTY);
        self.session_links.push(own, id.0.place());
    }

    /// Gives a free slot to the first in the queue, if there are both.
    pub(super) fn grant_next(&mut self, pool: &Pool) -> Option<WaitId> {
        self.next_deadline().filter(|_| self.paused_until.is_none())?;
        let claims = self.pools.get_mut(&pool.key).filter(|it| it.held.len() < pool.slots())?;
        let (key, _) = self.claims.at(self.pool_links.walk(claims.queue).next()?);
        self.pool_links.remove(&mut claims.queue, key.place());
        self.pool_links.push(&mut claims.held, key.place());
        self.claims[key].deadline = None;
        self.deadlines.remove(WaitId(key));
        Some(WaitId(key))
    }
}

impl Claims {
    fn list_for<T>(&mut self, claim: &Claim<T>) -> &mut List {
        if claim.is_held() { &mut self.held } else { &mut self.queue }
    }
}
