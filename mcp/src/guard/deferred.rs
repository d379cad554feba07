//! Delays a request or a response that shared a line of the server's stdout with other text.
//!
//! Such a message may be real, as after a `working...` with no line feed. But it may also be part of a
//! log line that quotes the message that is about to follow, or quotes another service's message with
//! the same id. So it is deferred for a moment, and is discarded if a message of the same kind and id
//! comes on a line of its own meanwhile.

use alloc::collections::VecDeque;
use alloc::string::String;
use core::time::Duration;

use unwedge_core::Instant;

use crate::rpc::{Id, Kind};

/// A guess at how soon a server sends a message after it has logged it. A real message that shared
/// its line reaches the client this much later.
const DELAY: Duration = Duration::from_millis(250);
/// While more messages than this are deferred, the oldest is due at once. That bounds memory if a
/// server prints before each of many messages. The number is a guess.
const MAX_DEFERRED: usize = 16;

/// A message on a line of its own supersedes a deferred message with an equal key.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum MessageKey {
    Request(Id),
    Response(Id),
}

impl MessageKey {
    /// `None` for a message with no id.
    pub(super) fn of(kind: Kind<'_>) -> Option<Self> {
        match kind {
            Kind::Request(id) => Some(Self::Request(Id::of(id))),
            Kind::Response(Some(id)) | Kind::Incomplete(id) => Some(Self::Response(Id::of(id))),
            Kind::Response(None) | Kind::Notification | Kind::Other => None,
        }
    }
}

#[derive(Debug)]
pub(super) enum DeferredMessage {
    /// A valid message, which is forwarded when it is due.
    Whole { text: String },
    /// A response that cannot be parsed. Its request fails when it is due.
    Broken { outline: String },
}

#[derive(Debug)]
struct Entry {
    due: Instant,
    key: MessageKey,
    message: DeferredMessage,
}

/// # Invariants
/// - The entries are in the order in which they are due.
#[derive(Debug, Default)]
pub(super) struct DeferredMessages {
    entries: VecDeque<Entry>,
}

impl DeferredMessages {
    pub(super) fn push(&mut self, now: Instant, key: MessageKey, message: DeferredMessage) {
        self.entries.push_back(Entry { due: now + DELAY, key, message });
    }

    /// Discards the deferred messages with the same kind and id as one that is being forwarded.
    pub(super) fn discard_superseded(&mut self, forwarded: Kind<'_>) {
        // This runs for every message, so avoid allocating a key in the usual case.
        if self.entries.is_empty() {
            return;
        }
        if let Some(key) = MessageKey::of(forwarded) {
            self.entries.retain(|entry| entry.key != key);
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.entries.front().map(|entry| entry.due)
    }

    /// Removes the oldest message, if it is due.
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<DeferredMessage> {
        let is_due = self.next_deadline()? <= now || self.entries.len() > MAX_DEFERRED;
        if is_due { self.pop() } else { None }
    }

    /// Removes the oldest message, whether or not it is due.
    pub(super) fn pop(&mut self) -> Option<DeferredMessage> {
        let entry = self.entries.pop_front()?;
        Some(entry.message)
    }

    pub(super) fn assert_invariants(&self) {
        assert!(self.entries.iter().is_sorted_by_key(|entry| entry.due));
    }
}
