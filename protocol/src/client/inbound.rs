//! What a client remembers of the messages that it gets: the asks to answer, and recent mail.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::{String, ToString};

use unwedge_core::Instant;
use unwedge_core::session::{Body, Progress};

use crate::hash::digest;
use crate::limits;

/// Identifies an incoming message. A message's id is unique only for its sender.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct MessageKey {
    pub(super) sender_id: String,
    pub(super) message_id: String,
}

impl MessageKey {
    pub(super) fn of(message: &Body) -> Self {
        Self { sender_id: message.from.id().into(), message_id: message.id.to_string() }
    }
}

/// The asks to this session whose senders still wait for an answer.
#[derive(Clone, Debug, Default)]
pub(super) struct OpenAsks {
    deadlines: BTreeMap<MessageKey, Instant>,
    /// The number of asks at which the expired ones are next removed.
    prune_at: usize,
}

impl OpenAsks {
    /// The fewest insertions from one pruning to the next. Any small number keeps a nearly empty map
    /// from being pruned at each insertion.
    const MIN_PRUNE_INTERVAL: usize = 64;

    pub(super) fn contains(&self, ask: &MessageKey) -> bool {
        self.deadlines.contains_key(ask)
    }

    pub(super) fn insert(&mut self, now: Instant, ask: MessageKey, deadline: Instant) {
        // pi-intercom's broker never says that an ask has ended, so expired asks would pile up.
        // Pruning only after the map has doubled costs constant time for each insertion.
        if self.deadlines.len() >= self.prune_at {
            self.deadlines.retain(|_, deadline| *deadline > now);
            self.prune_at = 2 * self.deadlines.len() + Self::MIN_PRUNE_INTERVAL;
        }
        self.deadlines.insert(ask, deadline);
    }

    /// Returns whether the ask was open.
    pub(super) fn remove(&mut self, ask: &MessageKey) -> bool {
        self.deadlines.remove(ask).is_some()
    }
}

/// How much finished mail is remembered. A broker can only send again the mail that it still holds,
/// and it holds no more messages than this.
const MAX_FINISHED_MAIL: usize = limits::ALL_MAIL;

/// Recent mail, for recognizing duplicates.
///
/// A broker sends mail again on each new connection, until it has heard that the client is done with
/// it. The user must not get such a message twice.
#[derive(Clone, Debug, Default)]
pub(super) struct SeenMail {
    by_mail_id: BTreeMap<u64, Seen>,
    /// The mail ids that the user is done with, oldest first. Only these are ever forgotten.
    finished: VecDeque<u64>,
}

#[derive(Clone, Debug)]
struct Seen {
    /// A digest of the message's own id. A broker whose clock has gone back can give a new message an
    /// old mail id, and this tells the two apart.
    message_digest: u64,
    progress: Progress,
}

impl SeenMail {
    /// Notes that mail has arrived. If it is a duplicate, this returns how far the user has got with
    /// the first copy.
    pub(super) fn note_arrival(
        &mut self,
        mail_id: u64,
        message_id: &str,
        attempts: u32,
    ) -> Option<Progress> {
        let message_digest = digest(message_id);
        if let Some(seen) = self.by_mail_id.get(&mail_id)
            && seen.message_digest == message_digest
        {
            return Some(seen.progress);
        }

        let progress = Progress::Unacknowledged { attempts };
        self.by_mail_id.insert(mail_id, Seen { message_digest, progress });
        None
    }

    /// Notes how far the user has got with mail, and forgets the oldest finished mail past the limit.
    pub(super) fn set_progress(&mut self, mail_id: u64, progress: Progress) {
        // The entry is missing only if an older message had the same mail id, and has been forgotten.
        // At worst, the user then gets this message twice.
        if let Some(seen) = self.by_mail_id.get_mut(&mail_id) {
            seen.progress = progress;
        }
        if !progress.is_final() {
            return;
        }

        self.finished.push_back(mail_id);
        if self.finished.len() > MAX_FINISHED_MAIL
            && let Some(oldest) = self.finished.pop_front()
        {
            self.by_mail_id.remove(&oldest);
        }
    }
}
