//! The open calls: spans in which a session is blocked on the processes that it has started.
//!
//! A wait that is declared through a call ends with it, though its other end may live on.

use unwedge_core::WaitId;

use super::key::{Key, id_reused};
use super::refusals::check_room;
use super::roster::not_found;
use crate::frame::{Checked, Code};
use crate::prelude::*;

/// A call's scope and id.
type Name = (String, String);

#[derive(Clone, Debug)]
struct Call {
    name: Name,
    waits: BTreeSet<WaitId>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Calls {
    /// By the session that has begun it, and its `waitId`. Only sessions that have some.
    own: Map<SessionId, BTreeMap<Arc<str>, Call>>,
    by_name: Map<Name, Vec<Key>>,
    by_wait: Map<WaitId, Key>,
    count: usize,
}

impl Calls {
    pub(super) fn begin(&mut self, key: Key, scope: &str, id: String) -> Checked<()> {
        let own = self.own.get(&key.session);
        if own.is_some_and(|own| own.contains_key(&key.id)) {
            return Err(id_reused());
        }
        check_room("calls", own.map_or(0, BTreeMap::len), self.count)?;
        let name = (scope.into(), id);
        self.by_name.entry(name.clone()).or_default().push(key.clone());
        self.own
            .entry(key.session)
            .or_default()
            .insert(key.id, Call { name, waits: BTreeSet::new() });
        self.count += 1;
        Ok(())
    }

    /// The one open call with this id.
    pub(super) fn find(&self, scope: &str, id: &str) -> Checked<Key> {
        match self.by_name.get(&(scope.into(), id.into())).map(Vec::as_slice) {
            Some([key]) => Ok(key.clone()),
            Some(_) => Err(Code::EAmbiguousTarget.because("Several calls have this id")),
            None => Err(not_found()),
        }
    }

    pub(super) fn add_wait(&mut self, call: Key, wait: WaitId) {
        self.get(&call).map(|call| call.waits.insert(wait));
        self.by_wait.insert(wait, call);
    }

    /// Forgets a wait that has ended.
    pub(super) fn remove_wait(&mut self, wait: WaitId) {
        self.by_wait.remove(&wait).and_then(|call| Some(self.get(&call)?.waits.remove(&wait)));
    }

    /// Ends a call, and returns the waits that are to end with it.
    pub(super) fn end(&mut self, key: &Key) -> BTreeSet<WaitId> {
        let Some(own) = self.own.get_mut(&key.session) else { return BTreeSet::new() };
        let Some(Call { name, waits }) = own.remove(&key.id) else { return BTreeSet::new() };
        if own.is_empty() {
            self.own.remove(&key.session);
        }
        let mut others = self.by_name.remove(&name).unwrap_or_default();
        others.retain(|other| other != key);
        self.by_name.extend((!others.is_empty()).then_some((name, others)));
        waits.iter().for_each(|wait| _ = self.by_wait.remove(wait));
        self.count -= 1;
        waits
    }

    /// The calls of a session.
    pub(super) fn of(&self, session: SessionId) -> Vec<Key> {
        let ids = self.own.get(&session).into_iter().flat_map(BTreeMap::keys);
        ids.map(|id| Key { session, id: id.clone() }).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.count
    }

    fn get(&mut self, key: &Key) -> Option<&mut Call> {
        self.own.get_mut(&key.session)?.get_mut(&key.id)
    }
}
