//! The wait graph for display, with each one-shot client folded into the sessions that wait for it.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use unwedge_tokio::{Edge, EdgeKind, Graph, Peer, show_duration};

use crate::shared::terminal::short_id;

#[derive(Clone, Copy, Debug)]
pub struct Wait<'a> {
    pub from: &'a Peer,
    pub to: &'a Peer,
    pub edge: &'a Edge,
}

impl Wait<'_> {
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
    pub sessions: Vec<&'a Peer>,
    pub waits: Vec<Wait<'a>>,
    by_waiter: HashMap<&'a str, Vec<Wait<'a>>>,
    by_target: HashMap<&'a str, Vec<Wait<'a>>>,
    shared_names: HashSet<&'a str>,
}

impl<'a> View<'a> {
    pub fn of(graph: &'a Graph) -> Self {
        let peers: HashMap<_, _> = graph.sessions().iter().map(|peer| (peer.id(), peer)).collect();
        let ends = |edge: &'a Edge| {
            Some(Wait { from: peers.get(edge.from())?, to: peers.get(edge.to())?, edge })
        };
        let all: Vec<_> = graph.edges().iter().filter_map(ends).collect();
        let (inbound, outbound) = (group(&all, |wait| wait.to), group(&all, |wait| wait.from));
        let is_parent =
            |wait: &Wait<'_>| wait.edge.kind() == EdgeKind::Wait && !wait.from.is_one_shot();
        // A one-shot client that is asking, and that only parents wait for, gives way to them.
        let parents = |peer: &Peer| {
            let folds = peer.is_one_shot() && outbound.contains_key(peer.id());
            inbound.get(peer.id()).filter(|waits| folds && waits.iter().all(is_parent))
        };
        let kept = all.iter().filter(|wait| parents(wait.to).is_none());
        let waits: Vec<_> = kept
            .flat_map(|&wait| match parents(wait.from) {
                Some(parents) => {
                    parents.iter().map(|parent| Wait { from: parent.from, ..wait }).collect()
                }
                None => vec![wait],
            })
            .collect();
        let sessions: Vec<_> =
            graph.sessions().iter().filter(|peer| parents(peer).is_none()).collect();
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

    pub fn waits_of(&self, id: &str) -> impl Iterator<Item = &Wait<'a>> {
        self.by_waiter.get(id).into_iter().flatten()
    }

    pub fn waits_on(&self, id: &str) -> &[Wait<'a>] {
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
    waits: &[Wait<'a>],
    end: fn(&Wait<'a>) -> &'a Peer,
) -> HashMap<&'a str, Vec<Wait<'a>>> {
    let mut groups: HashMap<_, Vec<_>> = HashMap::new();
    waits.iter().for_each(|wait| groups.entry(end(wait).id()).or_default().push(*wait));
    groups
}
