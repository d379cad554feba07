//! The table of the waits that are no asks: declared waits, waits for any, and claims on slots.
//!
//! Each belongs to the connection that made it, under an id of that connection's choosing. For a
//! declared wait, that can be the session at either end.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use unwedge_core::{SessionId, WaitId};

use crate::broker::key::Key;
use crate::hash::Map;

#[derive(Clone, Copy, Debug)]
struct Entry {
    wait: WaitId,
    weight: usize,
}

/// Finds a wait in the ledger by the key that its client knows.
///
/// A wait's *weight* is how much it counts against the limit on all waits, beside the ledger's
/// count of asks and declared waits. It is 0 for a declared wait, 1 for a claim, and the number of
/// members for a wait for any.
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

    /// Removes a wait that the ledger has ended, unless its key has been given to another since.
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
