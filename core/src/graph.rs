//! A snapshot of who waits for whom.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use crate::{EdgeKind, Instant, Ledger, Peer, Pool, SessionId, Wait};

/// The wait graph at one moment. Each id in it is that of one of its sessions.
///
/// Its edges have no cycle. Waits for any and for slots can form cycles that are harmless.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "camelCase"))]
pub struct Graph {
    sessions: Vec<Peer>,
    edges: Vec<Edge>,
    #[cfg_attr(feature = "serde", serde(default))]
    any_waits: Vec<AnyEdge>,
    #[cfg_attr(feature = "serde", serde(default))]
    pools: Vec<PoolState>,
    #[cfg_attr(feature = "serde", serde(default))]
    open_asks: Vec<OpenAsk>,
}

impl Graph {
    /// The waits in a ledger among the sessions for which `peer` gives one, and whether each ask has
    /// been `read`. What an awaited task does is shown as its parent's. Of the sessions, it has only
    /// the background tasks yet.
    #[doc(hidden)]
    pub fn of<T>(
        now: Instant,
        ledger: &Ledger<T>,
        mut peer: impl FnMut(SessionId) -> Option<Peer>,
        read: impl Fn(&Wait<T>) -> Option<bool>,
    ) -> Self {
        let mut tasks = BTreeMap::new();
        let mut id = |mut actor| {
            while let Some(parent) = ledger.parent_of(actor) {
                actor = parent;
            }
            let session = ledger.session_of(actor);
            let shown = peer(session)?;
            if actor == session {
                return Some(String::from(shown.id()));
            }
            let id = format!("task{}@{}", actor.serial(), shown.id());
            tasks.insert(actor, Peer::new(id.clone(), shown.name().map(Into::into), true));
            Some(id)
        };
        let millis = |from, to: Instant| to.duration_since(from).as_millis() as u64;
        let blocking = ledger.waits().map(|(_, wait)| wait).filter(|wait| wait.is_blocking());
        let blocking = blocking.filter(|wait| ledger.parent_of(wait.to()).is_none());
        let edges = Vec::from_iter(blocking.filter_map(|wait| {
            let (from, to, age_ms) = (id(wait.from())?, id(wait.to())?, millis(wait.since(), now));
            Some(Edge { from, to, age_ms, remaining_ms: wait.deadline().map(|it| millis(now, it)) })
        }));
        let any_waits = Vec::from_iter(ledger.any_waits().filter_map(|(_, wait)| {
            let (from, age_ms) = (id(wait.from())?, millis(wait.since(), now));
            Some(AnyEdge { from, to: wait.to().iter().filter_map(|&it| id(it)).collect(), age_ms })
        }));
        let pools = Vec::from_iter(ledger.pools().filter_map(|(pool, claims)| {
            let mut state = PoolState::empty(pool.name(), pool.slots());
            for claim in claims {
                let list = if claim.is_held() { &mut state.holders } else { &mut state.queue };
                list.push(id(claim.session())?);
            }
            Some(state)
        }));
        let open_asks = Vec::from_iter(ledger.waits().filter_map(|(_, wait)| {
            let (remaining_ms, age_ms) = (millis(now, wait.deadline()?), millis(wait.since(), now));
            let (from, to, released) = (id(wait.from())?, id(wait.to())?, !wait.is_blocking());
            Some(OpenAsk { from, to, age_ms, remaining_ms, released, read: read(wait) })
        }));
        Self { sessions: tasks.into_values().collect(), edges, any_waits, pools, open_asks }
    }

    /// Adds the next page of a graph that came in several frames. A pool may come in pieces.
    #[doc(hidden)]
    pub fn append(
        &mut self,
        sessions: Vec<Peer>,
        edges: Vec<Edge>,
        any_waits: Vec<AnyEdge>,
        pools: Vec<PoolState>,
        open_asks: Vec<OpenAsk>,
    ) {
        self.open_asks.extend(open_asks);
        self.sessions.extend(sessions);
        self.edges.extend(edges);
        self.any_waits.extend(any_waits);
        for piece in pools {
            match self.pools.last_mut().filter(|last| last.name == piece.name) {
                Some(last) => {
                    last.holders.extend(piece.holders);
                    last.queue.extend(piece.queue);
                }
                None => self.pools.push(piece),
            }
        }
    }

    /// Itself, with these sessions before its own.
    #[doc(hidden)]
    pub fn with_sessions(mut self, sessions: impl IntoIterator<Item = Peer>) -> Self {
        self.sessions.splice(..0, sessions);
        self
    }

    /// The graph as people think of it: an `unwedge ask` in an agent's tool is that agent asking.
    ///
    /// A one-shot client that waits or holds a slot, and that has only declared waits on it, is left
    /// out. Its own waits become those of its parents, and its claims those of the first.
    #[doc(hidden)]
    pub fn fold_one_shots(&self) -> Self {
        let one_shots: BTreeSet<_> =
            self.sessions.iter().filter(|peer| peer.is_one_shot()).map(Peer::id).collect();
        let claimants = self.pools.iter().flat_map(|pool| pool.holders.iter().chain(&pool.queue));
        let busy = self.edges.iter().map(Edge::from).chain(claimants.map(String::as_str));
        let busy = busy.chain(self.any_waits.iter().map(AnyEdge::from));
        let busy = busy.chain(self.open_asks.iter().map(OpenAsk::from));
        let mut parents: BTreeMap<_, _> =
            busy.filter(|id| one_shots.contains(id)).map(|id| (id, Vec::new())).collect();
        for edge in &self.edges {
            match (edge.kind(), parents.get_mut(edge.to())) {
                (EdgeKind::Wait, Some(parents)) => parents.push(edge.from()),
                _ => _ = parents.remove(edge.to()),
            }
        }
        self.any_waits.iter().flat_map(AnyEdge::to).for_each(|id| _ = parents.remove(&**id));
        self.open_asks.iter().for_each(|ask| _ = parents.remove(ask.to()));
        parents.retain(|_, parents| !parents.is_empty());
        // Those who stand for a session: itself, or its parents.
        let stand_ins = |id: &str| {
            let (mut found, mut todo, mut seen) = (Vec::new(), Vec::from([id]), BTreeSet::new());
            while let Some(id) = todo.pop() {
                match parents.get(id) {
                    Some(above) => todo.extend(above.iter().rev().filter(|&id| seen.insert(id))),
                    None => found.push(String::from(id)),
                }
            }
            found.into_iter()
        };
        let firsts = |ids: &[String]| ids.iter().filter_map(|id| stand_ins(id).next()).collect();
        let edges = self.edges.iter().filter(|edge| !parents.contains_key(edge.to()));
        let edges =
            edges.flat_map(|it| stand_ins(&it.from).map(|from| Edge { from, ..it.clone() }));
        let any_waits = self
            .any_waits
            .iter()
            .flat_map(|wait| stand_ins(&wait.from).map(|from| AnyEdge { from, ..wait.clone() }));
        let pools = self.pools.iter().map(|pool| PoolState {
            holders: firsts(&pool.holders),
            queue: firsts(&pool.queue),
            ..PoolState::empty(&pool.name, pool.slots)
        });
        let open_asks = (self.open_asks.iter())
            .flat_map(|ask| stand_ins(&ask.from).map(|from| OpenAsk { from, ..ask.clone() }));
        let sessions = self.sessions.iter().filter(|peer| !parents.contains_key(peer.id()));
        Self {
            sessions: sessions.cloned().collect(),
            edges: edges.collect(),
            any_waits: any_waits.collect(),
            pools: pools.collect(),
            open_asks: open_asks.collect(),
        }
    }

    /// The sessions, oldest first. A one-shot client or a background task is here only while the rest
    /// names it. An awaited task never is: its waits and slots are shown as its parent's.
    pub fn sessions(&self) -> &[Peer] {
        &self.sessions
    }

    /// The edges, oldest first.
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
    pub fn open_asks(&self) -> &[OpenAsk] {
        &self.open_asks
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

    /// Itself in pieces for [`Graph::append`], each with at most `size` holders and waiters.
    #[doc(hidden)]
    pub fn pieces(&self, size: usize) -> impl Iterator<Item = Self> {
        let count = self.holders.len().max(self.queue.len()).div_ceil(size);
        (0..count).map(move |nth| {
            let part = |ids: &[String]| ids.chunks(size).nth(nth).unwrap_or_default().into();
            let (holders, queue) = (part(&self.holders), part(&self.queue));
            Self { holders, queue, ..Self::empty(&self.name, self.slots) }
        })
    }
}
