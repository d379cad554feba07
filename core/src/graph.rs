//! A snapshot of who waits for whom.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use crate::{Instant, Peer, Wait};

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
