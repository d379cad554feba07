//! The sessions, and the asks and declared waits between them: a directed graph in adjacency lists.
//!
//! This only stores. The ledger has checked each wait before it comes here.

use super::deadlines::{Deadline, Deadlines};
use super::list::{Links, List, ListIter};
use super::slab::Slab;
use super::types::{EdgeKind, SessionId, Wait, WaitId};

/// Which of a session's waits are meant.
#[derive(Clone, Copy)]
pub(super) enum Direction {
    /// Its own waits for others.
    Outgoing,
    /// The waits of others for it.
    Incoming,
}

/// A session's open waits, released asks included.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Node {
    outgoing: List,
    incoming: List,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Edges<T> {
    sessions: Slab<Node>,
    waits: Slab<Wait<T>>,
    /// The links of every node's `outgoing` list.
    outgoing_links: Links,
    /// The links of every node's `incoming` list.
    incoming_links: Links,
    /// One for each ask. A declared wait has none.
    deadlines: Deadlines,
}

impl<T> Edges<T> {
    pub(super) const fn new() -> Self {
        Self {
            sessions: Slab::new(),
            waits: Slab::new(),
            outgoing_links: Links::new(),
            incoming_links: Links::new(),
            deadlines: Deadlines::new(),
        }
    }

    /// All sessions, oldest first.
    pub(super) fn sessions(&self) -> impl ExactSizeIterator<Item = SessionId> {
        self.sessions.iter().map(|(key, _)| SessionId(key))
    }

    pub(super) fn has_session(&self, session: SessionId) -> bool {
        self.sessions.get(session.0).is_some()
    }

    pub(super) fn add_session(&mut self, serial: u64) -> SessionId {
        let node = Node { outgoing: List::EMPTY, incoming: List::EMPTY };
        SessionId(self.sessions.insert(serial, node))
    }

    /// Removes a session whose waits, in both directions, have ended. Leaving twice does nothing.
    pub(super) fn remove_session(&mut self, session: SessionId) {
        if let Some(node) = self.sessions.remove(session.0) {
            debug_assert!(node.outgoing.is_empty(), "a wait outlives its waiter");
            debug_assert!(node.incoming.is_empty(), "a wait outlives its target");
        }
    }

    pub(super) fn get(&self, id: WaitId) -> Option<&Wait<T>> {
        self.waits.get(id.0)
    }

    /// All waits, oldest first.
    pub(super) fn all(&self) -> impl ExactSizeIterator<Item = (WaitId, &Wait<T>)> {
        self.waits.iter().map(|(key, wait)| (WaitId(key), wait))
    }

    /// A session's waits in one direction, oldest first. A session that has left has none.
    pub(super) fn of(&self, session: SessionId, direction: Direction) -> Adjacent<'_, T> {
        let indices = match (self.sessions.get(session.0), direction) {
            (Some(node), Direction::Outgoing) => self.outgoing_links.iter(node.outgoing),
            (Some(node), Direction::Incoming) => self.incoming_links.iter(node.incoming),
            (None, _) => self.outgoing_links.iter(List::EMPTY),
        };
        Adjacent { waits: &self.waits, indices }
    }

    /// How `from` waits for `to`, given that it does. If it has both a declared wait and an ask,
    /// the declared wait is named, since `Cycle::of` recognises a parent by that.
    pub(super) fn kind_between(&self, from: SessionId, to: SessionId) -> EdgeKind {
        for (_, wait) in self.of(from, Direction::Outgoing) {
            if wait.to == to && wait.kind == EdgeKind::Wait {
                return EdgeKind::Wait;
            }
        }
        EdgeKind::Ask
    }

    /// The deadline of the ask that expires first.
    pub(super) fn next_deadline(&self) -> Option<Deadline> {
        self.deadlines.earliest()
    }

    /// Adds a wait between two sessions that are both here.
    // Inlined so that the wait is built in the slab, and not copied there.
    #[inline(always)]
    pub(super) fn insert(&mut self, serial: u64, wait: Wait<T>) -> WaitId {
        let Wait { from, to, deadline, .. } = wait;
        debug_assert!(self.has_session(from) && self.has_session(to), "a session has left");

        let id = WaitId(self.waits.insert(serial, wait));
        // Both look-ups succeed, as asserted above. A release build must not panic if they do not.
        if let Some(waiter) = self.sessions.get_mut(from.0) {
            self.outgoing_links.push_back(&mut waiter.outgoing, id.index());
        }
        if let Some(target) = self.sessions.get_mut(to.0) {
            self.incoming_links.push_back(&mut target.incoming, id.index());
        }
        if let Some(due) = deadline {
            self.deadlines.insert(due, id);
        }
        id
    }

    /// Removes a wait, if it is open.
    #[inline(always)]
    pub(super) fn remove(&mut self, id: WaitId) -> Option<Wait<T>> {
        let wait = self.waits.remove(id.0)?;
        // A session leaves only after its waits have ended, which `remove_session` asserts.
        if let Some(waiter) = self.sessions.get_mut(wait.from.0) {
            self.outgoing_links.remove(&mut waiter.outgoing, id.index());
        }
        if let Some(target) = self.sessions.get_mut(wait.to.0) {
            self.incoming_links.remove(&mut target.incoming, id.index());
        }
        if wait.deadline.is_some() {
            self.deadlines.remove(id);
        }
        Some(wait)
    }

    /// Releases an open ask, or makes it block again.
    pub(super) fn set_blocking(&mut self, id: WaitId, blocking: bool) {
        let Some(wait) = self.waits.get_mut(id.0) else {
            debug_assert!(false, "the ask has ended");
            return;
        };
        wait.blocking = blocking;
    }

    pub(super) fn assert_invariants(&self) {
        let mut outgoing = 0;
        let mut incoming = 0;
        for session in self.sessions() {
            for (_, wait) in self.of(session, Direction::Outgoing) {
                assert_eq!(wait.from, session, "a wait is listed under another waiter");
                outgoing += 1;
            }
            for (_, wait) in self.of(session, Direction::Incoming) {
                assert_eq!(wait.to, session, "a wait is listed under another target");
                incoming += 1;
            }
        }
        assert_eq!(outgoing, self.waits.len(), "a wait has no waiter");
        assert_eq!(incoming, self.waits.len(), "a wait has no target");

        let asks = self.all().filter(|(_, wait)| wait.kind == EdgeKind::Ask).count();
        assert_eq!(self.deadlines.len(), asks, "not every ask has one deadline");
        self.deadlines.assert_invariants();
    }
}

/// From [`Edges::of`].
pub(super) struct Adjacent<'a, T> {
    waits: &'a Slab<Wait<T>>,
    indices: ListIter<'a>,
}

impl<'a, T> Iterator for Adjacent<'a, T> {
    type Item = (WaitId, &'a Wait<T>);

    fn next(&mut self) -> Option<Self::Item> {
        let (key, wait) = self.waits.at(self.indices.next()?);
        Some((WaitId(key), wait))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.indices.size_hint()
    }
}

impl<T> ExactSizeIterator for Adjacent<'_, T> {}
