//! A session's unread messages, and the attempts to handle each.
//!
//! A message that is read with [`AckMode::Manual`] leaves the inbox for one *attempt*. Its
//! [`Disposition`] then says whether it is done with, or goes back to its old position. After
//! [`MAX_ATTEMPTS`] failed attempts it becomes a dead letter.
//!
//! The receiver counts attempts, as it reads a message. If the broker counted deliveries instead, a
//! message that crashes its receiver would use up the attempts of all that wait behind it.

use alloc::collections::VecDeque;
use alloc::sync::Arc;

use super::Body;
use crate::MAX_ATTEMPTS;

/// The number of unread messages at which an inbox is full. Both limits are generous guesses, meant
/// only to bound the memory of a session that has stopped reading.
pub const MAX_UNREAD: usize = 65_536;
/// The bytes of unread text and attachments at which an inbox is full.
pub const MAX_UNREAD_BYTES: usize = 64 << 20;

/// A message of an inbox, with what is needed to requeue it.
#[derive(Clone, Debug)]
pub struct Unread {
    /// Its position in the order of arrival, counted from 1.
    pub position: u64,
    /// How many earlier attempts to handle it have failed.
    pub attempts: u32,
    pub message: Arc<Body>,
}

/// When a message that is read counts as handled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckMode {
    /// At once, as with `Session::recv`.
    Auto,
    /// Once the reader acknowledges it, as with `Session::take`.
    Manual,
}

/// What a reader decides about an unacknowledged message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    /// The message is handled.
    Acknowledge,
    /// The reader has not tried to handle it. It is requeued, and no attempt is counted.
    Requeue,
    /// The attempt has failed. It is requeued, unless that was its last attempt.
    Retry,
    /// The attempt has failed, and another would be no use.
    DeadLetter,
}

impl Disposition {
    /// What the sender is told if this disposition has made its message a dead letter.
    pub fn dead_letter_reason(self) -> &'static str {
        if self == Self::DeadLetter {
            "its receiver has set it aside"
        } else {
            "it was taken too often and never acknowledged"
        }
    }
}

/// How far a session has got with a message. A client reports this to its broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The message is not handled yet, and this many attempts have begun.
    Unacknowledged {
        attempts: u32,
    },
    Acknowledged,
    /// The session has given up on the message.
    DeadLetter,
}

impl Progress {
    /// Whether the session is done with the message, one way or the other.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Acknowledged | Self::DeadLetter)
    }
}

impl Unread {
    /// The message's progress at the moment that it is read.
    pub fn progress_when_read(&self, mode: AckMode) -> Progress {
        match mode {
            AckMode::Auto => Progress::Acknowledged,
            // An attempt counts from its start, since the process may not survive it.
            AckMode::Manual => Progress::Unacknowledged { attempts: self.attempts + 1 },
        }
    }
}

/// A queue of unread messages.
///
/// # Invariants
/// - `messages` is sorted by position, and no position is greater than `last_position`.
/// - `bytes` is the total size of `messages`.
#[derive(Clone, Debug, Default)]
pub(super) struct Inbox {
    messages: VecDeque<Unread>,
    bytes: usize,
    /// The position of the latest message to arrive.
    last_position: u64,
}

impl Inbox {
    #[inline]
    pub(super) fn push(&mut self, message: Arc<Body>, attempts: u32) {
        self.bytes += size_of_message(&message);
        self.last_position += 1;
        self.messages.push_back(Unread { position: self.last_position, attempts, message });
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Unread> {
        let unread = self.messages.pop_front()?;
        self.bytes -= size_of_message(&unread.message);
        Some(unread)
    }

    /// Removes the oldest message that `matches`.
    pub(super) fn remove_first(&mut self, matches: impl Fn(&Body) -> bool) -> Option<Unread> {
        let index = self.messages.iter().position(|unread| matches(&unread.message))?;
        let unread = self.messages.remove(index)?;
        self.bytes -= size_of_message(&unread.message);
        Some(unread)
    }

    /// Ends an attempt to handle a message, and requeues the message if it is to come again.
    pub(super) fn end_attempt(&mut self, mut unread: Unread, disposition: Disposition) -> Progress {
        match disposition {
            Disposition::Acknowledge => return Progress::Acknowledged,
            Disposition::DeadLetter => return Progress::DeadLetter,
            Disposition::Requeue => {}
            Disposition::Retry => {
                unread.attempts += 1;
                if unread.attempts >= MAX_ATTEMPTS {
                    return Progress::DeadLetter;
                }
            }
        }

        let attempts = unread.attempts;
        self.requeue(unread);
        Progress::Unacknowledged { attempts }
    }

    fn requeue(&mut self, unread: Unread) {
        debug_assert!(unread.position <= self.last_position, "the message is of another inbox");
        self.bytes += size_of_message(&unread.message);
        let index = self.messages.partition_point(|other| other.position < unread.position);
        self.messages.insert(index, unread);
    }

    /// The messages, oldest first.
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &Unread> {
        self.messages.iter()
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.messages.len() >= MAX_UNREAD || self.bytes >= MAX_UNREAD_BYTES
    }

    pub(super) fn assert_invariants(&self) {
        let mut previous = 0;
        let mut bytes = 0;
        for unread in &self.messages {
            assert!(previous < unread.position, "the inbox is out of order");
            previous = unread.position;
            bytes += size_of_message(&unread.message);
        }
        assert!(previous <= self.last_position, "a message has a position from the future");
        assert_eq!(bytes, self.bytes, "the inbox has miscounted its bytes");
    }
}

/// The bytes that a message counts towards [`MAX_UNREAD_BYTES`].
#[inline]
fn size_of_message(message: &Body) -> usize {
    let attached: usize = message.attachments.iter().map(|file| file.content().len()).sum();
    message.text.len() + attached
}
