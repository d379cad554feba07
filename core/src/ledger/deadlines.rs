//! A queue of deadlines, from which any one can be removed.
//!
//! It is a binary min-heap in a vector, with a table of each wait's position in that vector. Most
//! often a new deadline is the latest of all, and its wait ends before another begins. Then the
//! deadline is pushed and popped, and nothing else moves.

use alloc::vec::Vec;

use super::slab::entry_or_grow;
use super::types::WaitId;
use super::uncompared::Uncompared;
use crate::Instant;

/// When a wait expires. Of two with the same time, the older wait's counts as earlier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Deadline {
    pub(super) due: Instant,
    pub(super) wait: WaitId,
}

/// The deadlines of the waits in one slab.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Deadlines {
    /// No deadline is earlier than its parent. The children of position `n` are `2n + 1` and `2n + 2`.
    heap: Uncompared<Vec<Deadline>>,
    /// Each wait's position in `heap`, by the wait's slab index.
    positions: Uncompared<Vec<usize>>,
}

impl Deadlines {
    pub(super) const fn new() -> Self {
        Self { heap: Uncompared(Vec::new()), positions: Uncompared(Vec::new()) }
    }

    pub(super) fn len(&self) -> usize {
        self.heap.0.len()
    }

    #[inline]
    pub(super) fn earliest(&self) -> Option<Deadline> {
        self.heap.0.first().copied()
    }

    #[inline]
    pub(super) fn insert(&mut self, due: Instant, wait: WaitId) {
        let deadline = Deadline { due, wait };
        self.heap.0.push(deadline);
        self.sift(self.len() - 1, deadline);
    }

    /// Removes the deadline of `wait`, which must have one here.
    #[inline]
    pub(super) fn remove(&mut self, wait: WaitId) {
        let hole = self.positions.0[wait.index()];
        debug_assert_eq!(self.heap.0[hole].wait, wait, "the wait has no deadline");

        // The last deadline fills the hole, unless it is the very one that is removed.
        let Some(last) = self.heap.0.pop() else { return };
        if hole < self.len() {
            self.sift(hole, last);
        }
    }

    /// Stores `deadline` in the heap, where position `hole` is free to be overwritten. The hole moves
    /// up past each later parent, or down past each earlier child.
    #[inline]
    fn sift(&mut self, mut hole: usize, deadline: Deadline) {
        while hole > 0 {
            let parent = (hole - 1) / 2;
            if self.heap.0[parent] < deadline {
                break;
            }
            self.store(hole, self.heap.0[parent]);
            hole = parent;
        }
        while let Some(child) = self.earlier_child(hole) {
            if self.heap.0[child] > deadline {
                break;
            }
            self.store(hole, self.heap.0[child]);
            hole = child;
        }
        self.store(hole, deadline);
    }

    /// The position of the earlier child of `parent`, if it has any.
    #[inline]
    fn earlier_child(&self, parent: usize) -> Option<usize> {
        let left = 2 * parent + 1;
        let right = left + 1;
        let left_deadline = self.heap.0.get(left)?;
        match self.heap.0.get(right) {
            Some(right_deadline) if right_deadline < left_deadline => Some(right),
            _ => Some(left),
        }
    }

    #[inline]
    fn store(&mut self, position: usize, deadline: Deadline) {
        self.heap.0[position] = deadline;
        *entry_or_grow(&mut self.positions.0, deadline.wait.index(), 0) = position;
    }

    pub(super) fn assert_invariants(&self) {
        for (position, deadline) in self.heap.0.iter().enumerate() {
            assert_eq!(self.positions.0[deadline.wait.index()], position, "a position is stale");
            if position > 0 {
                assert!(self.heap.0[(position - 1) / 2] < *deadline, "the heap is out of order");
            }
        }
    }
}
