//! The waits for any of several sessions.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::index::Index;
use super::types::{SessionId, WaitId};
use crate::Instant;

/// A wait for any of several sessions. It ends as soon as one of them leaves.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AnyWait<T> {
    from: SessionId,
    to: Vec<SessionId>,
    since: Instant,
    /// The asks that it ends with.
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct AnyWaits<T> {
    waits: BTreeMap<WaitId, AnyWait<T>>,
    by_waiter: Index<SessionId>,
    by_member: Index<SessionId>,
    by_ask: Index<WaitId>,
}

impl<T> AnyWaits<T> {
    pub(super) const fn new() -> Self {
        Self {
            waits: BTreeMap::new(),
            by_waiter: Index::new(),
            by_member: Index::new(),
            by_ask: Index::new(),
        }
    }

    pub(super) fn all(&self) -> &BTreeMap<WaitId, AnyWait<T>> {
        &self.waits
    }

    pub(super) fn by_waiter(&self) -> &Index<SessionId> {
        &self.by_waiter
    }

    pub(super) fn by_member(&self) -> &Index<SessionId> {
        &self.by_member
    }

    pub(super) fn by_ask(&self) -> &Index<WaitId> {
        &self.by_ask
    }

    pub(super) fn insert(&mut self, id: WaitId, wait: AnyWait<T>) {
        self.by_waiter.insert(wait.from, id);
        wait.to.iter().for_each(|&member| _ = self.by_member.insert(member, id));
        self.waits.insert(id, wait);
    }

    pub(super) fn attach(&mut self, id: WaitId, ask: WaitId) {
        if let Some(wait) = self.waits.get_mut(&id) {
            wait.asks.extend(self.by_ask.insert(ask, id).then_some(ask));
        }
    }

    pub(super) fn remove(&mut self, id: WaitId) -> Option<AnyWait<T>> {
        let wait = self.waits.remove(&id)?;
        self.by_waiter.remove(wait.from, id);
        wait.to.iter().for_each(|&member| self.by_member.remove(member, id));
        wait.asks.iter().for_each(|&ask| self.by_ask.remove(ask, id));
        Some(wait)
    }
}
