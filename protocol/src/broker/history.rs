//! What the broker remembers of each message: for resends, receipts, cancels and late replies.
//!
//! A message's record is *held* while the message is an open ask or is in a mailbox. After that it
//! is *finished*, and joins a queue from which it is forgotten after [`limits::HISTORY_TIME`], or
//! sooner if the queue grows past [`limits::HISTORY`].

use alloc::boxed::Box;
use alloc::collections::VecDeque;

use hashbrown::hash_map::Entry;
use unwedge_core::{Instant, SessionId};

use super::identity::Connected;
use super::key::Key;
use super::refusals::id_reused;
use super::roster::DepartureCount;
use crate::frame::{Accepted, Code, DeliveryStatus, Message, Refusal};
use crate::hash::{Map, digest};
use crate::limits;

/// A hash of what a sender wrote, which tells a resend from another message with the same id.
///
/// Only one sender's messages with one id are ever compared, so 64 bits are plenty. It is never
/// stored on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub(crate) fn of(target_id: &str, message: &Message) -> Self {
        let Message { content, expects_reply, reply_to, supersedes, retry_of, .. } = message;
        // `respelled` makes the text hash the same whichever JSON escapes its sender chose.
        let content = (target_id, content.text.respelled(), content.attachments);
        // A malformed origin is refused in a `send`, so only restored mail can have one. It is
        // hashed as `None`, and so matches no new message.
        let metadata = (expects_reply, reply_to, supersedes, retry_of, message.origin().ok());
        Self(digest((content, metadata)))
    }
}

/// What keeps a message's record from expiring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Hold {
    /// It is an ask that can still be answered.
    Ask,
    /// It is in a mailbox, as the mail with this number.
    Mail(u64),
}

/// When a finished record is forgotten.
#[derive(Clone, Copy, Debug)]
struct Expiry {
    deadline: Instant,
    /// Its position in [`History::finished`], counted from the first entry that was ever there.
    position: u64,
}

/// What is remembered of one message.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    fingerprint: Fingerprint,
    /// The delivery status that a resend gets.
    status: DeliveryStatus,
    /// The session that it went to, or whose mailbox holds it. A refused message has none.
    pub(crate) receiver: Option<SessionId>,
    /// The roster's departure count when it was queued on its receiver's connection, if it was.
    pub(crate) delivered_at: Option<DepartureCount>,
    pub(crate) is_ask: bool,
    pub(crate) hold: Option<Hold>,
    expiry: Option<Expiry>,
}

impl Record {
    pub(crate) fn accepted(
        fingerprint: Fingerprint,
        status: Accepted,
        receiver: SessionId,
        hold: Option<Hold>,
    ) -> Self {
        Self {
            fingerprint,
            status: Ok(status),
            receiver: Some(receiver),
            delivered_at: None,
            is_ask: hold == Some(Hold::Ask),
            hold,
            expiry: None,
        }
    }

    pub(crate) fn refused(fingerprint: Fingerprint, refusal: Box<Refusal>) -> Self {
        Self {
            fingerprint,
            status: Err(refusal),
            receiver: None,
            delivered_at: None,
            is_ask: false,
            hold: None,
            expiry: None,
        }
    }
}

/// The records of recent messages. A method that changes a record does nothing if the record has
/// been forgotten, as it can be while a receipt is awaited: a resend then counts as a new message.
///
/// # Invariants
///
/// - Each record has either a hold or an expiry.
/// - A record's expiry names an entry of `finished` that has the record's key.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    /// Boxed, as a hash table is up to half empty, and is in memory twice while it grows.
    records: Map<Key, Box<Record>>,
    /// The finished records with their deadlines, oldest first. An entry is stale if its record has
    /// since been replaced, forgotten or finished again.
    finished: VecDeque<(Key, Instant)>,
    /// The position of the first entry of `finished`, which is how many have been removed from it.
    first_position: u64,
    /// The sender of each message, by its *receiver* and its id, since a receipt names only the id.
    /// It covers only receivers that send receipts.
    senders: Map<Key, SessionId>,
    /// How many messages have gone to a receiver.
    delivered_count: usize,
}

impl History {
    /// The counters for `status`.
    pub(crate) fn counters(&self) -> [(&'static str, usize); 2] {
        [("remembered_messages", self.records.len()), ("messages", self.delivered_count)]
    }

    /// A message's record, unless it has expired.
    pub(crate) fn get(&self, now: Instant, key: &Key) -> Option<&Record> {
        let record = self.records.get(key)?;
        let has_expired = record.expiry.is_some_and(|expiry| now >= expiry.deadline);
        if has_expired { None } else { Some(record) }
    }

    /// The delivery status for a message whose id its sender has used before. `None` means that the
    /// message is to be handled as a new one.
    pub(crate) fn status_of_resend(
        &self,
        now: Instant,
        key: &Key,
        fingerprint: Fingerprint,
    ) -> Option<DeliveryStatus> {
        let record = self.get(now, key)?;
        if record.fingerprint != fingerprint {
            return Some(Err(id_reused()));
        }
        match &record.status {
            // These refusals invite the sender to try again: the target had registered anew, or its
            // promised receipt did not come.
            Err(refusal) if refusal.code == Code::ETargetRebound => None,
            Err(refusal) if refusal.code.is_unconfirmed() => None,
            status => Some(status.clone()),
        }
    }

    /// The key of the message that `receiver` knows by this id, if `receiver` sends receipts.
    pub(crate) fn find_received(&self, receiver: SessionId, id: &str) -> Option<Key> {
        let received = Key::new(receiver, id);
        let sender = *self.senders.get(&received)?;
        Some(Key { session: sender, id: received.id })
    }

    /// Remembers a message, in place of any earlier one with its key.
    pub(crate) fn insert(&mut self, now: Instant, key: &Key, record: Record) {
        let is_held = record.hold.is_some();
        if let Some(replaced) = self.records.insert(key.clone(), Box::new(record)) {
            self.unindex_sender(key, replaced.receiver);
        }
        if !is_held {
            self.finish(now, key);
        }
    }

    /// Has resends of a message get this refusal from now on.
    pub(crate) fn set_refusal(&mut self, key: &Key, refusal: Box<Refusal>) {
        let Some(record) = self.records.get_mut(key) else { return };
        // Suppose that a message is cancelled, and then its receipt fails to come. The second
        // refusal lets a resend through (see `status_of_resend`), so it must not replace the first.
        if record.status.is_err() && refusal.code.is_unconfirmed() {
            return;
        }
        record.status = Err(refusal);
    }

    /// Notes that a message has been queued on its receiver's connection.
    pub(crate) fn mark_delivered(&mut self, key: &Key, receiver: Connected, at: DepartureCount) {
        self.delivered_count += 1;
        let Some(record) = self.records.get_mut(key) else { return };
        record.delivered_at = Some(at);

        let sends_receipts =
            !receiver.identity.is_unwedge_client() || receiver.confirms.sends_read_receipts();
        if sends_receipts {
            self.senders.insert(Key { session: receiver.id, id: key.id.clone() }, key.session);
        }
    }

    /// Notes that mail has moved to the mailbox of `new_receiver`.
    pub(crate) fn mark_forwarded(&mut self, key: &Key, new_receiver: SessionId) {
        let Some(record) = self.records.get_mut(key) else { return };
        record.delivered_at = None;
        let old_receiver = record.receiver.replace(new_receiver);
        self.unindex_sender(key, old_receiver);
    }

    /// Ends a record's hold. From now on the message is remembered only for a time.
    pub(crate) fn finish(&mut self, now: Instant, key: &Key) {
        self.prune(now);
        let Some(record) = self.records.get_mut(key) else { return };

        let deadline = now + limits::HISTORY_TIME;
        let position = self.first_position + self.finished.len() as u64;
        record.hold = None;
        record.expiry = Some(Expiry { deadline, position });
        self.finished.push_back((key.clone(), deadline));
    }

    /// Forgets a message at once, so that a resend of it is delivered.
    pub(crate) fn forget(&mut self, key: &Key) {
        if let Some(record) = self.records.remove(key) {
            self.unindex_sender(key, record.receiver);
        }
    }

    /// Forgets the finished records that have expired, and more until there is room for another.
    pub(crate) fn prune(&mut self, now: Instant) {
        while let Some(&(_, deadline)) = self.finished.front() {
            if now < deadline && self.finished.len() < limits::HISTORY {
                return;
            }
            self.forget_oldest_finished();
        }
    }

    fn forget_oldest_finished(&mut self) {
        let Some((key, _)) = self.finished.pop_front() else { return };
        let position = self.first_position;
        self.first_position += 1;

        let Entry::Occupied(entry) = self.records.entry(key) else { return };
        let is_current = entry.get().expiry.is_some_and(|expiry| expiry.position == position);
        if is_current {
            let (key, record) = entry.remove_entry();
            self.unindex_sender(&key, record.receiver);
        }
    }

    /// Removes a message from `senders`, unless another sender's message has taken its entry.
    fn unindex_sender(&mut self, key: &Key, receiver: Option<SessionId>) {
        let Some(receiver) = receiver else { return };
        // This saves the hashing on a broker whose clients send no receipts.
        if self.senders.is_empty() {
            return;
        }
        let received = Key { session: receiver, id: key.id.clone() };
        if self.senders.get(&received) == Some(&key.session) {
            self.senders.remove(&received);
        }
    }

    pub(crate) fn assert_invariants(&self) {
        for (key, record) in &self.records {
            assert_ne!(record.hold.is_some(), record.expiry.is_some(), "{key:?}: {record:?}");
            if let Some(expiry) = record.expiry {
                let index = (expiry.position - self.first_position) as usize;
                assert_eq!(self.finished.get(index), Some(&(key.clone(), expiry.deadline)));
            }
        }
    }
}
