//! Shows the waits of one-shot clients as those of their parents.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use super::{AnyEdge, Edge, Graph, OpenAsk, PoolState};
use crate::{EdgeKind, Peer};

impl Graph {
    /// The graph as people think of it: an `unwedge ask` in an agent's tool is that agent asking.
    ///
    /// A one-shot client is merged into its parents, which are those with a declared wait for it. Its
    /// own waits become those of each parent, and its claims and activities those of the first.
    ///
    /// The edges and the open asks still match by position, as [`Self::open_asks`] promises: both
    /// keep their order, an ask is repeated for the same parents in both, and no ask's target is
    /// merged away.
    #[doc(hidden)]
    pub fn merge_one_shots(&self) -> Self {
        let clients = MergedClients::find(self);
        let mut merged = Self::default();

        for peer in &self.sessions {
            if !clients.contains(peer.id()) {
                merged.sessions.push(peer.clone());
            }
        }
        for edge in &self.edges {
            // This is a parent's wait for a client that the merged graph no longer has.
            if clients.contains(&edge.to) {
                continue;
            }
            for from in clients.shown_as(&edge.from) {
                merged.edges.push(Edge { from, ..edge.clone() });
            }
        }
        for wait in &self.any_waits {
            for from in clients.shown_as(&wait.from) {
                merged.any_waits.push(AnyEdge { from, ..wait.clone() });
            }
        }
        for ask in &self.open_asks {
            for from in clients.shown_as(&ask.from) {
                merged.open_asks.push(OpenAsk { from, ..ask.clone() });
            }
        }
        for pool in &self.pools {
            merged.pools.push(PoolState {
                holders: pool.holders.iter().filter_map(|id| clients.first_shown_as(id)).collect(),
                queue: pool.queue.iter().filter_map(|id| clients.first_shown_as(id)).collect(),
                ..PoolState::empty(&pool.name, pool.slots)
            });
        }
        for activity in &self.activities {
            if let Some(session) = clients.first_shown_as(activity.session()) {
                let mut activity = activity.clone();
                activity.session = session;
                merged.activities.push(activity);
            }
        }
        merged
    }

    /// This id, and those of the one-shot clients that the session waits for, directly or through each
    /// other. A person takes the waits of them all for that session's.
    #[doc(hidden)]
    pub fn with_one_shots_of<'a>(&'a self, id: &'a str) -> BTreeSet<&'a str> {
        let one_shots = one_shot_ids(self);
        let mut children: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for edge in &self.edges {
            if edge.kind() == EdgeKind::Wait && one_shots.contains(edge.to()) {
                children.entry(edge.from()).or_default().push(edge.to());
            }
        }

        let mut found = BTreeSet::new();
        let mut todo = vec![id];
        while let Some(id) = todo.pop() {
            found.insert(id);
            todo.extend(children.remove(id).unwrap_or_default());
        }
        found
    }
}

fn one_shot_ids(graph: &Graph) -> BTreeSet<&str> {
    graph.sessions.iter().filter(|peer| peer.is_one_shot()).map(Peer::id).collect()
}

/// The one-shot clients that are merged into their parents.
struct MergedClients<'a> {
    /// By the client's id. No list is empty.
    parents: BTreeMap<&'a str, Vec<&'a str>>,
}

impl<'a> MergedClients<'a> {
    /// A client is merged only if the picture loses nothing by that. So it must have a wait or a claim
    /// to pass on, and nobody may wait for it except through a declared wait.
    fn find(graph: &'a Graph) -> Self {
        let one_shots = one_shot_ids(graph);

        // The candidates are the one-shot clients that have something to pass on.
        let mut parents = BTreeMap::new();
        for id in waiters_and_holders(graph) {
            if one_shots.contains(id) {
                parents.insert(id, Vec::new());
            }
        }

        // Collect each candidate's parents. Drop a candidate that is the target of an ask or a
        // member of a wait for any, since that wait would then lead nowhere.
        for edge in &graph.edges {
            if edge.kind() == EdgeKind::Ask {
                parents.remove(edge.to());
            } else if let Some(parents_of_target) = parents.get_mut(edge.to()) {
                parents_of_target.push(edge.from());
            }
        }
        for member in graph.any_waits.iter().flat_map(AnyEdge::to) {
            parents.remove(member.as_str());
        }
        for ask in &graph.open_asks {
            parents.remove(ask.to());
        }
        parents.retain(|_, parents_of_client| !parents_of_client.is_empty());
        Self { parents }
    }

    fn contains(&self, id: &str) -> bool {
        self.parents.contains_key(id)
    }

    /// The sessions in whose name the waits of `id` are shown. That is `id` itself, unless it is
    /// merged: then it is its parents, or theirs if they are merged too.
    fn shown_as(&self, id: &str) -> Vec<String> {
        let mut shown = Vec::new();
        let mut seen = BTreeSet::new();
        let mut todo = vec![id];
        while let Some(id) = todo.pop() {
            let Some(parents) = self.parents.get(id) else {
                shown.push(id.into());
                continue;
            };
            // In reverse, so that the first parent is popped first.
            for &parent in parents.iter().rev() {
                if seen.insert(parent) {
                    todo.push(parent);
                }
            }
        }
        shown
    }

    /// A slot is shown under one parent only, or it would look like several slots. `None` only if
    /// merged clients are each other's parents, which a graph without cycles rules out.
    fn first_shown_as(&self, id: &str) -> Option<String> {
        self.shown_as(id).into_iter().next()
    }
}

/// The id of each session that has a wait or a claim, with repeats.
fn waiters_and_holders(graph: &Graph) -> Vec<&str> {
    let mut ids = Vec::new();
    ids.extend(graph.edges.iter().map(Edge::from));
    ids.extend(graph.any_waits.iter().map(AnyEdge::from));
    ids.extend(graph.open_asks.iter().map(OpenAsk::from));
    for pool in &graph.pools {
        ids.extend(pool.holders.iter().map(String::as_str));
        ids.extend(pool.queue.iter().map(String::as_str));
    }
    ids
}
