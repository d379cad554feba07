//! The futures of asks and messages, and the guard of a declared wait.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use unwedge_core::Peer;

use super::error::AskError;
use super::link::{Answer, Link, Outgoing, Request};
use super::message::{Delivery, Message, MessageId};
use super::request::{InFlight, Ticket, failure};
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
    pub(super) request: InFlight<R>,
    timeout: Duration,
}

impl<R: Runtime> Ask<R> {
    pub(super) fn new(link: &Arc<dyn Link>, outgoing: Outgoing, timeout: Duration) -> Self {
        Self { request: InFlight::new(link, Request::Send(outgoing)), timeout }
    }

    /// Sets how long to wait for the reply. It has no effect once the ask is sent.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        if let Some(outgoing) = self.request.outgoing() {
            (outgoing.timeout, self.timeout) = (Some(timeout), timeout);
        }
        self
    }

    /// The ask's id, which a late reply names in [`Message::reply_to`].
    pub fn id(&self) -> MessageId {
        self.request.ticket.link().message_id(self.request.ticket.token())
    }

    /// Declares that this session is no longer blocked on the reply, so that the target may ask it
    /// in turn. The ask stays open until its timeout, and this future still gives the outcome.
    ///
    /// An ask that has not been sent is sent now, and never blocks, so it cannot be refused for
    /// deadlock.
    pub fn release(&mut self) {
        if let Some(outgoing) = self.request.outgoing() {
            outgoing.released = true;
            return self.request.send_now();
        }
        self.request.ticket.link().release(clock::now::<R>(), self.request.ticket.token());
    }

    /// As [`release`](Self::release), for an ask that is to block nobody from the start. It sends the ask,
    /// so set the [`timeout`](Self::timeout) first.
    pub fn released(mut self) -> Self {
        self.release();
        self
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
        let Some(ask) = Some(&self.request.ticket).filter(|it| it.is_open()) else { return Ok(()) };
        match InFlight::<R>::new(ask.link(), Request::Block(ask.token())).answer().await {
            Ok(Answer::Done) => Ok(()),
            other => Err(failure(other)),
        }
    }
}

impl<R: Runtime> Future for Ask<R> {
    type Output = Result<Message, AskError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { request, timeout } = self.get_mut();
        Poll::Ready(match ready!(request.poll_within(cx, *timeout)) {
            Some(Ok(Answer::Reply(reply))) if reply.is_failure() => {
                Err(AskError::Failed { peer: reply.from().clone(), reason: reply.into_text() })
            }
            Some(Ok(Answer::Reply(reply))) => Ok(reply),
            None | Some(Err(AskError::TimedOut { .. })) => {
                tracing::info!(session = %request.ticket.link().me(), after = ?timeout, "ask expired");
                Err(AskError::TimedOut { after: *timeout, pool: None })
            }
            Some(other) => Err(failure(other)),
        })
    }
}

/// A plain message on its way, from [`Session::send`](crate::Session::send): a future of the verdict.
///
/// It is sent when this is first polled, after which its options have no effect.
#[doc = example!(start)]
/// # let hub = Hub::new();
/// # let (planner, worker) = (hub.join("planner")?, hub.join("worker")?);
/// let sending = planner.send("worker", "start").no_wake();
/// let id = sending.id();
/// sending.await?;
/// drop(worker); // It leaves without reading.
/// assert_eq!(planner.undelivered().await.unwrap().id(), &id);
#[doc = example!(end)]
#[derive(Debug)]
#[must_use = "a message is sent only when it is awaited"]
pub struct Sending<R: Runtime>(pub(super) InFlight<R>);

impl<R: Runtime> Sending<R> {
    /// Insists that it is on disk before the verdict. An unwedge broker does that for every message.
    /// On a hub or pi-intercom's broker, this fails with [`AskError::Unsupported`].
    pub fn durable(mut self) -> Self {
        self.0.outgoing().into_iter().for_each(|outgoing| outgoing.durable = true);
        self
    }

    /// Asks that no idle agent be woken for it.
    pub fn no_wake(mut self) -> Self {
        self.0.outgoing().into_iter().for_each(|outgoing| outgoing.no_wake = true);
        self
    }

    /// The message's id, which its receiver sees, and which an `Undelivered` names.
    pub fn id(&self) -> MessageId {
        self.0.ticket.link().message_id(self.0.ticket.token())
    }
}

impl<R: Runtime> Future for Sending<R> {
    type Output = Result<Delivery, AskError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.get_mut().0.poll_answer(cx).map(|outcome| match outcome {
            Ok(Answer::Sent(delivery)) => Ok(delivery),
            other => Err(failure(other)),
        })
    }
}

/// A declared wait, from [`Session::wait_for`](crate::Session::wait_for) and its like. It lasts until
/// this is dropped, or any of its sessions leaves.
#[doc = example!(start)]
/// # let hub = Hub::new();
/// # let (parent, child) = (hub.join("parent")?, hub.join("child")?);
/// let waiting = parent.wait_for("child").await?;
/// assert!(matches!(child.ask("parent", "may I?").await, Err(AskError::Deadlock { .. })));
/// drop(waiting);
/// assert!(hub.graph().edges().is_empty());
#[doc = example!(end)]
#[derive(Debug)]
#[must_use = "the wait ends when this is dropped"]
pub struct WaitGuard<R: Runtime> {
    pub(super) ticket: Ticket<R>,
    /// Never empty.
    pub(super) peers: Vec<Peer>,
}

impl<R: Runtime> WaitGuard<R> {
    /// The other session. Of several, it is the first.
    pub fn peer(&self) -> &Peer {
        &self.peers[0]
    }

    /// The other sessions.
    pub fn peers(&self) -> &[Peer] {
        &self.peers
    }

    /// Waits until the wait ends by itself, and tells why: another session left or ended its call, this one closed,
    /// or the wait was refused when it was declared again after a reconnect. Cancel-safe.
    pub async fn ended(&mut self) -> AskError {
        failure(poll_fn(|cx| self.ticket.poll_now(cx.waker())).await)
    }
}
