//! `Message`, the public view of a message that a session has received.

use std::fmt;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use unwedge_core::session::{
    Attachment, Body, MessageId, Outgoing, Recipient, ReplyKind, Request, Requester,
};
use unwedge_core::{DEFAULT_ASK_TIMEOUT, Peer};

use super::link::{Clock, Link};
use crate::clock;

/// A plain message, an ask or a reply. A reply may be an ask too.
///
/// If the last copy of an ask is dropped unanswered, its asker gets
/// [`AskError::Failed`](crate::AskError::Failed) at once.
#[derive(Clone)]
pub struct Message {
    /// It is an `Option` only so that `drop` and `into_text` can move it out.
    body: Option<Arc<Body>>,
    /// The session that was asked. It is `Some` exactly if the message is an ask.
    target: Option<AskTarget>,
}

impl Message {
    /// Wraps a message that has come through `link`.
    #[inline]
    pub(super) fn new(body: Arc<Body>, link: &Arc<dyn Link>) -> Self {
        let target = if body.is_ask() {
            Some(AskTarget { link: Arc::downgrade(link), clock: link.clock() })
        } else {
            None
        };
        Self { body: Some(body), target }
    }

    #[inline]
    pub(super) fn body(&self) -> &Arc<Body> {
        self.body.as_ref().expect("the body is taken only as the message ends")
    }

    /// Answers with a failure, if this is an ask whose sender still waits.
    pub(super) fn fail_if_ask(&self, reason: &str) {
        if let Some(target) = &self.target {
            target.fail_ask(self.body().clone(), reason);
        }
    }

    /// Its id.
    pub fn id(&self) -> &MessageId {
        &self.body().id
    }

    /// Who sent it.
    pub fn from(&self) -> &Peer {
        &self.body().from
    }

    /// Its text.
    pub fn text(&self) -> &str {
        &self.body().text
    }

    /// Its text, which is cloned only if the message is an ask or has another copy.
    ///
    /// This drops the message. So if it is the last copy of an unanswered ask, the asker gets
    /// [`AskError::Failed`](crate::AskError::Failed). To read an ask and then answer it, use
    /// [`text`](Self::text).
    pub fn into_text(mut self) -> String {
        // `drop` needs the body of an ask, to fail it.
        if self.target.is_none()
            && let Some(shared) = self.body.take()
        {
            return match Arc::try_unwrap(shared) {
                Ok(body) => body.text,
                Err(shared) => shared.text.clone(),
            };
        }
        self.text().into()
    }

    /// The files and snippets that a pi session attached.
    pub fn attachments(&self) -> &[Attachment] {
        &self.body().attachments
    }

    /// Whether it is an ask, whose sender waits for a reply.
    pub fn expects_reply(&self) -> bool {
        self.body().is_ask()
    }

    /// How long its asker will still wait, or `None` if it is not an ask.
    ///
    /// A `timeout` method accepts this as it is, and takes `None` for no limit. To leave time for
    /// answering, use [`remaining_less`](Self::remaining_less).
    pub fn remaining(&self) -> Option<Duration> {
        let deadline = self.body().deadline?;
        let clock = self.target.as_ref()?.clock;
        Some(deadline.duration_since(clock()))
    }

    /// When the asker stops waiting, if it is an ask. It is on the runtime's clock, which paused
    /// tokio time moves away from the real one; [`remaining`](Self::remaining) is right on both.
    pub fn deadline(&self) -> Option<std::time::Instant> {
        self.body().deadline.map(clock::to_std)
    }

    /// The timeout for a step of the work on this ask: what [remains](Self::remaining), less a
    /// `margin` in which to answer. The step then expires first, and what it has got so far can still
    /// be passed back. For a plain message it is [`DEFAULT_ASK_TIMEOUT`].
    ///
    /// ```
    /// # use {std::time::Duration, unwedge_tokio::*};
    /// # async fn example(session: Session, job: Message) -> Result<Message, AskError> {
    /// session.ask("tests", "run them").timeout(job.remaining_less(Duration::from_secs(5))).await
    /// # }
    /// ```
    pub fn remaining_less(&self, margin: Duration) -> Duration {
        match self.remaining() {
            Some(remaining) => remaining.saturating_sub(margin),
            None => DEFAULT_ASK_TIMEOUT,
        }
    }

    /// The ask that it answers, if it is a reply.
    pub fn reply_to(&self) -> Option<&MessageId> {
        self.body().reply_to.as_ref()
    }

    /// Whether it is a reply that came after its ask had ended.
    pub fn is_late(&self) -> bool {
        self.body().late
    }

    /// Whether it is a reply that reports a failure, with the reason as its text.
    pub fn is_failure(&self) -> bool {
        self.body().failed
    }

    /// Whether an idle agent should be woken for it. Its sender can say no.
    pub fn should_wake(&self) -> bool {
        !self.body().no_wake
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Message").field(self.body()).finish()
    }
}

/// Fails an ask whose last copy is dropped unanswered.
impl Drop for Message {
    #[inline]
    fn drop(&mut self) {
        let Some(target) = &self.target else { return };
        if self.body().answered.get() {
            return;
        }

        // `Arc::into_inner` gives the body only to its last owner, even if several threads drop
        // their copies at once. Two kinds of owner are not a `Message`, and fail nothing:
        // - The inbox, after `peek_waking` or a requeue. The ask is still to be read from there.
        // - A reply that has yet to be sent. Its future keeps a `Message` for longer than the body:
        //   `Session::send_reply` borrows one, and an `Ask` has its `answered_ask`.
        let Some(shared) = self.body.take() else { return };
        let Some(ask) = Arc::into_inner(shared) else { return };
        // Another copy may have been answered and dropped since the check above.
        if !ask.answered.get() {
            target.fail_ask(Arc::new(ask), "it dropped the ask unanswered");
        }
    }
}

/// What an ask needs of the session that it has come to: the link through which to fail the ask,
/// and the clock on which its deadline is measured.
#[derive(Clone)]
struct AskTarget {
    /// It is weak, so that a message which is kept around does not keep the session's state alive.
    link: Weak<dyn Link>,
    clock: Clock,
}

impl AskTarget {
    /// Answers `ask` with a failure, if its sender still waits.
    ///
    /// This runs in `drop`, so it cannot await the reply's delivery status or return an error.
    #[cold]
    fn fail_ask(&self, ask: Arc<Body>, reason: &str) {
        // If the session is gone, its leaving has failed the ask already.
        let Some(link) = self.link.upgrade() else { return };
        let has_ended = link.poll_unwanted(&ask, None).is_ready();
        if has_ended {
            return;
        }

        let to = Recipient::Asker { ask, kind: ReplyKind::Failure };
        let mut reply = Request::Send(Outgoing::new(to, reason.into(), None));
        let requester = Requester { token: link.new_token(), task: None };
        match link.submit((self.clock)(), requester, &mut reply, Waker::noop()) {
            Poll::Ready(Ok(_)) => {}
            Poll::Ready(Err(error)) => tracing::debug!("cannot fail an unanswered ask: {error}"),
            // The reply goes out all the same. Withdrawing only discards its delivery status.
            Poll::Pending => link.withdraw(requester.token),
        }
    }
}
