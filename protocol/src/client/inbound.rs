//! What a client remembers of the messages that it gets: the asks to answer, and the mail.

use crate::limits;
use crate::prelude::*;

/// An ask to this session: its asker's id and its own.
pub(super) type AskId = (String, String);

/// The asks whose answers are still wanted, with their deadlines.
#[derive(Clone, Debug, Default)]
pub(super) struct Wanted {
    asks: BTreeMap<AskId, Instant>,
    prune_at: usize,
}

impl Wanted {
    pub(super) fn contains(&self, ask: &AskId) -> bool {
        self.asks.contains_key(ask)
    }

    pub(super) fn insert(&mut self, now: Instant, ask: AskId, due: Instant) {
        // A stock broker never says that an ask has ended.
        if self.asks.len() >= self.prune_at {
            self.asks.retain(|_, due| *due > now);
            self.prune_at = 64 + 2 * self.asks.len();
        }
        self.asks.insert(ask, due);
    }

    pub(super) fn remove(&mut self, ask: &AskId) -> bool {
        self.asks.remove(ask).is_some()
    }
}

/// Recent mail, and whether each has been read: a broker sends it again until it hears so.
#[derive(Clone, Debug, Default)]
pub(super) struct SeenMail(BTreeMap<u64, bool>);

impl SeenMail {
    pub(super) fn mark_read(&mut self, number: u64) {
        self.0.entry(number).and_modify(|read| *read = true);
    }

    /// Whether it was read, if it has come before.
    pub(super) fn note(&mut self, number: u64) -> Option<bool> {
        let earlier = self.0.get(&number).copied();
        self.0.entry(number).or_insert(false);
        if self.0.len() > 2 * limits::MAILBOX {
            self.0.pop_first();
        }
        earlier
    }
}
