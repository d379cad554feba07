//! `Message`.

use std::fmt;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use unwedge_core::session::{Attachment, Body, MessageId, Outgoing, Recipient, Request, Requester};
use unwedge_core::{DEFAULT_ASK_TIMEOUT, Peer};

use super::link::{Clock, Link};
use crate::clock;

/// A plain message, an ask or a reply. A reply may be an ask too.
///
/// If the last copy of an ask is dropped unanswered, its asker gets
/// [`AskError::Failed`](crate::AskError::Failed) at once.
#[derive(Clone)]
pub struct Message {
    /// Taken out only as this ends.
    body: Option<Arc<Body>>,
    /// The session that it has come to, if it is an ask.
    target: Option<(Weak<dyn Link>, Clock)>,
}

impl fmt::Debug for Message {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Message").field(self.body()).finish()
    }
}

impl Drop for Message {
    #[inline]
    fn drop(&mut self) {
        // Of copies that are dropped at one time, exactly one gets the body.
        if self.target.is_some()
            && !self.body().answered.get()
            && let Some(ask) = self.body.take().and_then(Arc::into_inner)
            && !ask.answered.get()
        {
            self.fail(Arc::new(ask), "it dropped the ask unanswered");
        }
    }
}

impl Message {
    #[inline]
    pub(super) fn new(body: Arc<Body>, link: &Arc<dyn Link>) -> Self {
        let target = body.due.map(|_| (Arc::downgrade(link), link.clock()));
        Self { body: Some(body), target }
    }

    #[inline]
    pub(super) fn body(&self) -> &Arc<Body> {
        self.body.as_ref().expect("it has not been dropped")
    }

    /// Answers with a failure, if this is an `ask` that someone still waits on.
    #[cold]
    pub(super) fn fail(&self, ask: Arc<Body>, reason: &str) {
        let Some(link) = self.target.as_ref().and_then(|(link, _)| link.upgrade()) else { return };
        let mut text = String::from(reason);
        if link.poll_unwanted(&ask, None).is_ready()
            || link.reply_at_once(&ask, true, &mut text).is_some()
        {
            return;
        }
        let by = Requester { token: link.token(), task: None };
        let reply = Outgoing::new(Recipient::Asker { ask, failed: true }, text, None);
        // Once submitted it goes out, and nobody is left to hear its verdict.
        let _ = link.submit(link.clock()(), by, &mut Request::Send(reply), Waker::noop());
        link.withdraw(by.token);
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

    /// Its text, without a copy if this is the only one.
    pub fn into_text(mut self) -> String {
        match self.body.as_mut().and_then(Arc::get_mut) {
            Some(body) => std::mem::take(&mut body.text),
            None => self.text().into(),
        }
    }

    /// The files and snippets that a pi session attached.
    pub fn attachments(&self) -> &[Attachment] {
        &self.body().attachments
    }

    /// Whether it is an ask, whose sender waits for a reply.
    pub fn expects_reply(&self) -> bool {
        self.body().due.is_some()
    }

    /// How long its asker will still wait, if it is an ask.
    pub fn remaining(&self) -> Option<Duration> {
        let (due, (_, clock)) = self.body().due.zip(self.target.as_ref())?;
        Some(due.duration_since(clock()))
    }

    /// When the asker stops waiting, if it is an ask. It is on the runtime's clock, which paused
    /// tokio time moves away from the real one; [`remaining`](Self::remaining) is right on both.
    pub fn deadline(&self) -> Option<std::time::Instant> {
        self.body().due.map(clock::to_std)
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
        self.remaining().map_or(DEFAULT_ASK_TIMEOUT, |left| left.saturating_sub(margin))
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
