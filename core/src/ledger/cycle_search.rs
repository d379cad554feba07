//! The search for the cycle that a new edge would close. It is the whole rule for deadlock while
//! nobody waits for a slot or for any of several.
//!
//! The edge `from → to` closes a cycle exactly if a path leads from `to` back to `from`. Two
//! breadth-first searches look for that path, an edge each in turn: one forward from `to`, and one
//! backward from `from`. Either alone gives the answer, so the cost is that of the smaller side, and
//! a chain grows from either end in constant time for each link.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec;
use alloc::vec::Vec;

use super::edges::{Adjacent, Direction, Edges};
use super::types::{SessionId, WaitId};

/// The cycle that an edge `from → to` would close, as `[from, to, …]`. The wait `ignored` counts as
/// having ended.
pub(super) fn find_cycle<T>(
    edges: &Edges<T>,
    from: SessionId,
    to: SessionId,
    ignored: Option<WaitId>,
) -> Option<Vec<SessionId>> {
    if from == to {
        return Some(vec![from]);
    }
    let mut forward = Search::new(edges, Direction::Outgoing, to, from, ignored);
    let mut backward = Search::new(edges, Direction::Incoming, from, to, ignored);
    loop {
        match forward.step() {
            Step::Unfinished => {}
            Step::NoPath => return None,
            Step::FoundGoal => {
                // `[from, y, x, to]` becomes `[from, to, x, y]`.
                let mut cycle = forward.path_from_goal();
                cycle[1..].reverse();
                return Some(cycle);
            }
        }
        match backward.step() {
            Step::Unfinished => {}
            Step::NoPath => return None,
            Step::FoundGoal => {
                // `[to, x, y, from]` becomes `[from, to, x, y]`.
                let mut cycle = backward.path_from_goal();
                cycle.rotate_right(1);
                return Some(cycle);
            }
        }
    }
}

/// How far a search has come.
enum Step {
    Unfinished,
    FoundGoal,
    NoPath,
}

/// A breadth-first search that can pause after any edge.
struct Search<'a, T> {
    edges: &'a Edges<T>,
    /// Which of each session's waits it follows.
    direction: Direction,
    goal: SessionId,
    ignored: Option<WaitId>,
    /// The session whose waits are being followed.
    current: SessionId,
    /// The waits of `current` that are yet to be followed.
    remaining: Adjacent<'a, T>,
    /// The sessions that have been reached, and whose waits are yet to be followed.
    queue: VecDeque<SessionId>,
    /// For each session that has been reached, the one before it. The edges have no cycle, so the
    /// start never gets an entry.
    reached_from: BTreeMap<SessionId, SessionId>,
}

impl<'a, T> Search<'a, T> {
    fn new(
        edges: &'a Edges<T>,
        direction: Direction,
        start: SessionId,
        goal: SessionId,
        ignored: Option<WaitId>,
    ) -> Self {
        Self {
            edges,
            direction,
            goal,
            ignored,
            current: start,
            remaining: edges.of(start, direction),
            queue: VecDeque::new(),
            reached_from: BTreeMap::new(),
        }
    }

    /// Follows one edge, or moves on to the next session in the queue.
    fn step(&mut self) -> Step {
        let Some((id, wait)) = self.remaining.next() else {
            let Some(next) = self.queue.pop_front() else { return Step::NoPath };
            self.current = next;
            self.remaining = self.edges.of(next, self.direction);
            return Step::Unfinished;
        };
        if !wait.blocking || Some(id) == self.ignored {
            return Step::Unfinished;
        }

        let neighbour = match self.direction {
            Direction::Outgoing => wait.to,
            Direction::Incoming => wait.from,
        };
        if self.reached_from.contains_key(&neighbour) {
            return Step::Unfinished;
        }
        self.reached_from.insert(neighbour, self.current);
        if neighbour == self.goal {
            return Step::FoundGoal;
        }
        self.queue.push_back(neighbour);
        Step::Unfinished
    }

    /// The goal, the session from which that was reached, and so on back to the start.
    fn path_from_goal(&self) -> Vec<SessionId> {
        let mut path = vec![self.goal];
        let mut session = self.goal;
        while let Some(&previous) = self.reached_from.get(&session) {
            path.push(previous);
            session = previous;
        }
        path
    }
}
