//! The table of messages that wait for the receipt that their receiver has promised.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;

use unwedge_core::Instant;

use super::Acceptance;
use crate::ConnId;
use crate::broker::key::Key;

#[derive(Clone, Debug)]
pub(super) struct UnconfirmedMessage {
    pub(super) key: Key,
    pub(super) receiver_conn: ConnId,
    pub(super) deadline: Instant,
    /// The connection that has sent the message most recently.
    pub(super) sender_conn: ConnId,
    /// How often that connection has sent it. Each of those sends gets a status.
    pub(super) statuses_owed: usize,
    /// What takes effect when the receipt comes.
    pub(super) acceptance: Acceptance,
}

/// An entry of [`Unconfirmed::by_receiver`], which sorts by these fields in order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct IndexEntry {
    receiver_conn: ConnId,
    message_id: Arc<str>,
    serial: u64,
}

impl IndexEntry {
    fn of(serial: u64, message: &UnconfirmedMessage) -> Self {
        Self { receiver_conn: message.receiver_conn, message_id: message.key.id.clone(), serial }
    }
}

/// # Invariants
///
/// - `by_receiver` has one entry for each message.
/// - Deadlines never fall as serial numbers rise, since all messages have the same timeout.
#[derive(Clone, Debug, Default)]
pub(super) struct Unconfirmed {
    /// By a serial number, which gives the order of sending.
    messages: BTreeMap<u64, UnconfirmedMessage>,
    /// A receipt names only a message's id, which the messages of two senders may share.
    by_receiver: BTreeSet<IndexEntry>,
    last_serial: u64,
}

impl Unconfirmed {
    pub(super) fn len(&self) -> usize {
        self.messages.len()
    }

    pub(super) fn insert(&mut self, message: UnconfirmedMessage) {
        self.last_serial += 1;
        self.by_receiver.insert(IndexEntry::of(self.last_serial, &message));
        self.messages.insert(self.last_serial, message);
    }

    /// The message `key`, if it waits for a receipt from this connection.
    pub(super) fn get_mut(
        &mut self,
        receiver_conn: ConnId,
        key: &Key,
    ) -> Option<&mut UnconfirmedMessage> {
        let has_key =
            |serial: &u64| self.messages.get(serial).is_some_and(|found| found.key == *key);
        let serial = self.serials_with_id(receiver_conn, &key.id).find(has_key)?;
        self.messages.get_mut(&serial)
    }

    /// Takes the oldest message that a receipt with this id can mean.
    pub(super) fn take_oldest_with_id(
        &mut self,
        receiver_conn: ConnId,
        message_id: &str,
    ) -> Option<UnconfirmedMessage> {
        let serial = self.serials_with_id(receiver_conn, message_id).next()?;
        self.take(serial)
    }

    pub(super) fn take_any_sent_to(&mut self, receiver_conn: ConnId) -> Option<UnconfirmedMessage> {
        let lowest = IndexEntry { receiver_conn, message_id: "".into(), serial: 0 };
        let next = self.by_receiver.range(lowest..).next()?;
        if next.receiver_conn == receiver_conn { self.take(next.serial) } else { None }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.messages.first_key_value().map(|(_, oldest)| oldest.deadline)
    }

    pub(super) fn take_overdue(&mut self, now: Instant) -> Option<UnconfirmedMessage> {
        let (&serial, oldest) = self.messages.first_key_value()?;
        if now >= oldest.deadline { self.take(serial) } else { None }
    }

    /// The serial numbers of the messages with this id that went to this connection, oldest first.
    fn serials_with_id(
        &self,
        receiver_conn: ConnId,
        message_id: &str,
    ) -> impl Iterator<Item = u64> {
        let lowest = IndexEntry { receiver_conn, message_id: message_id.into(), serial: 0 };
        let highest = IndexEntry { serial: u64::MAX, ..lowest.clone() };
        self.by_receiver.range(lowest..=highest).map(|entry| entry.serial)
    }

    fn take(&mut self, serial: u64) -> Option<UnconfirmedMessage> {
        let message = self.messages.remove(&serial)?;
        self.by_receiver.remove(&IndexEntry::of(serial, &message));
        Some(message)
    }

    pub(super) fn assert_invariants(&self) {
        assert_eq!(self.by_receiver.len(), self.messages.len());
        for (&serial, message) in &self.messages {
            assert!(self.by_receiver.contains(&IndexEntry::of(serial, message)));
        }
        assert!(self.messages.values().is_sorted_by_key(|message| message.deadline));
    }
}
