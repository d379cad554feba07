//! Which session each task belongs to. In all else, a task is a node like a session.

use alloc::collections::BTreeMap;

use super::index::Index;
use super::types::SessionId;

/// Whether a task's parent waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaskKind {
    /// Its parent is blocked until it ends, as on a tool call.
    Awaited,
    /// Its parent stays free to answer.
    Background,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tasks {
    sessions: BTreeMap<SessionId, SessionId>,
    by_session: Index<SessionId, SessionId>,
}

impl Tasks {
    pub(super) const fn new() -> Self {
        Self { sessions: BTreeMap::new(), by_session: Index::new() }
    }

    /// A task's session. A session is its own.
    #[inline]
    pub(super) fn session_of(&self, actor: SessionId) -> SessionId {
        // Every wait's end comes through here, and most ledgers have no task.
        if self.sessions.is_empty() {
            return actor;
        }
        self.sessions.get(&actor).copied().unwrap_or(actor)
    }

    /// A session's tasks, at any depth.
    pub(super) fn of(&self, session: SessionId) -> impl Iterator<Item = SessionId> {
        self.by_session.get(session)
    }

    pub(super) fn count(&self, session: SessionId) -> usize {
        self.by_session.count(session)
    }

    pub(super) fn insert(&mut self, task: SessionId, session: SessionId) {
        self.sessions.insert(task, session);
        self.by_session.insert(session, task);
    }

    pub(super) fn remove(&mut self, task: SessionId) {
        if let Some(session) = self.sessions.remove(&task) {
            self.by_session.remove(session, task);
        }
    }
}
