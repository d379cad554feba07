//! A snapshot of who waits for whom.

mod activity;
mod one_shots;
mod snapshot;

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

pub use self::activity::{Activity, ActivityKind};
use crate::{EdgeKind, Peer, Pool};

/// The wait graph at one moment. Each id in it is that of one of its sessions.
///
/// Its edges have no cycle. Waits for any and for slots can form cycles that are harmless.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "camelCase"))]
pub struct Graph {
    sessions: Vec<Peer>,
    edges: Vec<Edge>,
    // The next four lists may be missing from a graph that an earlier version has serialized.
    #[cfg_attr(feature = "serde", serde(default))]
    any_waits: Vec<AnyEdge>,
    #[cfg_attr(feature = "serde", serde(default))]
    pools: Vec<PoolState>,
    #[cfg_attr(feature = "serde", serde(default))]
    open_asks: Vec<OpenAsk>,
    #[cfg_attr(feature = "serde", serde(default))]
    activities: Vec<Activity>,
}

impl Graph {
    /// Adds the next page of a graph that came in several frames. A pool with many claims may span
    /// pages, as [`PoolState::pieces`].
    #[doc(hidden)]
    pub fn append(
        &mut self,
        sessions: Vec<Peer>,
        edges: Vec<Edge>,
        any_waits: Vec<AnyEdge>,
        pools: Vec<PoolState>,
        open_asks: Vec<OpenAsk>,
        activities: Vec<Activity>,
    ) {
        self.activities.extend(activities);
        self.open_asks.extend(open_asks);
        self.sessions.extend(sessions);
        self.edges.extend(edges);
        self.any_waits.extend(any_waits);
        for piece in pools {
            match self.pools.last_mut() {
                Some(last) if last.name == piece.name => {
                    last.holders.extend(piece.holders);
                    last.queue.extend(piece.queue);
                }
                _ => self.pools.push(piece),
            }
        }
    }

    /// This graph, with `sessions` listed before those that it has.
    #[doc(hidden)]
    pub fn with_sessions(mut self, sessions: impl IntoIterator<Item = Peer>) -> Self {
        self.sessions.splice(..0, sessions);
        self
    }

    /// This graph, with those of the `activities` that are about its sessions.
    #[doc(hidden)]
    pub fn with_activities(mut self, activities: impl IntoIterator<Item = Activity>) -> Self {
        let ids: BTreeSet<&str> = self.sessions.iter().map(Peer::id).collect();
        let is_known = |activity: &Activity| ids.contains(activity.session());
        self.activities = activities.into_iter().filter(is_known).collect();
        self
    }

    /// The connected sessions, oldest first. After them come the one-shot clients, disconnected
    /// sessions and background tasks that have a part in a wait or a claim. An awaited task is
    /// never listed: its waits and slots are shown as its parent's.
    pub fn sessions(&self) -> &[Peer] {
        &self.sessions
    }

    /// The edges, oldest first. Each that is an ask is also among the
    /// [`open_asks`](Self::open_asks).
    pub fn edges(&self) -> &[Edge] {
        &self.edges
    }

    /// The waits for any of several sessions, oldest first.
    pub fn any_waits(&self) -> &[AnyEdge] {
        &self.any_waits
    }

    /// The pools that are in use, by name.
    pub fn pools(&self) -> &[PoolState] {
        &self.pools
    }

    /// The asks whose answers are still wanted, oldest first. Unlike the edges, they include those
    /// that are released.
    ///
    /// Those that are not released match the [edges](Self::edges) of the kind [`EdgeKind::Ask`] one
    /// for one, in the same order. That is how to find whether an edge's ask has been read.
    pub fn open_asks(&self) -> &[OpenAsk] {
        &self.open_asks
    }

    /// What sessions are doing besides their waits, such as running a shell command. A hub has none.
    pub fn activities(&self) -> &[Activity] {
        &self.activities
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

impl Edge {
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

/// An ask whose answer is still wanted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "camelCase"))]
pub struct OpenAsk {
    from: String,
    to: String,
    age_ms: u64,
    remaining_ms: u64,
    released: bool,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    read: Option<bool>,
}

impl OpenAsk {
    /// The id of the session that has asked.
    pub fn from(&self) -> &str {
        &self.from
    }

    /// The id of the session that is to answer.
    pub fn to(&self) -> &str {
        &self.to
    }

    /// How long it has been open.
    pub fn age(&self) -> Duration {
        Duration::from_millis(self.age_ms)
    }

    /// The time until it expires.
    pub fn remaining(&self) -> Duration {
        Duration::from_millis(self.remaining_ms)
    }

    /// Whether it has no edge, as its asker is not blocked on it.
    pub fn is_released(&self) -> bool {
        self.released
    }

    /// Whether its target has read it. `None` if that session does not tell.
    pub fn is_read(&self) -> Option<bool> {
        self.read
    }
}

/// One session blocked until any of several is done.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "camelCase"))]
pub struct AnyEdge {
    from: String,
    to: Vec<String>,
    age_ms: u64,
}

impl AnyEdge {
    /// The id of the session that waits.
    pub fn from(&self) -> &str {
        &self.from
    }

    /// The ids of the sessions that it waits for.
    pub fn to(&self) -> &[String] {
        &self.to
    }

    /// How long it has waited.
    pub fn age(&self) -> Duration {
        Duration::from_millis(self.age_ms)
    }
}

/// A pool that is in use: who holds its slots, and who waits for one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct PoolState {
    name: String,
    slots: usize,
    holders: Vec<String>,
    queue: Vec<String>,
}

impl PoolState {
    fn empty(name: &str, slots: usize) -> Self {
        Self { name: name.into(), slots, holders: Vec::new(), queue: Vec::new() }
    }

    /// Its name and size.
    pub fn pool(&self) -> Pool {
        Pool::new(&self.name, self.slots)
    }

    /// The id of the holder of each slot that is taken. A session may hold several.
    pub fn holders(&self) -> &[String] {
        &self.holders
    }

    /// The ids of those who wait, the next to be served first.
    pub fn queue(&self) -> &[String] {
        &self.queue
    }

    /// Splits the pool so that it fits into frames. Each piece has at most `size` holders and `size`
    /// waiters. [`Graph::append`] joins them again.
    #[doc(hidden)]
    pub fn pieces(&self, size: usize) -> impl Iterator<Item = Self> {
        let count = self.holders.len().max(self.queue.len()).div_ceil(size);
        // One of the two lists may run out first, and is then empty in the remaining pieces.
        (0..count).map(move |piece| Self {
            name: self.name.clone(),
            slots: self.slots,
            holders: self.holders.chunks(size).nth(piece).unwrap_or_default().to_vec(),
            queue: self.queue.chunks(size).nth(piece).unwrap_or_default().to_vec(),
        })
    }
}
