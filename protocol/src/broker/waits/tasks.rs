//! Each connection's tasks, under ids of its own choosing.
//!
//! A *task* is one of several things that a session does at once, and has waits of its own. Its id
//! must differ from those of the session's other tasks and of its waits, since one frame,
//! `end_wait`, ends either.
//!
//! A *call* is a task with a second id, by which other sessions can declare that it waits for them.
//! For example, an agent begins a call for each use of its shell tool, and gives the shell that id
//! in `UNWEDGE_CALL`. If the shell runs `unwedge ask`, that command declares that the call waits
//! for it. The agent could not declare this wait, as it does not know what the shell will start.
//! The wait names the call and not the agent, so that it ends when the shell returns, even if the
//! command goes on in the background.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use unwedge_core::{Instant, SessionId, TaskKind};

use super::Waits;
use crate::broker::identity::Connected;
use crate::broker::key::Key;
use crate::broker::refusals::{check_broker_limit, id_reused, not_found};
use crate::broker::roster::Roster;
use crate::frame::{BeginTask, Checked, Code};
use crate::hash::Map;
use crate::limits;

impl Waits {
    /// Begins a task of a session, or of one of its tasks. [`Self::end_wait`] ends it.
    pub(crate) fn begin_task(
        &mut self,
        now: Instant,
        roster: &Roster,
        session: Connected,
        request: &BeginTask,
    ) -> Checked<()> {
        let key = Key::new(session.id, &request.wait_id);
        let is_id_in_use = self.index.get(&key).is_some() || self.tasks.contains(&key);
        if is_id_in_use {
            return Err(id_reused());
        }
        let parent = self.tasks.actor(session.id, request.task.as_deref())?;
        // The ledger applies the limit for one session.
        check_broker_limit("tasks", self.tasks.len())?;

        let kind = if request.background { TaskKind::Background } else { TaskKind::Awaited };
        let result = self.ledger.begin_task(now, parent, kind, key.clone());
        let actor = result.map_err(|refusal| self.refuse(roster, refusal))?;

        let call = request.call.as_ref().map(|id| CallName::new(&session.identity.scope, id));
        self.tasks.insert(key, Task { actor, call });
        Ok(())
    }

    /// Makes an awaited task a background task. An unknown key is that of a task which was refused.
    pub(crate) fn detach_task(&mut self, now: Instant, key: &Key) {
        if let Some(task) = self.tasks.by_key.get(key) {
            self.ledger.detach_task(now, task.actor);
        }
    }

    /// The session that has the call with this id open.
    pub(crate) fn session_of_call(&self, scope: &str, id: &str) -> Checked<SessionId> {
        Ok(self.ledger.session_of(self.tasks.find_call(scope, id)?))
    }
}

/// A call's second id, which counts only within the scope of its session.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct CallName {
    scope: String,
    id: String,
}

impl CallName {
    fn new(scope: &str, id: &str) -> Self {
        Self { scope: scope.into(), id: id.into() }
    }
}

#[derive(Clone, Debug)]
struct Task {
    /// Its id in the ledger.
    actor: SessionId,
    call: Option<CallName>,
}

/// The table of open tasks.
///
/// # Invariants
///
/// - `calls` has exactly the tasks that are calls, and no empty list.
#[derive(Clone, Debug, Default)]
pub(super) struct Tasks {
    by_key: BTreeMap<Key, Task>,
    /// The actors of the calls with each name. Clients choose these ids, so two can clash.
    calls: Map<CallName, Vec<SessionId>>,
}

impl Tasks {
    pub(super) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(super) fn call_count(&self) -> usize {
        self.calls.values().map(Vec::len).sum()
    }

    pub(super) fn contains(&self, key: &Key) -> bool {
        self.by_key.contains_key(key)
    }

    /// The ids that the tasks have in the ledger.
    pub(super) fn actors(&self) -> impl Iterator<Item = SessionId> {
        self.by_key.values().map(|task| task.actor)
    }

    /// The actor in the ledger that makes a request: the session, or the task that it has named.
    pub(super) fn actor(&self, session: SessionId, task_id: Option<&str>) -> Checked<SessionId> {
        let Some(task_id) = task_id else { return Ok(session) };
        match self.by_key.get(&Key::new(session, task_id)) {
            Some(task) => Ok(task.actor),
            // A client uses a task without waiting to hear whether `begin_task` was refused. So
            // this task may have been over the limit, and the broker keeps nothing that tells it
            // from one that has ended. Both get the code for a limit, though a retry under this
            // task will fail again.
            None => Err(Code::ETargetBusy.with_reason(format!(
                "The task has ended, or was over the limit of {} tasks",
                limits::WAITS
            ))),
        }
    }

    /// The actor of the one open call with this id.
    pub(super) fn find_call(&self, scope: &str, id: &str) -> Checked<SessionId> {
        match self.calls.get(&CallName::new(scope, id)).map(Vec::as_slice) {
            Some(&[call]) => Ok(call),
            Some(_) => Err(Code::EAmbiguousTarget.with_reason("Several calls have this id")),
            None => Err(not_found()),
        }
    }

    fn insert(&mut self, key: Key, task: Task) {
        if let Some(name) = &task.call {
            self.calls.entry(name.clone()).or_default().push(task.actor);
        }
        self.by_key.insert(key, task);
    }

    /// Removes a task, and returns its actor for the caller to remove from the ledger.
    pub(super) fn remove(&mut self, key: &Key) -> Option<SessionId> {
        let Task { actor, call } = self.by_key.remove(key)?;
        if let Some(name) = call
            && let Some(actors) = self.calls.get_mut(&name)
        {
            actors.retain(|&other| other != actor);
            if actors.is_empty() {
                self.calls.remove(&name);
            }
        }
        Some(actor)
    }

    /// Removes a session's tasks. The ledger ends them itself when that session disconnects.
    pub(super) fn remove_all(&mut self, session: SessionId) {
        let keys: Vec<_> = Key::all_of(session, &self.by_key).cloned().collect();
        for key in keys {
            self.remove(&key);
        }
    }

    pub(super) fn assert_invariants(&self) {
        let mut call_count = 0;
        for task in self.by_key.values() {
            if let Some(name) = &task.call {
                assert!(self.calls[name].contains(&task.actor));
                call_count += 1;
            }
        }
        assert_eq!(self.call_count(), call_count);
        assert!(self.calls.values().all(|actors| !actors.is_empty()));
    }
}
