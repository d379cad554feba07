//! Storage by place: a slab, and lists that are linked through its places.
//!
//! Nothing here allocates once it has reached its size, and each change takes constant time.

use alloc::vec::Vec;
use core::cmp::Ordering;
use core::hash::{Hash, Hasher};
use core::{fmt, ops};

/// What depends only on which places were free. All values are equal, so that two ledgers with the same
/// waits are equal too.
#[derive(Clone, Copy)]
pub(super) struct Layout<T>(pub(super) T);

impl<T> fmt::Debug for Layout<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("..")
    }
}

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

/// An index into a slab. It is used again once its value is gone.
pub(super) type Place = usize;

const NONE: Place = Place::MAX;

/// Names a value by a serial number, which is never reused and so is also its place's generation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    serial: u64,
    place: Layout<Place>,
}

impl Key {
    /// For a value that is in no slab.
    #[inline]
    pub(super) const fn without_place(serial: u64) -> Self {
        Self { serial, place: Layout(NONE) }
    }

    #[inline]
    pub(super) fn place(self) -> Place {
        self.place.0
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

/// Values by key, oldest first.
#[derive(Clone)]
pub(super) struct Slab<T> {
    places: Vec<Option<(u64, T)>>,
    free: Vec<Place>,
    order: List,
    links: Links,
}

impl<T> Slab<T> {
    pub(super) const fn new() -> Self {
        Self { places: Vec::new(), free: Vec::new(), order: List::EMPTY, links: Links::new() }
    }

    /// `serial` is greater than any that it holds.
    #[inline]
    pub(super) fn insert(&mut self, serial: u64, value: T) -> Key {
        let place = self.free.pop().unwrap_or_else(|| {
            self.places.push(None);
            self.places.len() - 1
        });
        self.places[place] = Some((serial, value));
        self.links.push(&mut self.order, place);
        Key { serial, place: Layout(place) }
    }

    #[inline]
    pub(super) fn remove(&mut self, key: Key) -> Option<T> {
        let entry = self.places.get_mut(key.place())?;
        let (_, value) = entry.take_if(|(serial, _)| *serial == key.serial)?;
        self.links.remove(&mut self.order, key.place());
        self.free.push(key.place());
        Some(value)
    }

    #[inline]
    pub(super) fn get(&self, key: Key) -> Option<&T> {
        let (serial, value) = self.places.get(key.place())?.as_ref()?;
        (*serial == key.serial).then_some(value)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let (serial, value) = self.places.get_mut(key.place())?.as_mut()?;
        (*serial == key.serial).then_some(value)
    }

    /// What is in a place that a list has.
    #[inline]
    pub(super) fn at(&self, place: Place) -> (Key, &T) {
        let (serial, value) = self.places[place].as_ref().expect("a list has only places in use");
        (Key { serial: *serial, place: Layout(place) }, value)
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (Key, &T)> {
        self.links.walk(self.order).map(|place| self.at(place))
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
    ends: Layout<[Place; 2]>,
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

/// The neighbours of each place, in one of any number of lists that share no place.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Links(Layout<Vec<[Place; 2]>>);

impl Links {
    pub(super) const fn new() -> Self {
        Self(Layout(Vec::new()))
    }

    #[inline]
    pub(super) fn push(&mut self, list: &mut List, place: Place) {
        let (Layout(links), Layout([first, last])) = (&mut self.0, &mut list.ends);
        *grown(links, place, [NONE; 2]) = [*last, NONE];
        *links.get_mut(*last).map_or(first, |link| &mut link[AFTER]) = place;
        (*last, list.len) = (place, list.len + 1);
    }

    #[inline]
    pub(super) fn remove(&mut self, list: &mut List, place: Place) {
        let (Layout(links), Layout([first, last])) = (&mut self.0, &mut list.ends);
        let [before, after] = links[place];
        *links.get_mut(before).map_or(first, |link| &mut link[AFTER]) = after;
        *links.get_mut(after).map_or(last, |link| &mut link[BEFORE]) = before;
        list.len -= 1;
    }

    #[inline]
    pub(super) fn walk(&self, list: List) -> ListIter<'_> {
        ListIter { links: &self.0.0, list }
    }
}

/// An entry of a table by place, which grows as the slab does.
#[inline]
pub(super) fn grown<T: Clone>(table: &mut Vec<T>, place: Place, blank: T) -> &mut T {
    if place >= table.len() {
        table.resize(place + 1, blank);
    }
    &mut table[place]
}

/// The places of a list, in the order in which they were pushed.
pub(super) struct ListIter<'a> {
    links: &'a [[Place; 2]],
    list: List,
}

impl ListIter<'_> {
    #[inline]
    fn take_end(&mut self, end: usize, toward: usize) -> Option<Place> {
        self.list.len = self.list.len.checked_sub(1)?;
        let place = self.list.ends.0[end];
        self.list.ends.0[end] = self.links[place][toward];
        Some(place)
    }
}

impl Iterator for ListIter<'_> {
    type Item = Place;

    #[inline]
    fn next(&mut self) -> Option<Place> {
        self.take_end(BEFORE, AFTER)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.list.len, Some(self.list.len))
    }
}

impl DoubleEndedIterator for ListIter<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Place> {
        self.take_end(AFTER, BEFORE)
    }
}

impl ExactSizeIterator for ListIter<'_> {}
