//! A map from a key to a set of ids.

use alloc::collections::{BTreeMap, BTreeSet};

use super::types::WaitId;

/// It keeps no empty set.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Index<K, Id = WaitId>(BTreeMap<K, BTreeSet<Id>>);

impl<K: Ord, Id: Ord + Copy> Index<K, Id> {
    pub(super) const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Oldest first.
    pub(super) fn get(&self, key: K) -> impl Iterator<Item = Id> {
        self.0.get(&key).into_iter().flatten().copied()
    }

    pub(super) fn first(&self, key: K) -> Option<Id> {
        self.0.get(&key)?.first().copied()
    }

    pub(super) fn count(&self, key: K) -> usize {
        self.0.get(&key).map_or(0, BTreeSet::len)
    }

    /// Tells whether it is new.
    pub(super) fn insert(&mut self, key: K, id: Id) -> bool {
        self.0.entry(key).or_default().insert(id)
    }

    pub(super) fn remove(&mut self, key: K, id: Id) {
        if self.0.get_mut(&key).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.0.remove(&key);
        }
    }
}
