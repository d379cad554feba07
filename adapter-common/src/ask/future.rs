//! The futures of asks and messages, and the guard of a declared wait.

use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use unwedge_core::Peer;
use unwedge_core::session::{
    Answer, AskError, Delivery, MessageId, Outgoing, Request, failure, reply_of,
};

use super::message::Message;
use super::request::{Actor, InFlight, Ticket};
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
    request: InFlight<R>,
    timeout: Duration,
    /// The ask that it answers, which must not count as dropped meanwhile.
    answers: Option<Box<Message>>,
}

impl<R: Runtime> Ask<R> {
    #[inline]
    pub(super) fn new(
        actor: &Arc<Actor<R>>,
        outgoing: Outgoing,
        timeout: Duration,
        answers: Option<Box<Message>>,
    ) -> Self {
        Self { request: InFlight::new(actor, Request::Send(outgoing)), timeout, answers }
    }

    /// Sets how long to wait for the reply. It has no effect once the ask is sent.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        if let Some(outgoing) = self.request.outgoing() {
            (outgoing.timeout, self.timeout) = (Some(timeout), timeout);
        }
        self
    }

    /// Has it wait for as long as its target is there, as for a person's answer.
    pub fn no_timeout(self) -> Self {
        self.timeout(Duration::MAX)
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
    /// so the [`timeout`](Self::timeout) must come first:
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
        let Some(ask) = Some(&self.request.ticket).filter(|it| it.is_open()) else { return Ok(()) };
        match InFlight::new(ask.actor(), Request::Block(ask.token())).answer().await {
            Ok(Answer::Done) => Ok(()),
            other => Err(failure(other)),
        }
    }
}

impl<R: Runtime> Future for Ask<R> {
    type Output = Result<Message, AskError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { request, timeout, answers } = self.get_mut();
        let outcome = ready!(request.poll_within(cx, *timeout));
        *answers = None;
        let link = request.ticket.link();
        Poll::Ready(match outcome {
            None | Some(Err(AskError::TimedOut { .. })) => {
                tracing::info!(session = %link.me(), after = ?timeout, "ask expired");
                Err(AskError::timed_out(*timeout, None))
            }
            Some(outcome) => reply_of(outcome).map(|reply| Message::new(reply, link)),
        })
    }
}

/// An [`Ask`] that has been sent by [`Ask::released`], and whose timeout is so fixed. In all else it
/// is that ask, and `into()` gives it back.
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
