//! `Ask`, the future of a reply.

use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use unwedge_core::session::{
    Answer, AskError, MessageId, Outgoing, Recipient, Request, into_error, into_reply,
};

use super::NO_TIMEOUT;
use super::actor::Actor;
use super::message::Message;
use super::request::PendingRequest;
use crate::clock;
use crate::runtime::Runtime;

/// An ask, from [`Session::ask`](crate::Session::ask): a future of the reply.
///
/// The ask is sent when this is first polled. Dropping it withdraws the ask and its edge; a reply
/// that comes all the same arrives through [`Session::recv`](crate::Session::recv), marked late.
#[doc = example!(start)]
/// # let hub = Hub::new();
/// # let (planner, worker) = (hub.join("planner")?, hub.join("worker")?);
/// let ask = planner.ask("worker", "status?").released(); // Sent, and blocking nobody.
/// worker.reply(&worker.recv().await.unwrap(), "done").await?;
/// assert_eq!(ask.await?.text(), "done");
#[doc = example!(end)]
#[derive(Debug)]
#[must_use = "an ask is sent only when it is awaited"]
pub struct Ask<R: Runtime> {
    request: PendingRequest<R>,
    timeout: Duration,
    /// For `reply_and_ask`, a copy of the ask that this one answers. An ask fails when its last copy
    /// is dropped unanswered, and this copy prevents that until the answer has gone out.
    ///
    /// It must be declared after `request`, which shares the ask's body until it is sent. If this
    /// `Ask` is dropped unsent, the copy is then the body's last owner, and fails the ask.
    answered_ask: Option<Box<Message>>,
}

impl<R: Runtime> Ask<R> {
    #[inline]
    pub(super) fn new(
        actor: &Arc<Actor<R>>,
        to: Recipient,
        text: String,
        timeout: Duration,
        answered_ask: Option<Box<Message>>,
    ) -> Self {
        let outgoing = Outgoing::new(to, text, Some(timeout));
        Self { request: PendingRequest::new(actor, Request::Send(outgoing)), timeout, answered_ask }
    }

    /// Sets how long to wait for the reply: a `Duration`, or an `Option` in which `None` is no limit.
    /// It has no effect once the ask is sent.
    ///
    /// The timeout runs on the asker's own clock, so it fires even if the broker is frozen.
    ///
    /// ```
    /// # use unwedge_tokio::*;
    /// # async fn example(session: Session, job: Message) -> Result<Message, AskError> {
    /// // Wait for as long as the sender of `job` does. If it is not an ask, there is no limit.
    /// session.ask("tests", "run them").timeout(job.remaining()).await
    /// # }
    /// ```
    pub fn timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        if let Some(outgoing) = self.request.unsent_message() {
            self.timeout = timeout.into().unwrap_or(NO_TIMEOUT);
            outgoing.timeout = Some(self.timeout);
        }
        self
    }

    /// Has it wait for as long as its target is there, as for a person's answer. It is short for
    /// `timeout(None)`.
    pub fn no_timeout(self) -> Self {
        self.timeout(None)
    }

    /// The ask's id, which a late reply names in [`Message::reply_to`].
    pub fn id(&self) -> MessageId {
        self.request.handle.message_id()
    }

    /// Declares that this session is no longer blocked on the reply, so that the target may ask it
    /// in turn. The ask stays open until its timeout, and this future still gives the outcome.
    ///
    /// An ask that has not been sent is sent now, and never blocks, so it cannot be refused for
    /// deadlock.
    pub fn release(&mut self) {
        if let Some(outgoing) = self.request.unsent_message() {
            outgoing.released = true;
            self.request.send_now();
        } else {
            let handle = &self.request.handle;
            handle.link().release(clock::now::<R>(), handle.token());
        }
    }

    /// As [`release`](Self::release), for an ask that is to block nobody from the start. It sends
    /// the ask, so the [`timeout`](Self::timeout) must come first:
    ///
    /// ```compile_fail,E0507
    /// # fn example(session: unwedge_tokio::Session) {
    /// let _ = session.ask("worker", "status?").released().timeout(std::time::Duration::MAX);
    /// # }
    /// ```
    pub fn released(mut self) -> Released<R> {
        self.release();
        Released(self)
    }

    /// Declares that this session is blocked on the reply again. Like a new ask, that fails with
    /// [`AskError::Deadlock`] if it would leave anyone stuck; the ask then stays open, and released.
    /// On an ask that is unsent or has ended, it does nothing.
    #[doc = example!(start)]
    /// # let hub = Hub::new();
    /// # let (planner, worker) = (hub.join("planner")?, hub.join("worker")?);
    /// let mut ask = planner.ask("worker", "status?").released();
    /// let waiting = worker.wait_for("planner").await?;
    /// assert!(matches!(ask.block().await, Err(AskError::Deadlock { .. })));
    /// drop(waiting);
    /// ask.block().await?;
    #[doc = example!(end)]
    pub async fn block(&mut self) -> Result<(), AskError> {
        let ask = &self.request.handle;
        if !ask.is_open() {
            return Ok(());
        }
        let mut request = PendingRequest::new(ask.actor(), Request::Block(ask.token()));
        match request.quick_response().await {
            Ok(Answer::Done) => Ok(()),
            other => Err(into_error(other)),
        }
    }
}

impl<R: Runtime> Future for Ask<R> {
    type Output = Result<Message, AskError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let response = ready!(this.request.poll_with_timeout(cx, this.timeout));
        this.answered_ask = None;

        let link = this.request.handle.link();
        match response {
            // Either our own timer or the ledger's can be the first to notice the deadline.
            None | Some(Err(AskError::TimedOut { .. })) => {
                tracing::info!(session = %link.me(), after = ?this.timeout, "ask expired");
                Poll::Ready(Err(AskError::timed_out(this.timeout, None)))
            }
            Some(response) => {
                Poll::Ready(into_reply(response).map(|reply| Message::new(reply, link)))
            }
        }
    }
}

/// An [`Ask`] that has been sent by [`Ask::released`], so that its timeout can no longer be set.
/// In all else it behaves as that `Ask`, and `into()` converts it back.
#[derive(Debug)]
#[must_use = "the ask is withdrawn when this is dropped"]
pub struct Released<R: Runtime>(Ask<R>);

impl<R: Runtime> Deref for Released<R> {
    type Target = Ask<R>;

    fn deref(&self) -> &Ask<R> {
        &self.0
    }
}

impl<R: Runtime> DerefMut for Released<R> {
    fn deref_mut(&mut self) -> &mut Ask<R> {
        &mut self.0
    }
}

impl<R: Runtime> From<Released<R>> for Ask<R> {
    fn from(released: Released<R>) -> Self {
        released.0
    }
}

impl<R: Runtime> Future for Released<R> {
    type Output = Result<Message, AskError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.get_mut().0).poll(cx)
    }
}
