//! The sessions, and the asks and declared waits between them.

use alloc::collections::{BTreeMap, BTreeSet};

use super::types::{EdgeKind, SessionId, Wait, WaitId};
use crate::Instant;

/// A session's open waits, released ones included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Node {
    pub(super) outbound: BTreeSet<WaitId>,
    pub(super) inbound: BTreeSet<WaitId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Edges<T> {
    sessions: BTreeMap<SessionId, Node>,
    waits: BTreeMap<WaitId, Wait<T>>,
    deadlines: BTreeSet<(Instant, WaitId)>,
}

impl<T> Edges<T> {
    pub(super) const fn new() -> Self {
        Self { sessions: BTreeMap::new(), waits: BTreeMap::new(), deadlines: BTreeSet::new() }
    }

    pub(super) fn sessions(&self) -> &BTreeMap<SessionId, Node> {
        &self.sessions
    }

    pub(super) fn all(&self) -> &BTreeMap<WaitId, Wait<T>> {
        &self.waits
    }

    /// The ask that expires first.
    pub(super) fn next_deadline(&self) -> Option<(Instant, WaitId)> {
        self.deadlines.first().copied()
    }

    /// How `from` waits for `to`, which it does. A declared wait counts before an ask.
    pub(super) fn kind(&self, from: SessionId, to: SessionId) -> EdgeKind {
        let mut outbound = self.sessions[&from].outbound.iter().map(|id| &self.waits[id]);
        match outbound.any(|wait| wait.to == to && wait.kind == EdgeKind::Wait) {
            true => EdgeKind::Wait,
            false => EdgeKind::Ask,
        }
    }

    pub(super) fn join(&mut self, session: SessionId) {
        self.sessions.insert(session, Node::default());
    }

    /// Its waits have ended.
    pub(super) fn leave(&mut self, session: SessionId) {
        self.sessions.remove(&session);
    }

    pub(super) fn insert(&mut self, id: WaitId, wait: Wait<T>) {
        self.node(wait.from).outbound.insert(id);
        self.node(wait.to).inbound.insert(id);
        if let Some(due) = wait.deadline {
            self.deadlines.insert((due, id));
        }
        self.waits.insert(id, wait);
    }

    pub(super) fn set_blocking(&mut self, id: WaitId, blocking: bool) {
        self.waits.entry(id).and_modify(|wait| wait.blocking = blocking);
    }

    pub(super) fn remove(&mut self, id: WaitId) -> Option<Wait<T>> {
        let wait = self.waits.remove(&id)?;
        self.node(wait.from).outbound.remove(&id);
        self.node(wait.to).inbound.remove(&id);
        if let Some(due) = wait.deadline {
            self.deadlines.remove(&(due, id));
        }
        Some(wait)
    }

    fn node(&mut self, session: SessionId) -> &mut Node {
        self.sessions.get_mut(&session).expect("a session outlives its waits")
    }
}
