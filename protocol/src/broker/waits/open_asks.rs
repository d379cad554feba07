//! The table of the asks that can still be answered.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use unwedge_core::{Instant, SessionId, WaitId};

use crate::broker::key::Key;
use crate::frame::Profile;
use crate::hash::Map;
use crate::limits;

/// An ask that can still be answered.
#[derive(Clone, Debug)]
pub(super) struct OpenAsk {
    pub(super) target: SessionId,
    pub(super) deadline: Instant,
    /// Its wait in the ledger, until it is detached.
    pub(super) wait: Option<WaitId>,
    /// Whether its target has read it, if the target reports that.
    pub(super) is_read: Option<bool>,
    /// The path of its pending-ask file.
    pub(super) pending_ask_file: Option<String>,
    /// See [`NewAsk::cancel_from`](super::NewAsk::cancel_from).
    pub(super) cancel_from: Option<Profile>,
}

/// # Invariants
///
/// - `len` counts the asks.
/// - `detached` has exactly the asks without a wait, under their deadlines.
#[derive(Clone, Debug, Default)]
pub(super) struct OpenAsks {
    /// By asker and message id. An asker's map stays when it is empty, so that its next ask need
    /// not allocate one.
    by_asker: Map<SessionId, BTreeMap<Arc<str>, OpenAsk>>,
    len: usize,
    /// The deadlines of the detached asks. The ledger keeps those of all others.
    detached: BTreeSet<(Instant, Key)>,
}

impl OpenAsks {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn count_of(&self, asker: SessionId) -> usize {
        self.by_asker.get(&asker).map_or(0, BTreeMap::len)
    }

    pub(super) fn keys_of(&self, asker: SessionId) -> Vec<Key> {
        let Some(asks) = self.by_asker.get(&asker) else { return Vec::new() };
        asks.keys().map(|id| Key { session: asker, id: id.clone() }).collect()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Key, &OpenAsk)> {
        self.by_asker.iter().flat_map(|(&session, asks)| {
            asks.iter().map(move |(id, ask)| (Key { session, id: id.clone() }, ask))
        })
    }

    pub(super) fn get(&self, key: &Key) -> Option<&OpenAsk> {
        self.by_asker.get(&key.session)?.get(&key.id)
    }

    fn get_mut(&mut self, key: &Key) -> Option<&mut OpenAsk> {
        self.by_asker.get_mut(&key.session)?.get_mut(&key.id)
    }

    /// Notes whether an ask has been read. It does nothing if `key` is a closed ask or a plain
    /// message, for which receipts come too.
    pub(super) fn set_read(&mut self, key: &Key, is_read: bool) {
        if let Some(ask) = self.get_mut(key) {
            ask.is_read = Some(is_read);
        }
    }

    /// Adds an ask that has a wait in the ledger.
    pub(super) fn insert(&mut self, key: &Key, ask: OpenAsk) {
        debug_assert!(ask.wait.is_some(), "a new ask is detached");
        let replaced = self.by_asker.entry(key.session).or_default().insert(key.id.clone(), ask);
        match replaced {
            // The ask was detached for want of a receipt, and has been sent again.
            Some(replaced) => {
                self.detached.remove(&(replaced.deadline, key.clone()));
            }
            None => self.len += 1,
        }
    }

    /// Marks an ask as detached, and returns the wait that it had in the ledger.
    pub(super) fn detach(&mut self, now: Instant, key: &Key) -> Option<WaitId> {
        let ask = self.get_mut(key)?;
        let wait = ask.wait.take()?;

        // An ask with no timeout would otherwise stay for ever, with nobody waiting for it.
        let deadline = ask.deadline.min(now + limits::RETENTION);
        ask.deadline = deadline;
        self.detached.insert((deadline, key.clone()));
        Some(wait)
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<OpenAsk> {
        let ask = self.by_asker.get_mut(&key.session)?.remove(&key.id)?;
        self.len -= 1;
        if ask.wait.is_none() {
            self.detached.remove(&(ask.deadline, key.clone()));
        }
        Some(ask)
    }

    /// Drops the map of an asker that has no ask left.
    pub(super) fn forget_asker(&mut self, asker: SessionId) {
        debug_assert_eq!(self.count_of(asker), 0, "an asker with open asks is forgotten");
        self.by_asker.remove(&asker);
    }

    pub(super) fn next_detached_deadline(&self) -> Option<Instant> {
        self.detached.first().map(|&(deadline, _)| deadline)
    }

    /// Takes the deadline of a detached ask, if one has come. The caller removes that ask.
    pub(super) fn pop_expired_detached(&mut self, now: Instant) -> Option<Key> {
        if now < self.next_detached_deadline()? {
            return None;
        }
        self.detached.pop_first().map(|(_, key)| key)
    }

    pub(super) fn assert_invariants(&self) {
        assert_eq!(self.len, self.iter().count());
        let detached = self.iter().filter(|(_, ask)| ask.wait.is_none());
        let expected: BTreeSet<_> = detached.map(|(key, ask)| (ask.deadline, key)).collect();
        assert_eq!(self.detached, expected);
    }
}
