//! `Taken`, a message that has yet to be acknowledged.

use std::ops::Deref;
use std::sync::Arc;

use unwedge_core::session::{LoanEnd, Progress, Unread};

use super::link::Link;
use super::message::Message;

/// A message from `Session::take`, which counts as handled only once it is [acknowledged](Self::ack).
///
/// If the session leaves or its process dies before that, a broker keeps a plain message as mail. If
/// this is dropped, as by a panic, the message goes back to its place in the inbox. Each counts as a
/// failed attempt, and after the fifth the message is set aside and its sender is told. An ask then
/// fails with [`AskError::Failed`](crate::AskError::Failed). One that was answered needs its `ack` too.
#[derive(Debug)]
#[must_use = "the message comes again unless it is acknowledged"]
pub struct Taken {
    link: Arc<dyn Link>,
    place: u64,
    attempts: u32,
    message: Message,
    end: LoanEnd,
}

impl Taken {
    pub(super) fn new(link: &Arc<dyn Link>, Unread { place, attempts, message }: Unread) -> Self {
        let message = Message::new(message, link);
        Self { link: link.clone(), place, attempts, message, end: LoanEnd::Failed }
    }

    /// Which attempt this is to handle it: 1 the first time.
    pub fn attempt(&self) -> u32 {
        self.attempts + 1
    }

    /// Declares it handled. That is too late once the session has closed: it then comes again.
    pub fn ack(mut self) {
        self.end = LoanEnd::Handled;
    }

    /// Returns it to its place in the inbox, as if it had never been taken.
    pub fn put_back(mut self) {
        self.end = LoanEnd::PutBack;
    }

    /// Gives up on it at once, as after its last attempt.
    pub fn set_aside(mut self) {
        self.end = LoanEnd::Rejected;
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
        let message = self.message.body().clone();
        let unread = Unread { place: self.place, attempts: self.attempts, message };
        if self.link.end_loan(unread, self.end) == Progress::Rejected {
            let (from, attempt) = (self.from(), self.attempt());
            tracing::warn!("giving up on a message from {from}, at attempt {attempt}");
            self.message.fail(self.message.body().clone(), self.end.reason_to_give_up());
        }
    }
}
