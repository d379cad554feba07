//! Storage by slot: a slab, and lists that are linked through its slots.
//!
//! Nothing here allocates once it has reached its size, and each change takes constant time.

use alloc::vec::Vec;
use core::cmp::Ordering;
use core::hash::{Hash, Hasher};
use core::{fmt, ops};

/// What depends only on which slots were free. All values are equal, so that two ledgers with the same
/// waits are equal too.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout<T>(pub(super) T);

impl<T> PartialEq for Layout<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for Layout<T> {}

impl<T> PartialOrd for Layout<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for Layout<T> {
    fn cmp(&self, _: &Self) -> Ordering {
        Ordering::Equal
    }
}

impl<T> Hash for Layout<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// A place in a slab. It is used again once its value is gone.
pub(super) type Slot = usize;

const NONE: Slot = Slot::MAX;

/// Names a value by a serial number, which is never reused and so is also its slot's generation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    serial: u64,
    slot: Layout<Slot>,
}

impl Key {
    /// For a value that is in no slab.
    #[inline]
    pub(super) const fn without_slot(serial: u64) -> Self {
        Self { serial, slot: Layout(NONE) }
    }

    #[inline]
    pub(super) fn slot(self) -> Slot {
        self.slot.0
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serial.fmt(out)
    }
}

/// Values by key, oldest first.
#[derive(Clone)]
pub(super) struct Slab<T> {
    slots: Vec<Option<(u64, T)>>,
    free: Vec<Slot>,
    order: List,
    links: Links,
}

impl<T> Slab<T> {
    pub(super) const fn new() -> Self {
        Self { slots: Vec::new(), free: Vec::new(), order: List::EMPTY, links: Links::new() }
    }

    /// `serial` is greater than any before.
    #[inline]
    pub(super) fn insert(&mut self, serial: u64, value: T) -> Key {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some((serial, value));
        self.links.push(&mut self.order, slot);
        Key { serial, slot: Layout(slot) }
    }

    #[inline]
    pub(super) fn remove(&mut self, key: Key) -> Option<T> {
        let place = self.slots.get_mut(key.slot())?;
        let (_, value) = place.take_if(|(serial, _)| *serial == key.serial)?;
        self.links.remove(&mut self.order, key.slot());
        self.free.push(key.slot());
        Some(value)
    }

    #[inline]
    pub(super) fn get(&self, key: Key) -> Option<&T> {
        let (serial, value) = self.slots.get(key.slot())?.as_ref()?;
        (*serial == key.serial).then_some(value)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let (serial, value) = self.slots.get_mut(key.slot())?.as_mut()?;
        (*serial == key.serial).then_some(value)
    }

    /// What is in a slot that a list has.
    #[inline]
    pub(super) fn at(&self, slot: Slot) -> (Key, &T) {
        let (serial, value) = self.slots[slot].as_ref().expect("a list has only slots in use");
        (Key { serial: *serial, slot: Layout(slot) }, value)
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (Key, &T)> {
        self.links.walk(self.order).map(|slot| self.at(slot))
    }
}

impl<T> ops::Index<Key> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, key: Key) -> &T {
        self.get(key).expect("the ledger refers only to what it holds")
    }
}

impl<T> ops::IndexMut<Key> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, key: Key) -> &mut T {
        self.get_mut(key).expect("the ledger refers only to what it holds")
    }
}

impl<T: PartialEq> PartialEq for Slab<T> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<T: Eq> Eq for Slab<T> {}

impl<T: Hash> Hash for Slab<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.order.hash(state);
        self.iter().for_each(|entry| entry.hash(state));
    }
}

impl<T: fmt::Debug> fmt::Debug for Slab<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_map().entries(self.iter()).finish()
    }
}

/// The ends of a list, whose links are in some [`Links`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct List {
    ends: Layout<[Slot; 2]>,
    len: usize,
}

impl List {
    pub(super) const EMPTY: Self = Self { ends: Layout([NONE; 2]), len: 0 };

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }
}

const BEFORE: usize = 0;
const AFTER: usize = 1;

/// The neighbours of each slot, in one of any number of lists that share no slot.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Links(Layout<Vec<[Slot; 2]>>);

impl Links {
    pub(super) const fn new() -> Self {
        Self(Layout(Vec::new()))
    }

    #[inline]
    pub(super) fn push(&mut self, list: &mut List, slot: Slot) {
        let (Layout(links), Layout([first, last])) = (&mut self.0, &mut list.ends);
        *grown(links, slot, [NONE; 2]) = [*last, NONE];
        *links.get_mut(*last).map_or(first, |link| &mut link[AFTER]) = slot;
        (*last, list.len) = (slot, list.len + 1);
    }

    #[inline]
    pub(super) fn remove(&mut self, list: &mut List, slot: Slot) {
        let (Layout(links), Layout([first, last])) = (&mut self.0, &mut list.ends);
        let [before, after] = links[slot];
        *links.get_mut(before).map_or(first, |link| &mut link[AFTER]) = after;
        *links.get_mut(after).map_or(last, |link| &mut link[BEFORE]) = before;
        list.len -= 1;
    }

    #[inline]
    pub(super) fn walk(&self, list: List) -> Walk<'_> {
        Walk { links: &self.0.0, list }
    }
}

/// An entry of a table by slot, which grows as the slab does.
#[inline]
pub(super) fn grown<T: Clone>(table: &mut Vec<T>, slot: Slot, blank: T) -> &mut T {
    if slot >= table.len() {
        table.resize(slot + 1, blank);
    }
    &mut table[slot]
}

/// The slots of a list, in the order in which they were pushed.
#[derive(Clone)]
pub(super) struct Walk<'a> {
    links: &'a [[Slot; 2]],
    list: List,
}

impl Walk<'_> {
    #[inline]
    fn take_end(&mut self, end: usize, toward: usize) -> Option<Slot> {
        self.list.len = self.list.len.checked_sub(1)?;
        let slot = self.list.ends.0[end];
        self.list.ends.0[end] = self.links[slot][toward];
        Some(slot)
    }
}

impl Iterator for Walk<'_> {
    type Item = Slot;

    #[inline]
    fn next(&mut self) -> Option<Slot> {
        self.take_end(BEFORE, AFTER)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.list.len, Some(self.list.len))
    }
}

impl DoubleEndedIterator for Walk<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Slot> {
        self.take_end(AFTER, BEFORE)
    }
}

impl ExactSizeIterator for Walk<'_> {}
