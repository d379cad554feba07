//! The sessions, and the asks and declared waits between them.

use super::deadlines::Deadlines;
use super::slab::{Links, List, ListIter, Slab};
use super::types::{EdgeKind, SessionId, Wait, WaitId};
use crate::Instant;

/// Which end of its waits a session is.
#[derive(Clone, Copy)]
pub(super) enum End {
    From,
    To,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Edges<T> {
    /// Each one's open waits by [`End`], released ones included.
    sessions: Slab<[List; 2]>,
    waits: Slab<Wait<T>>,
    links: [Links; 2],
    deadlines: Deadlines,
}

impl<T> Edges<T> {
    pub(super) const fn new() -> Self {
        let links = [Links::new(), Links::new()];
        Self { sessions: Slab::new(), waits: Slab::new(), links, deadlines: Deadlines::new() }
    }

    pub(super) fn sessions(&self) -> impl ExactSizeIterator<Item = SessionId> {
        self.sessions.iter().map(|(key, _)| SessionId(key))
    }

    pub(super) fn has(&self, session: SessionId) -> bool {
        self.sessions.get(session.0).is_some()
    }

    pub(super) fn get(&self, id: WaitId) -> Option<&Wait<T>> {
        self.waits.get(id.0)
    }

    pub(super) fn all(&self) -> impl ExactSizeIterator<Item = (WaitId, &Wait<T>)> {
        self.waits.iter().map(|(key, wait)| (WaitId(key), wait))
    }

    /// The waits of which a session is this end, oldest first.
    pub(super) fn of(&self, session: SessionId, end: End) -> Adjacent<'_, T> {
        let list = self.sessions[session.0][end as usize];
        Adjacent { waits: &self.waits, places: self.links[end as usize].walk(list) }
    }

    /// The ask that expires first.
    pub(super) fn next_deadline(&self) -> Option<(Instant, WaitId)> {
        self.deadlines.first()
    }

    /// How `from` waits for `to`, which it does. A declared wait counts before an ask.
    pub(super) fn kind(&self, from: SessionId, to: SessionId) -> EdgeKind {
        match self.of(from, End::From).any(|(_, wait)| wait.to == to && wait.kind == EdgeKind::Wait)
        {
            true => EdgeKind::Wait,
            false => EdgeKind::Ask,
        }
    }

    pub(super) fn join(&mut self, serial: u64) -> SessionId {
        SessionId(self.sessions.insert(serial, [List::EMPTY; 2]))
    }

    /// Its waits have ended.
    pub(super) fn leave(&mut self, session: SessionId) {
        self.sessions.remove(session.0);
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, serial: u64, wait: Wait<T>) -> WaitId {
        let (ends, deadline) = ([wait.from, wait.to], wait.deadline);
        let id = WaitId(self.waits.insert(serial, wait));
        for (end, session) in ends.into_iter().enumerate() {
            self.links[end].push(&mut self.sessions[session.0][end], id.0.place());
        }
        deadline.inspect(|&due| self.deadlines.insert(due, id));
        id
    }

    pub(super) fn set_blocking(&mut self, id: WaitId, blocking: bool) {
        self.waits[id.0].blocking = blocking;
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, id: WaitId) -> Option<Wait<T>> {
        let wait = self.waits.remove(id.0)?;
        for (end, session) in [wait.from, wait.to].into_iter().enumerate() {
            self.links[end].remove(&mut self.sessions[session.0][end], id.0.place());
        }
        wait.deadline.inspect(|_| self.deadlines.remove(id));
        Some(wait)
    }
}

/// From [`Edges::of`].
pub(super) struct Adjacent<'a, T> {
    waits: &'a Slab<Wait<T>>,
    places: ListIter<'a>,
}

impl<'a, T> Iterator for Adjacent<'a, T> {
    type Item = (WaitId, &'a Wait<T>);

    fn next(&mut self) -> Option<Self::Item> {
        let (key, wait) = self.waits.at(self.places.next()?);
        Some((WaitId(key), wait))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.places.size_hint()
    }
}

impl<T> ExactSizeIterator for Adjacent<'_, T> {}
