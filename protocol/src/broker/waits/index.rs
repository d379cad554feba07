//! The table of the waits that are no asks: declared waits, waits for any, and claims on slots.
//!
//! Each belongs to the connection that made it, under an id of that connection's choosing. For a
//! declared wait, that can be the session at either end.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use unwedge_core::{SessionId, WaitId};

use crate::broker::key::Key;
use crate::hash::Map;

/// A declared wait weighs nothing here, because `Waits::check_new_wait` adds the total weight to
/// the ledger's count of edges, which includes declared waits already.
pub(super) const DECLARED_WAIT_WEIGHT: usize = 0;
/// A claim on a slot is no edge, so it is counted here.
pub(super) const CLAIM_WEIGHT: usize = 1;

#[derive(Clone, Copy, Debug)]
struct Entry {
    wait: WaitId,
    weight: usize,
}

/// Finds a wait in the ledger by the key that its client knows.
///
/// A wait's *weight* is what it adds to the count that `limits::ALL_WAITS` limits. That count
/// starts from the ledger's number of asks and declared waits. A wait for any weighs as much as it
/// has members.
///
/// # Invariants
///
/// - No session's map is empty.
/// - `total_weight` is the sum of the entries' weights.
#[derive(Clone, Debug, Default)]
pub(super) struct WaitIndex {
    by_session: Map<SessionId, BTreeMap<Arc<str>, Entry>>,
    total_weight: usize,
}

impl WaitIndex {
    pub(super) fn get(&self, key: &Key) -> Option<WaitId> {
        let entry = self.by_session.get(&key.session)?.get(&key.id)?;
        Some(entry.wait)
    }

    pub(super) fn count_of(&self, session: SessionId) -> usize {
        self.by_session.get(&session).map_or(0, BTreeMap::len)
    }

    pub(super) fn waits_of(&self, session: SessionId) -> impl Iterator<Item = WaitId> {
        let entries = self.by_session.get(&session).into_iter().flat_map(BTreeMap::values);
        entries.map(|entry| entry.wait)
    }

    pub(super) fn total_weight(&self) -> usize {
        self.total_weight
    }

    /// Each wait, with the session that has made it.
    pub(super) fn iter(&self) -> impl Iterator<Item = (SessionId, WaitId)> {
        self.by_session.iter().flat_map(|(&session, entries)| {
            entries.values().map(move |entry| (session, entry.wait))
        })
    }

    pub(super) fn insert(&mut self, key: Key, wait: WaitId, weight: usize) {
        let entries = self.by_session.entry(key.session).or_default();
        let replaced = entries.insert(key.id, Entry { wait, weight });
        debug_assert!(replaced.is_none(), "two waits have one key");
        self.total_weight += weight;
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<WaitId> {
        let entries = self.by_session.get_mut(&key.session)?;
        let entry = entries.remove(&key.id)?;
        if entries.is_empty() {
            self.by_session.remove(&key.session);
        }
        self.total_weight -= entry.weight;
        Some(entry.wait)
    }

    /// Removes a wait that the ledger has ended, unless its client has since made a new wait under
    /// the same key.
    pub(super) fn remove_ended(&mut self, key: &Key, wait: WaitId) {
        if self.get(key) == Some(wait) {
            self.remove(key);
        }
    }

    /// Removes and returns all the waits that a session has made.
    pub(super) fn remove_all(
        &mut self,
        session: SessionId,
    ) -> impl Iterator<Item = WaitId> + use<> {
        let entries = self.by_session.remove(&session).unwrap_or_default();
        self.total_weight -= weight_of(&entries);
        entries.into_values().map(|entry| entry.wait)
    }

    pub(super) fn assert_invariants(&self) {
        assert!(self.by_session.values().all(|entries| !entries.is_empty()));
        assert_eq!(self.total_weight, self.by_session.values().map(weight_of).sum::<usize>());
    }
}

fn weight_of(entries: &BTreeMap<Arc<str>, Entry>) -> usize {
    entries.values().map(|entry| entry.weight).sum()
}
