//! The search for the cycle that a new edge would close. It is the whole rule for deadlock while
//! nobody waits for a slot or for any of several.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec;
use alloc::vec::Vec;
use core::ops::ControlFlow;

use super::edges::{Adjacent, Edges, End};
use super::types::{SessionId, WaitId};

/// The cycle that an edge `from → to` would close, starting at `from`, with `ignored` left out.
///
/// One search runs forward from `to` and one backward from `from`, an edge each in turn. Either
/// alone gives the answer, so the cost is that of the smaller side: a chain grows from either end
/// in constant time for each link.
pub(super) fn cycle<T>(
    graph: &Edges<T>,
    from: SessionId,
    to: SessionId,
    ignored: Option<WaitId>,
) -> Option<Vec<SessionId>> {
    if from == to {
        return Some(vec![from]);
    }
    let mut forward = Frontier::new(graph, End::From, to, from, ignored);
    let mut backward = Frontier::new(graph, End::To, from, to, ignored);
    loop {
        if let ControlFlow::Break(trail) = forward.step() {
            // The trail runs from `from` back to `to`.
            return trail.map(|mut cycle| {
                cycle[1..].reverse();
                cycle
            });
        }
        if let ControlFlow::Break(trail) = backward.step() {
            // The trail runs from `to` on to `from`.
            return trail.map(|mut cycle| {
                cycle.rotate_right(1);
                cycle
            });
        }
    }
}

/// A breadth-first search that can stop after any edge.
struct Frontier<'a, T> {
    graph: &'a Edges<T>,
    /// The end by which it enters each edge.
    end: End,
    goal: SessionId,
    ignored: Option<WaitId>,
    at: SessionId,
    edges: Adjacent<'a, T>,
    queue: VecDeque<SessionId>,
    /// The edges have no cycle, so the start never gets an entry.
    reached_from: BTreeMap<SessionId, SessionId>,
}

impl<'a, T> Frontier<'a, T> {
    fn new(
        graph: &'a Edges<T>,
        end: End,
        at: SessionId,
        goal: SessionId,
        ignored: Option<WaitId>,
    ) -> Self {
        let (edges, queue, reached_from) = (graph.of(at, end), VecDeque::new(), BTreeMap::new());
        Self { graph, end, goal, ignored, at, edges, queue, reached_from }
    }

    /// Breaks with the trail from the goal back to the start, or `None` if there is no way.
    fn step(&mut self) -> ControlFlow<Option<Vec<SessionId>>> {
        let Some((id, wait)) = self.edges.next() else {
            let Some(next) = self.queue.pop_front() else { return ControlFlow::Break(None) };
            (self.at, self.edges) = (next, self.graph.of(next, self.end));
            return ControlFlow::Continue(());
        };
        let next = match self.end {
            End::From => wait.to,
            End::To => wait.from,
        };
        if !wait.blocking || Some(id) == self.ignored || self.reached_from.contains_key(&next) {
            return ControlFlow::Continue(());
        }
        self.reached_from.insert(next, self.at);
        if next == self.goal {
            let trail = core::iter::successors(Some(next), |at| self.reached_from.get(at).copied());
            return ControlFlow::Break(Some(trail.collect()));
        }
        self.queue.push_back(next);
        ControlFlow::Continue(())
    }
}
