//! A snapshot of who waits for whom.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use crate::{Cycle, Instant, Peer, Wait};

/// The wait graph at one moment. It has no cycle, and both ends of each edge are among its sessions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Graph {
    sessions: Vec<Peer>,
    edges: Vec<Edge>,
}

impl Graph {
    #[doc(hidden)]
    pub fn new(sessions: Vec<Peer>, edges: Vec<Edge>) -> Self {
        Self { sessions, edges }
    }

    /// Adds the next page of a graph that came in several frames.
    #[doc(hidden)]
    pub fn append(&mut self, page: Self) {
        self.sessions.extend(page.sessions);
        self.edges.extend(page.edges);
    }

    /// The graph as people think of it: an `unwedge ask` in an agent's tool is that agent asking.
    ///
    /// A one-shot client that waits, and that has only declared waits on it, is left out. Its own
    /// waits become those of its parents.
    #[doc(hidden)]
    pub fn fold_one_shots(&self) -> Self {
        let one_shots: BTreeSet<_> =
            self.sessions.iter().filter(|peer| peer.is_one_shot()).map(Peer::id).collect();
        let waiting = self.edges.iter().map(Edge::from).filter(|id| one_shots.contains(id));
        let mut parents: BTreeMap<_, _> = waiting.map(|id| (id, Vec::new())).collect();
        for edge in &self.edges {
            match (edge.kind(), parents.get_mut(edge.to())) {
                (EdgeKind::Wait, Some(parents)) => parents.push(edge.from()),
                _ => _ = parents.remove(edge.to()),
            }
        }
        parents.retain(|_, parents| !parents.is_empty());
        let mut edges = Vec::new();
        for edge in self.edges.iter().filter(|edge| !parents.contains_key(edge.to())) {
            let (mut waiters, mut seen) = (Vec::from([edge.from()]), BTreeSet::new());
            while let Some(from) = waiters.pop() {
                match parents.get(from) {
                    Some(above) => waiters.extend(above.iter().rev().filter(|&id| seen.insert(id))),
                    None => edges.push(Edge { from: from.into(), ..edge.clone() }),
                }
            }
        }
        let sessions = self.sessions.iter().filter(|peer| !parents.contains_key(peer.id()));
        Self { sessions: sessions.cloned().collect(), edges }
    }

    /// A refused cycle, folded likewise. `kind` tells how the session at an index waits for the next.
    #[doc(hidden)]
    pub fn fold_cycle(sessions: Vec<Peer>, kind: impl Fn(usize) -> EdgeKind) -> Cycle {
        let links = sessions.iter().zip(sessions.iter().cycle().skip(1)).enumerate();
        let edges = links.map(|(index, (from, to))| Edge {
            from: from.id().into(),
            to: to.id().into(),
            age_ms: 0,
            remaining_ms: (kind(index) == EdgeKind::Ask).then_some(0),
        });
        let ring = Self { edges: edges.collect(), sessions };
        let mut folded = ring.fold_one_shots().sessions;
        if !folded.is_empty() && folded.first() != ring.sessions.first() {
            // The refused session was folded into the last, which takes its place.
            folded.rotate_right(1);
        }
        Cycle::new(folded)
    }

    /// The sessions, oldest first. A one-shot client is here only while it has an edge.
    pub fn sessions(&self) -> &[Peer] {
        &self.sessions
    }

    /// The edges, oldest first.
    pub fn edges(&self) -> &[Edge] {
        &self.edges
    }
}

/// One session blocked on another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "camelCase"))]
pub struct Edge {
    from: String,
    to: String,
    age_ms: u64,
    remaining_ms: Option<u64>,
}

/// What makes an [`Edge`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EdgeKind {
    /// An ask that has had no reply.
    Ask,
    /// A declared wait.
    Wait,
}

impl Edge {
    #[doc(hidden)]
    pub fn new<T>(now: Instant, wait: &Wait<T>, from: &str, to: &str) -> Self {
        Self {
            from: from.into(),
            to: to.into(),
            age_ms: now.duration_since(wait.since()).as_millis() as u64,
            remaining_ms: wait.deadline().map(|due| due.duration_since(now).as_millis() as u64),
        }
    }

    /// The id of the session that waits.
    pub fn from(&self) -> &str {
        &self.from
    }

    /// The id of the session that it waits for.
    pub fn to(&self) -> &str {
        &self.to
    }

    /// Whether it is an ask or a declared wait.
    pub fn kind(&self) -> EdgeKind {
        if self.remaining_ms.is_some() { EdgeKind::Ask } else { EdgeKind::Wait }
    }

    /// How long it has waited.
    pub fn age(&self) -> Duration {
        Duration::from_millis(self.age_ms)
    }

    /// The time until an ask expires. A declared wait has no deadline.
    pub fn remaining(&self) -> Option<Duration> {
        self.remaining_ms.map(Duration::from_millis)
    }
}
