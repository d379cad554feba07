//! A slab: a vector whose free entries are used again.
//!
//! A [`Key`] holds an index into the vector, and a serial number that is never reused. So a look-up
//! is an index and a comparison, and a stale key finds nothing, even if its index is in use again.
//! Nothing allocates once the slab has reached its size, and each change then takes constant time.

use alloc::vec::Vec;
use core::fmt;
use core::hash::{Hash, Hasher};

use super::list::{Links, List};
use super::uncompared::Uncompared;

/// The name of a value in a slab. Keys are compared, ordered and printed by serial number alone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    serial: u64,
    index: Uncompared<usize>,
}

impl Key {
    /// A key that no slab has. It is the id of a wait for any, which is stored in a map instead.
    #[inline]
    pub(super) const fn without_index(serial: u64) -> Self {
        Self { serial, index: Uncompared(usize::MAX) }
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        self.index.0
    }

    pub(super) fn serial(self) -> u64 {
        self.serial
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serial.fmt(out)
    }
}

#[derive(Clone)]
struct Entry<T> {
    serial: u64,
    value: T,
}

/// Values by key, which can be listed oldest first.
#[derive(Clone)]
pub(super) struct Slab<T> {
    entries: Vec<Option<Entry<T>>>,
    /// The indices at which `entries` has `None`.
    free: Vec<usize>,
    /// All other indices, in the order of insertion.
    order: List,
    order_links: Links,
}

impl<T> Slab<T> {
    pub(super) const fn new() -> Self {
        Self {
            entries: Vec::new(),
            free: Vec::new(),
            order: List::EMPTY,
            order_links: Links::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.order.len()
    }

    /// `serial` must be greater than that of any value in the slab.
    #[inline(always)]
    pub(super) fn insert(&mut self, serial: u64, value: T) -> Key {
        let index = match self.free.pop() {
            Some(index) => index,
            None => {
                self.entries.push(None);
                self.entries.len() - 1
            }
        };
        debug_assert!(self.entries[index].is_none(), "a free index is in use");
        self.entries[index] = Some(Entry { serial, value });
        self.order_links.push_back(&mut self.order, index);
        Key { serial, index: Uncompared(index) }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key) -> Option<T> {
        let stored = self.entries.get_mut(key.index())?;
        if stored.as_ref()?.serial != key.serial {
            return None;
        }
        let entry = stored.take()?;
        self.order_links.remove(&mut self.order, key.index());
        self.free.push(key.index());
        Some(entry.value)
    }

    #[inline]
    pub(super) fn get(&self, key: Key) -> Option<&T> {
        match self.entries.get(key.index()) {
            Some(Some(entry)) if entry.serial == key.serial => Some(&entry.value),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        match self.entries.get_mut(key.index()) {
            Some(Some(entry)) if entry.serial == key.serial => Some(&mut entry.value),
            _ => None,
        }
    }

    /// The key and the value at an index that was read from a [`List`].
    #[inline]
    pub(super) fn at(&self, index: usize) -> (Key, &T) {
        let entry = self.entries[index].as_ref();
        let entry = entry.expect("a value leaves its lists in the same step as the slab");
        (Key { serial: entry.serial, index: Uncompared(index) }, &entry.value)
    }

    /// All values, oldest first.
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (Key, &T)> {
        self.order_links.iter(self.order).map(|index| self.at(index))
    }
}

// These traits see the keys and values in order, and not which index each happens to have.

impl<T: PartialEq> PartialEq for Slab<T> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<T: Eq> Eq for Slab<T> {}

impl<T: Hash> Hash for Slab<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.len().hash(state);
        for key_and_value in self.iter() {
            key_and_value.hash(state);
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Slab<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_map().entries(self.iter()).finish()
    }
}

/// The entry at `index` of a table that runs parallel to a slab. If the slab has outgrown the table,
/// the table is first filled up with `default`.
#[inline]
pub(super) fn entry_or_grow<T: Clone>(table: &mut Vec<T>, index: usize, default: T) -> &mut T {
    if index >= table.len() {
        table.resize(index + 1, default);
    }
    &mut table[index]
}
