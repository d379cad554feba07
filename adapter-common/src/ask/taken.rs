//! `Taken`, a message that has yet to be acknowledged.

use std::ops::Deref;
use std::sync::Arc;
use std::task::Waker;

use unwedge_core::MAX_ATTEMPTS;

use super::link::{Link, LoanEnd, Outgoing, Recipient, Request, TOO_OFTEN, Unread};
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
    message: Message,
    /// `None` stands for a failed attempt.
    end: Option<LoanEnd>,
}

impl Taken {
    pub(super) fn new(link: &Arc<dyn Link>, Unread { place, message }: Unread) -> Self {
        Self { link: link.clone(), place, message, end: None }
    }

    /// Which attempt this is to handle it: 1 the first time.
    pub fn attempt(&self) -> u32 {
        self.message.0.attempts + 1
    }

    /// Declares it handled. That is too late once the session has closed: it then comes again.
    pub fn ack(mut self) {
        self.end = Some(LoanEnd::Handled);
    }

    /// Returns it to its place in the inbox, as if it had never been taken.
    pub fn put_back(mut self) {
        self.end = Some(LoanEnd::Returned);
    }

    /// Answers with a failure, if this is an ask that someone still waits on.
    fn fail(&self) {
        let (link, ask, token) = (&self.link, &self.message, self.link.token());
        let now = (ask.0.clock)();
        let is_wanted = link.poll_unwanted(now, ask, (token, Waker::noop())).is_pending();
        link.forget_listener(token);
        let mut text = String::from(TOO_OFTEN);
        if is_wanted && link.reply_at_once(ask, true, &mut text).is_none() {
            let reply =
                Outgoing::new(Recipient::Asker { ask: ask.clone(), failed: true }, text, None);
            // Once submitted it goes out, and nobody is left to hear its verdict.
            let _ = link.submit(now, token, &mut Request::Send(reply), Waker::noop());
            link.withdraw(token);
        }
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
        let end = match self.end {
            Some(end) => end,
            None if self.attempt() >= MAX_ATTEMPTS => {
                let from = self.from();
                tracing::warn!("giving up on a message from {from}, after {MAX_ATTEMPTS} attempts");
                self.fail();
                LoanEnd::GivenUp
            }
            None => {
                Arc::make_mut(&mut self.message.0).attempts += 1;
                LoanEnd::Returned
            }
        };
        self.link.end_loan(Unread { place: self.place, message: self.message.clone() }, end);
    }
}
