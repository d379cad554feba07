//! Each connection's tasks, under ids of its own choosing. A call is a task that others can name.

use unwedge_core::{Ledger, TaskKind};

use super::key::{Key, id_reused};
use super::refusals::{check_room, explain};
use super::roster::not_found;
use super::waits::Admission;
use crate::frame::{BeginTask, Checked, Code};
use crate::limits;
use crate::prelude::*;

/// A call's scope and id.
type CallName = (String, String);

#[derive(Clone, Debug)]
struct Task {
    /// Its id in the ledger.
    actor: SessionId,
    call: Option<CallName>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Tasks {
    open: BTreeMap<Key, Task>,
    calls: Map<CallName, Vec<SessionId>>,
}

impl Tasks {
    /// For `status`.
    pub(super) fn counters(&self) -> [(&'static str, usize); 2] {
        [("calls", self.calls.values().map(Vec::len).sum()), ("tasks", self.open.len())]
    }

    pub(super) fn has(&self, key: &Key) -> bool {
        self.open.contains_key(key)
    }

    /// Who makes a request: the session, or its `task`.
    pub(super) fn actor(&self, session: SessionId, task: Option<&str>) -> Checked<SessionId> {
        let Some(task) = task else { return Ok(session) };
        let unknown = || {
            let limit = limits::WAITS;
            Code::ETargetBusy
                .because(format!("The task has ended, or was over the limit of {limit} tasks"))
        };
        self.open.get(&Key::new(session, task)).map(|task| task.actor).ok_or_else(unknown)
    }

    pub(super) fn begin(&mut self, on: Admission, task: BeginTask) -> Checked<()> {
        let Admission { now, by, actor: parent, roster, ledger } = on;
        let key = Key::new(by.id, &task.wait_id);
        if self.has(&key) {
            return Err(id_reused());
        }
        // The ledger counts a session's own.
        check_room("tasks", 0, self.open.len())?;
        let kind = if task.background { TaskKind::Background } else { TaskKind::Awaited };
        let begun = ledger.begin_task(now.instant, parent, kind, key.clone());
        let actor = begun.map_err(|refusal| explain(refusal, ledger, roster))?;
        let call = task.call.map(|id| (by.who.scope.clone(), id));
        if let Some(name) = &call {
            self.calls.entry(name.clone()).or_default().push(actor);
        }
        self.open.insert(key, Task { actor, call });
        Ok(())
    }

    /// The one open call with this id.
    pub(super) fn find_call(&self, scope: &str, id: &str) -> Checked<SessionId> {
        match self.calls.get(&(scope.into(), id.into())).map(Vec::as_slice) {
            Some(&[call]) => Ok(call),
            Some(_) => Err(Code::EAmbiguousTarget.because("Several calls have this id")),
            None => Err(not_found()),
        }
    }

    /// Ends a task, and with it its waits.
    pub(super) fn end(&mut self, now: Instant, ledger: &mut Ledger<Key>, key: &Key) {
        if let Some(actor) = self.remove(key) {
            ledger.leave(now, actor);
        }
    }

    /// Forgets the tasks of a session, which the ledger ends with its connection.
    pub(super) fn remove_all(&mut self, session: SessionId) {
        for key in Vec::from_iter(Key::all_of(session, &self.open).cloned()) {
            self.remove(&key);
        }
    }

    fn remove(&mut self, key: &Key) -> Option<SessionId> {
        let Task { actor, call } = self.open.remove(key)?;
        if let Some((name, mut others)) = call.and_then(|name| self.calls.remove_entry(&name)) {
            others.retain(|&other| other != actor);
            if !others.is_empty() {
                self.calls.insert(name, others);
            }
        }
        Some(actor)
    }
}
