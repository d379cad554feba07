//! The deadlines of the waits in one slab.

use alloc::vec::Vec;

use super::slab::{Layout, grown};
use super::types::WaitId;
use crate::Instant;

type Deadline = (Instant, WaitId);

/// A binary heap that knows where each wait is. A new deadline is mostly the latest, and is mostly
/// taken out again before another comes; then neither step moves anything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Deadlines {
    heap: Layout<Vec<Deadline>>,
    /// Each wait's index in the heap, by its place.
    positions: Layout<Vec<usize>>,
}

impl Deadlines {
    pub(super) const fn new() -> Self {
        Self { heap: Layout(Vec::new()), positions: Layout(Vec::new()) }
    }

    /// The earliest, and of equal ones the oldest wait's.
    #[inline]
    pub(super) fn first(&self) -> Option<Deadline> {
        self.heap.0.first().copied()
    }

    #[inline]
    pub(super) fn insert(&mut self, due: Instant, id: WaitId) {
        self.heap.0.push((due, id));
        self.settle(self.heap.0.len() - 1, (due, id));
    }

    /// The wait has a deadline here.
    #[inline]
    pub(super) fn remove(&mut self, id: WaitId) {
        let hole = self.positions.0[id.0.place()];
        if let Some(last) = self.heap.0.pop().filter(|_| hole < self.heap.0.len()) {
            self.settle(hole, last);
        }
    }

    /// Moves a hole up or down to where `deadline` belongs, and puts that there.
    #[inline]
    fn settle(&mut self, mut hole: usize, deadline: Deadline) {
        while let Some(parent) = hole.checked_sub(1).map(|at| at / 2)
            && self.heap.0[parent] > deadline
        {
            self.put(hole, self.heap.0[parent]);
            hole = parent;
        }
        while let Some(child) = self.earlier_child(hole)
            && self.heap.0[child] < deadline
        {
            self.put(hole, self.heap.0[child]);
            hole = child;
        }
        self.put(hole, deadline);
    }

    #[inline]
    fn earlier_child(&self, parent: usize) -> Option<usize> {
        let left = 2 * parent + 1;
        let deadline = self.heap.0.get(left)?;
        Some(left + usize::from(self.heap.0.get(left + 1).is_some_and(|right| right < deadline)))
    }

    #[inline]
    fn put(&mut self, at: usize, deadline: Deadline) {
        self.heap.0[at] = deadline;
        *grown(&mut self.positions.0, deadline.1.0.place(), 0) = at;
    }
}
