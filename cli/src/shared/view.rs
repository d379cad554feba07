//! The wait graph for display.

use std::collections::{BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use unwedge_tokio::{Edge, Graph, Inert, Peer, show_duration};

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
}

impl NamedEdge<'_> {
    /// Such as `ask, 12s, 9m48s left`.
    pub fn summary(&self) -> String {
        // Tenths would only flicker.
        let show = |span: Duration| match span.as_secs() {
            0 => show_duration(span),
            seconds => show_duration(Duration::from_secs(seconds)),
        };
        match self.edge.remaining() {
            Some(left) => format!("ask, {}, {} left", show(self.edge.age()), show(left)),
            None => format!("wait, {}", show(self.edge.age())),
        }
    }
}

#[derive(Debug, Default)]
pub struct View<'a> {
    pub sessions: &'a [Peer],
    pub waits: Vec<NamedEdge<'a>>,
    by_waiter: HashMap<&'a str, Vec<NamedEdge<'a>>>,
    by_target: HashMap<&'a str, Vec<NamedEdge<'a>>>,
    name_counts: HashMap<&'a str, usize>,
    ids: ShortIds<'a>,
}

impl<'a> View<'a> {
    /// `graph` has had its one-shot clients folded.
    pub fn of(graph: &'a Graph) -> Self {
        let peers: HashMap<_, _> = graph.sessions().iter().map(|peer| (peer.id(), peer)).collect();
        let named = |edge: &'a Edge| {
            Some(NamedEdge { from: peers.get(edge.from())?, to: peers.get(edge.to())?, edge })
        };
        let (sessions, ids) = (graph.sessions(), ShortIds::of(graph.sessions()));
        let mut view = Self { sessions, ids, ..Self::default() };
        for wait in graph.edges().iter().filter_map(named) {
            view.waits.push(wait);
            view.by_waiter.entry(wait.from.id()).or_default().push(wait);
            view.by_target.entry(wait.to.id()).or_default().push(wait);
        }
        for name in graph.sessions().iter().filter_map(Peer::name) {
            *view.name_counts.entry(name).or_default() += 1;
        }
        view
    }

    pub fn waits_of(&self, id: &str) -> impl Iterator<Item = &NamedEdge<'a>> {
        self.by_waiter.get(id).into_iter().flatten()
    }

    pub fn waits_on(&self, id: &str) -> &[NamedEdge<'a>] {
        self.by_target.get(id).map_or(&[], Vec::as_slice)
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
