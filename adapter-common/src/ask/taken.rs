//! `Taken`, a message that has yet to be acknowledged.

use std::ops::Deref;
use std::sync::Arc;

use unwedge_core::session::{Disposition, Progress, Unread};

use super::link::Link;
use super::message::Message;

/// A message from `Session::take`, which counts as handled only once it is [acknowledged](Self::ack).
///
/// Dropping it unacknowledged, as in a panic, puts the message back at its position in the inbox. If
/// the session leaves or its process dies first, a broker keeps a plain message as mail. Either counts
/// as a failed attempt. After the fifth, the message becomes a dead letter: the sender of a plain
/// message is told, and an ask fails with [`AskError::Failed`](crate::AskError::Failed).
///
/// Answering an ask does not acknowledge it.
#[derive(Debug)]
#[must_use = "the message comes again unless it is acknowledged"]
pub struct Taken {
    link: Arc<dyn Link>,
    message: Message,
    /// The message's position in the inbox, in case it is requeued.
    position: u64,
    failed_attempts: u32,
    /// What `drop` does with the message. The methods that consume this value only set it.
    disposition: Disposition,
}

impl Taken {
    pub(super) fn new(link: &Arc<dyn Link>, unread: Unread) -> Self {
        Self {
            link: link.clone(),
            message: Message::new(unread.message, link),
            position: unread.position,
            failed_attempts: unread.attempts,
            disposition: Disposition::Retry,
        }
    }

    /// Which attempt this is to handle the message: 1 the first time.
    pub fn attempt(&self) -> u32 {
        self.failed_attempts + 1
    }

    /// Declares the message handled. Once the session has closed, a broker cannot be told, and
    /// delivers it again.
    pub fn ack(mut self) {
        self.disposition = Disposition::Acknowledge;
    }

    /// Returns the message to its position in the inbox, as if it had never been taken.
    pub fn put_back(mut self) {
        self.disposition = Disposition::Requeue;
    }

    /// Makes the message a dead letter at once, as after its last attempt. A broker moves mail to
    /// `set-aside/` in its folder.
    pub fn set_aside(mut self) {
        self.disposition = Disposition::DeadLetter;
    }
}

impl Deref for Taken {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        let unread = Unread {
            position: self.position,
            attempts: self.failed_attempts,
            message: self.message.body().clone(),
        };
        let progress = self.link.end_attempt(unread, self.disposition);

        if progress == Progress::DeadLetter {
            let from = self.from();
            let attempt = self.attempt();
            tracing::warn!("giving up on a message from {from}, at attempt {attempt}");
            // For a plain message, the hub or the broker tells the sender, through `end_attempt`.
            self.message.fail_if_ask(self.disposition.dead_letter_reason());
        }
    }
}
