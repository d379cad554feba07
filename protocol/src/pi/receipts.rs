//! The verdicts that wait for a receipt, from a receiver that has promised one.

use crate::ConnId;
use crate::prelude::*;

/// A message that has gone to such a receiver.
#[derive(Clone, Debug)]
pub(crate) struct Delivered<T> {
    pub(crate) sender: SessionId,
    pub(crate) id: Arc<str>,
    pub(crate) receiver: ConnId,
    pub(crate) due: Instant,
    /// The connection that has sent it last, and how many verdicts that is owed.
    pub(crate) owed: (ConnId, usize),
    /// What is to follow its confirmation.
    pub(crate) then: T,
}

#[derive(Clone, Debug)]
pub(crate) struct Unconfirmed<T> {
    /// In the order of their sending, which is that of their deadlines.
    all: BTreeMap<u64, Delivered<T>>,
    /// A receipt names only the id, which two senders may share.
    by_receiver: BTreeSet<(ConnId, Arc<str>, u64)>,
    added: u64,
}

impl<T> Default for Unconfirmed<T> {
    fn default() -> Self {
        Self { all: BTreeMap::new(), by_receiver: BTreeSet::new(), added: 0 }
    }
}

impl<T> Unconfirmed<T> {
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn add(&mut self, message: Delivered<T>) {
        self.added += 1;
        self.by_receiver.insert((message.receiver, message.id.clone(), self.added));
        self.all.insert(self.added, message);
    }

    /// Notes that `sender` has sent a message again, on `conn`. False unless it is one of these.
    pub(crate) fn resend(&mut self, to: ConnId, id: &str, sender: SessionId, conn: ConnId) -> bool {
        let place = self.places(to, id).find(|place| self.all[place].sender == sender);
        let Some(Delivered { owed, .. }) = place.and_then(|it| self.all.get_mut(&it)) else {
            return false;
        };
        *owed = (conn, if owed.0 == conn { owed.1 + 1 } else { 1 });
        true
    }

    /// Takes the oldest that a receipt can mean.
    pub(crate) fn confirm(&mut self, receiver: ConnId, id: &str) -> Option<Delivered<T>> {
        let place = self.places(receiver, id).next()?;
        self.take(place)
    }

    /// Takes one that went to this connection.
    pub(crate) fn take_for(&mut self, receiver: ConnId) -> Option<Delivered<T>> {
        let first = self.by_receiver.range((receiver, "".into(), 0)..).next();
        self.take(first.filter(|it| it.0 == receiver)?.2)
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.all.first_key_value().map(|(_, first)| first.due)
    }

    /// Takes one that has waited long enough.
    pub(crate) fn take_due(&mut self, now: Instant) -> Option<Delivered<T>> {
        self.take(*self.all.first_key_value().filter(|(_, first)| now >= first.due)?.0)
    }

    fn places(&self, receiver: ConnId, id: &str) -> impl Iterator<Item = u64> {
        let [first, last] = [0, u64::MAX].map(|place| (receiver, Arc::from(id), place));
        self.by_receiver.range(first..=last).map(|&(.., place)| place)
    }

    fn take(&mut self, place: u64) -> Option<Delivered<T>> {
        let message = self.all.remove(&place)?;
        self.by_receiver.remove(&(message.receiver, message.id.clone(), place));
        Some(message)
    }
}
