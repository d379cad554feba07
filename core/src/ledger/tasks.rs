//! Which session each task belongs to.
//!
//! The ledger needs that to end a task with its session, to let a task reply for its session, and to
//! count and name a session's tasks. In all else a task is a node like any session. Even its
//! parent's wait for it is an ordinary declared wait, so the rule for deadlock has no case for
//! tasks.

use alloc::collections::BTreeMap;

use super::multimap::MultiMap;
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
    /// Each task's session, also for the task of a task.
    sessions: BTreeMap<SessionId, SessionId>,
    /// Each session's tasks.
    by_session: MultiMap<SessionId, SessionId>,
}

impl Tasks {
    pub(super) const fn new() -> Self {
        Self { sessions: BTreeMap::new(), by_session: MultiMap::new() }
    }

    /// The session of a task. Given a session, it returns that session.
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

    /// Given a session, or a task that has ended, it does nothing.
    pub(super) fn remove(&mut self, task: SessionId) {
        if let Some(session) = self.sessions.remove(&task) {
            self.by_session.remove(session, task);
        }
    }
}
