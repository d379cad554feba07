//! The waits for any of several sessions, which are called their *members*.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::multimap::MultiMap;
use super::types::{SessionId, WaitId};
use crate::Instant;

/// A wait for any of several sessions. It ends as soon as one of them leaves.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AnyWait<T> {
    from: SessionId,
    to: Vec<SessionId>,
    since: Instant,
    /// The asks that are attached to it. It ends as soon as one of them does.
    asks: Vec<WaitId>,
    tag: T,
}

impl<T> AnyWait<T> {
    pub(super) fn new(from: SessionId, to: Vec<SessionId>, since: Instant, tag: T) -> Self {
        Self { from, to, since, asks: Vec::new(), tag }
    }

    /// The session that waits.
    pub fn from(&self) -> SessionId {
        self.from
    }

    /// The sessions that it waits for, each once.
    pub fn to(&self) -> &[SessionId] {
        &self.to
    }

    /// When it began.
    pub fn since(&self) -> Instant {
        self.since
    }

    /// What the caller attached to it.
    pub fn tag(&self) -> &T {
        &self.tag
    }
}

/// The open waits for any, with three indices into them. Each method lists waits oldest first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct AnyWaits<T> {
    waits: BTreeMap<WaitId, AnyWait<T>>,
    by_waiter: MultiMap<SessionId, WaitId>,
    by_member: MultiMap<SessionId, WaitId>,
    by_attached_ask: MultiMap<WaitId, WaitId>,
}

impl<T> AnyWaits<T> {
    pub(super) const fn new() -> Self {
        Self {
            waits: BTreeMap::new(),
            by_waiter: MultiMap::new(),
            by_member: MultiMap::new(),
            by_attached_ask: MultiMap::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waits.is_empty()
    }

    pub(super) fn get(&self, id: WaitId) -> Option<&AnyWait<T>> {
        self.waits.get(&id)
    }

    pub(super) fn all(&self) -> impl ExactSizeIterator<Item = (WaitId, &AnyWait<T>)> {
        self.waits.iter().map(|(&id, wait)| (id, wait))
    }

    /// The waits in which `session` is the one that waits.
    pub(super) fn of_waiter(
        &self,
        session: SessionId,
    ) -> impl Iterator<Item = (WaitId, &AnyWait<T>)> {
        self.by_waiter.get(session).filter_map(|id| Some((id, self.get(id)?)))
    }

    pub(super) fn count_of_waiter(&self, session: SessionId) -> usize {
        self.by_waiter.count(session)
    }

    /// The waits in which `session` is one of those that are waited for.
    pub(super) fn with_member(
        &self,
        session: SessionId,
    ) -> impl Iterator<Item = (WaitId, &AnyWait<T>)> {
        self.by_member.get(session).filter_map(|id| Some((id, self.get(id)?)))
    }

    /// The waits that end together with `ask`.
    pub(super) fn attached_to(&self, ask: WaitId) -> impl Iterator<Item = WaitId> {
        self.by_attached_ask.get(ask)
    }

    /// The first of [`Self::attached_to`]. This is quicker, which matters at the end of every ask.
    pub(super) fn first_attached_to(&self, ask: WaitId) -> Option<WaitId> {
        self.by_attached_ask.first(ask)
    }

    pub(super) fn insert(&mut self, id: WaitId, wait: AnyWait<T>) {
        self.by_waiter.insert(wait.from, id);
        for &member in &wait.to {
            self.by_member.insert(member, id);
        }
        self.waits.insert(id, wait);
    }

    /// Notes that the wait `id` is to end together with `ask`.
    pub(super) fn attach(&mut self, id: WaitId, ask: WaitId) {
        let Some(wait) = self.waits.get_mut(&id) else {
            debug_assert!(false, "an ask is attached to a wait that has ended");
            return;
        };
        let is_new = self.by_attached_ask.insert(ask, id);
        if is_new {
            wait.asks.push(ask);
        }
    }

    pub(super) fn remove(&mut self, id: WaitId) -> Option<AnyWait<T>> {
        let wait = self.waits.remove(&id)?;
        self.by_waiter.remove(wait.from, id);
        for &member in &wait.to {
            self.by_member.remove(member, id);
        }
        for &ask in &wait.asks {
            self.by_attached_ask.remove(ask, id);
        }
        Some(wait)
    }

    pub(super) fn assert_invariants(&self) {
        let members: usize = self.waits.values().map(|wait| wait.to.len()).sum();
        let asks: usize = self.waits.values().map(|wait| wait.asks.len()).sum();
        assert_eq!(self.by_waiter.total(), self.waits.len(), "the index by waiter is stale");
        assert_eq!(self.by_member.total(), members, "the index by member is stale");
        assert_eq!(self.by_attached_ask.total(), asks, "the index by ask is stale");
    }
}
