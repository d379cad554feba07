//! The wait graph for display.

use std::collections::{BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use unwedge_tokio::{AnyEdge, Edge, Graph, Inert, OpenAsk, Peer, Pool, show_duration};

/// Shortens the ids of some sessions. pi's begin with the time, so a fixed length will not do.
#[derive(Debug, Default)]
pub struct ShortIds<'a>(BTreeSet<&'a str>);

impl<'a> ShortIds<'a> {
    pub fn of(peers: impl IntoIterator<Item = &'a Peer>) -> Self {
        Self(peers.into_iter().map(Peer::id).collect())
    }

    /// The start of an id: enough to tell it from the others, and so to address its session.
    pub fn get(&self, id: &str) -> String {
        let before = self.0.range::<str, _>((Unbounded, Excluded(id))).next_back();
        let after = self.0.range::<str, _>((Excluded(id), Unbounded)).next();
        let shared =
            |other: &&str| other.chars().zip(id.chars()).take_while(|(a, b)| a == b).count();
        let length = before.into_iter().chain(after).map(shared).fold(7, usize::max) + 1;
        Inert(&id.chars().take(length).collect::<String>()).to_string()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct NamedEdge<'a> {
    pub from: &'a Peer,
    pub to: &'a Peer,
    pub edge: &'a Edge,
    read: Option<bool>,
}

impl NamedEdge<'_> {
    /// Such as `ask, 12s, 9m48s left, unread`.
    pub fn summary(&self) -> String {
        match self.edge.remaining() {
            Some(left) => ask_summary(self.edge.age(), left, self.read),
            None => format!("wait, {}", show(self.edge.age())),
        }
    }
}

/// An open ask. One that is released has no edge.
#[derive(Clone, Copy, Debug)]
pub struct NamedAsk<'a> {
    pub from: &'a Peer,
    pub to: &'a Peer,
    pub ask: &'a OpenAsk,
}

impl NamedAsk<'_> {
    pub fn summary(&self) -> String {
        ask_summary(self.ask.age(), self.ask.remaining(), self.ask.is_read())
    }
}

fn ask_summary(age: Duration, left: Duration, read: Option<bool>) -> String {
    // One without a timeout expires when the clock runs out.
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    let left = if left > CENTURY { "no timeout".into() } else { show(left) + " left" };
    format!("ask, {}, {left}{}", show(age), if_read(read))
}

/// Words to add about an ask.
pub fn if_read(read: Option<bool>) -> &'static str {
    read.map_or("", |read| if read { ", read" } else { ", unread" })
}

/// Tenths would only flicker.
fn show(span: Duration) -> String {
    match span.as_secs() {
        0 => show_duration(span),
        seconds => show_duration(Duration::from_secs(seconds)),
    }
}

#[derive(Debug)]
pub struct NamedAny<'a> {
    pub from: &'a Peer,
    pub to: Vec<&'a Peer>,
    wait: &'a AnyEdge,
}

impl NamedAny<'_> {
    /// Such as `any of 3, 12s`.
    pub fn summary(&self) -> String {
        format!("any of {}, {}", self.to.len(), show(self.wait.age()))
    }
}

#[derive(Debug)]
pub struct NamedPool<'a> {
    pool: Pool,
    pub holders: Vec<&'a Peer>,
    pub queue: Vec<&'a Peer>,
}

impl<'a> NamedPool<'a> {
    /// Each in its queue, with its place in words.
    pub fn in_line(&self) -> impl Iterator<Item = Waiter<'a>> {
        let waiter = |(&from, place)| Waiter { from, summary: format!("number {place} in line") };
        self.queue.iter().zip(1..).map(waiter)
    }

    /// Such as `lock "db"`, or `pool "builds" (1 of 2 slots)`.
    pub fn label(&self) -> String {
        match self.pool.slots() {
            1 => self.pool.to_string(),
            slots => format!("{} ({} of {slots} slots)", self.pool, self.holders.len()),
        }
    }
}

/// A session that waits for another, alone or among several.
#[derive(Debug)]
pub struct Waiter<'a> {
    pub from: &'a Peer,
    pub summary: String,
}

#[derive(Debug, Default)]
pub struct View<'a> {
    pub sessions: &'a [Peer],
    pub waits: Vec<NamedEdge<'a>>,
    pub asks: Vec<NamedAsk<'a>>,
    pub any_waits: Vec<NamedAny<'a>>,
    pub pools: Vec<NamedPool<'a>>,
    by_waiter: HashMap<&'a str, Vec<NamedEdge<'a>>>,
    by_target: HashMap<&'a str, Vec<Waiter<'a>>>,
    asks_by_asker: HashMap<&'a str, Vec<NamedAsk<'a>>>,
    asks_by_target: HashMap<&'a str, Vec<NamedAsk<'a>>>,
    /// What each session waits for besides its edges, in words.
    other_waits: HashMap<&'a str, Vec<String>>,
    name_counts: HashMap<&'a str, usize>,
    ids: ShortIds<'a>,
}

impl<'a> View<'a> {
    /// `graph` has had its one-shot clients folded.
    pub fn of(graph: &'a Graph) -> Self {
        let peers: HashMap<_, _> = graph.sessions().iter().map(|peer| (peer.id(), peer)).collect();
        let all =
            |ids: &[String]| Vec::from_iter(ids.iter().filter_map(|id| peers.get(&**id).copied()));
        // The asks that block are the edges that have a deadline, in the same order.
        let mut blocking = graph.open_asks().iter().filter(|ask| !ask.is_released());
        let named = |edge: &'a Edge| {
            let read = edge.remaining().and_then(|_| blocking.next()?.is_read());
            Some(NamedEdge { from: peers.get(edge.from())?, to: peers.get(edge.to())?, edge, read })
        };
        let (sessions, ids) = (graph.sessions(), ShortIds::of(graph.sessions()));
        let mut view = Self { sessions, ids, ..Self::default() };
        for name in graph.sessions().iter().filter_map(Peer::name) {
            *view.name_counts.entry(name).or_default() += 1;
        }
        for wait in graph.edges().iter().filter_map(named) {
            view.waits.push(wait);
            view.by_waiter.entry(wait.from.id()).or_default().push(wait);
            view.add_waiter(wait.from, wait.to, wait.summary());
        }
        for ask in graph.open_asks() {
            let Some((&from, &to)) = peers.get(ask.from()).zip(peers.get(ask.to())) else {
                continue;
            };
            let named = NamedAsk { from, to, ask };
            view.asks.push(named);
            view.asks_by_asker.entry(from.id()).or_default().push(named);
            view.asks_by_target.entry(to.id()).or_default().push(named);
        }
        for wait in graph.any_waits() {
            let Some(&from) = peers.get(wait.from()) else { continue };
            let wait = NamedAny { from, to: all(wait.to()), wait };
            wait.to.iter().for_each(|to| view.add_waiter(from, to, wait.summary()));
            view.add_other_wait(from, format!("any of ({})", view.labels(&wait.to)));
            view.any_waits.push(wait);
        }
        for state in graph.pools() {
            let (pool, holders, queue) = (state.pool(), all(state.holders()), all(state.queue()));
            queue.iter().for_each(|from| view.add_other_wait(from, pool.to_string()));
            view.pools.push(NamedPool { pool, holders, queue });
        }
        view
    }

    fn add_waiter(&mut self, from: &'a Peer, to: &'a Peer, summary: String) {
        self.by_target.entry(to.id()).or_default().push(Waiter { from, summary });
    }

    fn add_other_wait(&mut self, from: &'a Peer, words: String) {
        self.other_waits.entry(from.id()).or_default().push(words);
    }

    /// A session's edges.
    pub fn waits_of(&self, id: &str) -> impl Iterator<Item = &NamedEdge<'a>> {
        self.by_waiter.get(id).into_iter().flatten()
    }

    /// Its open asks.
    pub fn asks_of(&self, id: &str) -> impl Iterator<Item = &NamedAsk<'a>> {
        self.asks_by_asker.get(id).into_iter().flatten()
    }

    /// The open asks that it is to answer.
    pub fn asks_to(&self, id: &str) -> impl Iterator<Item = &NamedAsk<'a>> {
        self.asks_by_target.get(id).into_iter().flatten()
    }

    /// Its waits for any and for slots, in words.
    pub fn other_waits_of(&self, id: &str) -> impl Iterator<Item = String> {
        self.other_waits.get(id).into_iter().flatten().cloned()
    }

    pub fn is_waiting(&self, id: &str) -> bool {
        self.by_waiter.contains_key(id) || self.other_waits.contains_key(id)
    }

    pub fn waiters_on(&self, id: &str) -> &[Waiter<'a>] {
        self.by_target.get(id).map_or(&[], Vec::as_slice)
    }

    pub fn labels(&self, peers: &[&Peer]) -> String {
        Vec::from_iter(peers.iter().map(|peer| self.label(peer))).join(", ")
    }

    /// A short name that no other session here has, with no control characters.
    pub fn label(&self, peer: &Peer) -> String {
        let id = self.ids.get(peer.id());
        match peer.name() {
            None if peer.is_one_shot() => format!("(one-shot {id})"),
            None => format!("({id})"),
            Some(name) if self.name_counts.get(name) > Some(&1) => format!("{peer} ({id})"),
            Some(_) => peer.to_string(),
        }
    }
}
