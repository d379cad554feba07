//! The wait graph for display.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use unwedge_tokio::{Edge, Graph, Peer, show_duration};

use crate::shared::terminal::short_id;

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
        let show = |span: Duration| {
            show_duration(if span.as_secs() > 0 {
                Duration::from_secs(span.as_secs())
            } else {
                span
            })
        };
        match self.edge.remaining() {
            Some(left) => format!("ask, {}, {} left", show(self.edge.age()), show(left)),
            None => format!("wait, {}", show(self.edge.age())),
        }
    }
}

#[derive(Debug)]
pub struct View<'a> {
    pub sessions: &'a [Peer],
    pub waits: Vec<NamedEdge<'a>>,
    by_waiter: HashMap<&'a str, Vec<NamedEdge<'a>>>,
    by_target: HashMap<&'a str, Vec<NamedEdge<'a>>>,
    shared_names: HashSet<&'a str>,
}

impl<'a> View<'a> {
    /// `graph` has had its one-shot clients folded.
    pub fn of(graph: &'a Graph) -> Self {
        let peers: HashMap<_, _> = graph.sessions().iter().map(|peer| (peer.id(), peer)).collect();
        let ends = |edge: &'a Edge| {
            Some(NamedEdge { from: peers.get(edge.from())?, to: peers.get(edge.to())?, edge })
        };
        let waits: Vec<_> = graph.edges().iter().filter_map(ends).collect();
        let sessions = graph.sessions();
        let mut seen = HashSet::new();
        let shared_names = sessions
            .iter()
            .filter_map(|peer| peer.name())
            .filter(|name| !seen.insert(*name))
            .collect();
        Self {
            by_waiter: group(&waits, |wait| wait.from),
            by_target: group(&waits, |wait| wait.to),
            sessions,
            waits,
            shared_names,
        }
    }

    pub fn waits_of(&self, id: &str) -> impl Iterator<Item = &NamedEdge<'a>> {
        self.by_waiter.get(id).into_iter().flatten()
    }

    pub fn waits_on(&self, id: &str) -> &[NamedEdge<'a>] {
        self.by_target.get(id).map_or(&[], Vec::as_slice)
    }

    /// A short name that no other session here has, with no control characters.
    pub fn label(&self, peer: &Peer) -> String {
        match peer.name() {
            None if peer.is_one_shot() => format!("(one-shot {})", short_id(peer.id())),
            None => format!("({})", short_id(peer.id())),
            Some(name) if self.shared_names.contains(name) => {
                format!("{peer} ({})", short_id(peer.id()))
            }
            Some(_) => peer.to_string(),
        }
    }
}

fn group<'a>(
    waits: &[NamedEdge<'a>],
    end: fn(&NamedEdge<'a>) -> &'a Peer,
) -> HashMap<&'a str, Vec<NamedEdge<'a>>> {
    let mut groups: HashMap<_, Vec<_>> = HashMap::new();
    waits.iter().for_each(|wait| groups.entry(end(wait).id()).or_default().push(*wait));
    groups
}
