//! A map from each key to a set of values.

use alloc::collections::{BTreeMap, BTreeSet};

/// A key whose last value is removed goes too, so that nothing remains of a session that has left.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct MultiMap<K, V> {
    sets: BTreeMap<K, BTreeSet<V>>,
}

impl<K: Ord, V: Ord + Copy> MultiMap<K, V> {
    pub(super) const fn new() -> Self {
        Self { sets: BTreeMap::new() }
    }

    /// The values of `key`, least first. For ids, that is oldest first.
    pub(super) fn get(&self, key: K) -> impl Iterator<Item = V> {
        let set = self.sets.get(&key).map(BTreeSet::iter);
        set.unwrap_or_default().copied()
    }

    pub(super) fn first(&self, key: K) -> Option<V> {
        self.sets.get(&key)?.first().copied()
    }

    pub(super) fn count(&self, key: K) -> usize {
        self.sets.get(&key).map_or(0, BTreeSet::len)
    }

    /// How many values all keys have together.
    pub(super) fn total(&self) -> usize {
        self.sets.values().map(BTreeSet::len).sum()
    }

    /// Returns whether `key` did not have this value yet.
    pub(super) fn insert(&mut self, key: K, value: V) -> bool {
        self.sets.entry(key).or_default().insert(value)
    }

    pub(super) fn remove(&mut self, key: K, value: V) {
        let Some(set) = self.sets.get_mut(&key) else { return };
        set.remove(&value);
        if set.is_empty() {
            self.sets.remove(&key);
        }
    }
}
