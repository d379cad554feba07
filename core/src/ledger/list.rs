//! Doubly linked lists of slab indices.
//!
//! A [`List`] holds only its first index, its last and its length. The links between them are in a
//! [`Links`] table, which many lists share. For example, each session has a `List` of its waits, and
//! one `Links` serves all of those, since a wait is in just one of them. So a wait joins or leaves a
//! list in constant time, and no list allocates.

use alloc::vec::Vec;

use super::slab::entry_or_grow;
use super::uncompared::Uncompared;

/// In place of an index: there is no such neighbour, or the list is empty.
const NONE: usize = usize::MAX;

/// The head of one list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct List {
    first: Uncompared<usize>,
    last: Uncompared<usize>,
    len: usize,
}

impl List {
    pub(super) const EMPTY: Self = Self { first: Uncompared(NONE), last: Uncompared(NONE), len: 0 };

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(super) fn first(&self) -> Option<usize> {
        if self.is_empty() { None } else { Some(self.first.0) }
    }
}

/// The neighbours of one index in its list.
#[derive(Clone, Copy)]
struct Link {
    previous: usize,
    next: usize,
}

/// The links of any number of lists, of which no two contain the same index.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Links {
    by_index: Uncompared<Vec<Link>>,
}

impl Links {
    pub(super) const fn new() -> Self {
        Self { by_index: Uncompared(Vec::new()) }
    }

    /// Adds `index`, which is in none of this table's lists, to the end of `list`.
    #[inline(always)]
    pub(super) fn push_back(&mut self, list: &mut List, index: usize) {
        let links = &mut self.by_index.0;
        let link = Link { previous: list.last.0, next: NONE };
        *entry_or_grow(links, index, link) = link;

        if link.previous == NONE {
            list.first.0 = index;
        } else {
            links[link.previous].next = index;
        }
        list.last.0 = index;
        list.len += 1;
    }

    /// Takes `index` out of `list`, which must have it.
    #[inline(always)]
    pub(super) fn remove(&mut self, list: &mut List, index: usize) {
        let links = &mut self.by_index.0;
        let Link { previous, next } = links[index];

        if previous == NONE {
            debug_assert_eq!(list.first.0, index, "the index is in another list");
            list.first.0 = next;
        } else {
            links[previous].next = next;
        }
        if next == NONE {
            debug_assert_eq!(list.last.0, index, "the index is in another list");
            list.last.0 = previous;
        } else {
            links[next].previous = previous;
        }
        list.len -= 1;
    }

    /// The indices of `list`, in the order in which they were pushed.
    #[inline]
    pub(super) fn iter(&self, list: List) -> ListIter<'_> {
        ListIter { links: &self.by_index.0, rest: list }
    }
}

/// From [`Links::iter`].
pub(super) struct ListIter<'a> {
    links: &'a [Link],
    /// The part of the list that has not been visited, from either end.
    rest: List,
}

impl Iterator for ListIter<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        if self.rest.is_empty() {
            return None;
        }
        let index = self.rest.first.0;
        self.rest.first.0 = self.links[index].next;
        self.rest.len -= 1;
        Some(index)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.rest.len, Some(self.rest.len))
    }
}

impl DoubleEndedIterator for ListIter<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<usize> {
        if self.rest.is_empty() {
            return None;
        }
        let index = self.rest.last.0;
        self.rest.last.0 = self.links[index].previous;
        self.rest.len -= 1;
        Some(index)
    }
}

impl ExactSizeIterator for ListIter<'_> {}
