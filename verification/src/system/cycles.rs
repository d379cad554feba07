//! Who waits for whom among sessions and their tasks, as users see it.

use std::collections::BTreeSet;

/// A session, or the task or call that the request with this number has begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Actor {
    Session(usize),
    Task(usize),
}

pub(super) type Edge = (Actor, Actor);

/// Whether these `edges` lead back from the target of `edge` to its waiter.
pub(super) fn closes_a_cycle(edges: &[Edge], (waiter, target): Edge) -> bool {
    let mut seen = BTreeSet::new();
    let mut todo = vec![target];
    while let Some(actor) = todo.pop() {
        if seen.insert(actor) {
            todo.extend(edges.iter().filter(|edge| edge.0 == actor).map(|edge| edge.1));
        }
    }
    seen.contains(&waiter)
}
