//! The futures of requests. Dropping one withdraws it, so that no edge outlives its wait.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use unwedge_core::{Cycle, Instant, Peer, Pool};

use super::error::AskError;
use super::link::{Answer, Link, Outgoing, Request, Response, Token};
use super::message::{Delivery, Message, MessageId};
use crate::clock::{self, Alarm};
use crate::runtime::Runtime;

#[derive(Debug)]
pub(super) struct InFlight<R: Runtime> {
    link: Arc<dyn Link>,
    token: Token,
    stage: Stage,
    sent: Option<Instant>,
    alarm: Alarm<R>,
}

#[derive(Debug)]
enum Stage {
    /// A claim, whose request is made only if no slot is free.
    Unclaimed,
    Unsent(Request),
    Open,
    /// The outcome came when nobody was polling.
    Settled(Box<Response>),
    Done,
}

impl<R: Runtime> InFlight<R> {
    pub(super) fn new(link: &Arc<dyn Link>, request: Request) -> Self {
        Self::at(link, Stage::Unsent(request))
    }

    /// For [`poll_claim`](Self::poll_claim).
    pub(super) fn unclaimed(link: &Arc<dyn Link>) -> Self {
        Self::at(link, Stage::Unclaimed)
    }

    fn at(link: &Arc<dyn Link>, stage: Stage) -> Self {
        Self { link: link.clone(), token: link.token(), stage, sent: None, alarm: Alarm::new() }
    }

    pub(super) fn is_unclaimed(&self) -> bool {
        matches!(self.stage, Stage::Unclaimed)
    }

    /// As [`poll_within`](Self::poll_within), for a slot of `pool`.
    #[inline]
    pub(super) fn poll_claim(
        &mut self,
        cx: &mut Context<'_>,
        pool: &Pool,
        limit: Duration,
    ) -> Poll<Option<Response>> {
        if self.is_unclaimed() {
            if self.link.acquire_at_once(self.token, pool) {
                self.stage = Stage::Open;
                return Poll::Ready(Some(Ok(Answer::Granted)));
            }
            self.stage = Stage::Unsent(Request::Acquire(pool.clone(), Some(limit)));
        }
        self.poll_within(cx, limit)
    }

    pub(super) fn link(&self) -> &Arc<dyn Link> {
        &self.link
    }

    pub(super) fn token(&self) -> Token {
        self.token
    }

    /// The outcome of a request that a working broker answers at once.
    pub(super) async fn answer(&mut self) -> Response {
        poll_fn(|cx| self.poll_answer(cx)).await
    }

    fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Response> {
        const PATIENCE: Duration = Duration::from_secs(30);
        self.poll_within(cx, PATIENCE).map(|outcome| outcome.unwrap_or(Err(AskError::BrokerLost)))
    }

    /// Its message, until that is sent.
    fn outgoing(&mut self) -> Option<&mut Outgoing> {
        if let Stage::Unsent(Request::Send(outgoing)) = &mut self.stage {
            Some(outgoing)
        } else {
            None
        }
    }

    /// Our own clock decides when to give up, so that a frozen broker cannot hold us.
    #[inline]
    pub(super) fn poll_within(
        &mut self,
        cx: &mut Context<'_>,
        limit: Duration,
    ) -> Poll<Option<Response>> {
        let fresh = self.sent.is_none();
        // An outcome that is there already needs no look at the clock.
        let sent = *self.sent.get_or_insert_with(clock::now::<R>);
        if let Poll::Ready(outcome) = self.poll(sent, cx.waker()) {
            return Poll::Ready(Some(outcome));
        }
        if fresh {
            // An answer that comes within one turn then costs no timer, which can wake a thread.
            R::yield_now(cx);
            return Poll::Pending;
        }
        let (now, due) = (clock::now::<R>(), sent + limit);
        if now < due {
            self.alarm.wake_by(cx, now, due);
            return Poll::Pending;
        }
        if let Poll::Ready(outcome) = self.poll(now, cx.waker()) {
            return Poll::Ready(Some(outcome));
        }
        self.withdraw();
        Poll::Ready(None)
    }

    /// The next outcome, however long that takes.
    pub(super) fn poll_now(&mut self, waker: &Waker) -> Poll<Response> {
        self.poll(clock::now::<R>(), waker)
    }

    #[inline(always)]
    fn poll(&mut self, now: Instant, waker: &Waker) -> Poll<Response> {
        let outcome = match &mut self.stage {
            Stage::Unsent(request) => self.link.submit(now, self.token, request, waker),
            Stage::Open => self.link.poll_outcome(now, self.token, waker),
            Stage::Settled(outcome) => {
                Poll::Ready(mem::replace(&mut **outcome, Err(AskError::Closed)))
            }
            Stage::Unclaimed | Stage::Done => Poll::Ready(Err(AskError::Closed)),
        };
        self.stage = match &outcome {
            Poll::Pending => Stage::Open,
            Poll::Ready(Ok(answer)) if answer.is_lasting() => Stage::Open,
            Poll::Ready(Err(AskError::Deadlock { cycle })) => {
                self.log_refusal(cycle);
                Stage::Done
            }
            Poll::Ready(_) => Stage::Done,
        };
        outcome
    }

    #[cold]
    fn log_refusal(&self, cycle: &Cycle) {
        tracing::info!(session = %self.link.me(), %cycle, "wait refused: it would deadlock");
    }

    fn withdraw(&mut self) {
        if matches!(self.stage, Stage::Open) {
            self.stage = Stage::Done;
            self.link.withdraw(self.token);
        }
    }
}

impl<R: Runtime> Drop for InFlight<R> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// The error for an outcome that is not the kind that the request has.
pub(super) fn failure(outcome: Response) -> AskError {
    let mismatch = || AskError::Rejected { reason: "it answered another request".into() };
    outcome.err().unwrap_or_else(mismatch)
}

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
        self.request.link.message_id(self.request.token)
    }

    /// Declares that this session is no longer blocked on the reply, so that the target may ask it
    /// in turn. The ask stays open until its timeout, and this future still gives the outcome.
    ///
    /// An ask that has not been sent is sent now, and never blocks, so it cannot be refused for
    /// deadlock. Only a broker without pools needs two steps for that.
    pub fn release(&mut self) {
        let now = clock::now::<R>();
        let Some(outgoing) = self.request.outgoing() else {
            return self.request.link.release(now, self.request.token);
        };
        outgoing.released = true;
        self.request.sent = Some(now);
        if let Poll::Ready(outcome) = self.request.poll(now, Waker::noop()) {
            self.request.stage = Stage::Settled(Box::new(outcome));
        }
    }

    /// As [`release`](Self::release), for an ask that is to block nobody from the start.
    pub fn released(mut self) -> Self {
        self.release();
        self
    }

    /// Declares that this session is blocked on the reply again. Like a new ask, that fails with
    /// [`AskError::Deadlock`] if it would leave anyone stuck; the ask then stays open, and released.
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
        let InFlight { link, token, stage: Stage::Open, .. } = &self.request else { return Ok(()) };
        match InFlight::<R>::new(link, Request::Block(*token)).answer().await {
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
                tracing::info!(session = %request.link.me(), after = ?timeout, "ask expired");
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
    /// Has the broker put it on disk before the verdict, also if its target is connected, so that it
    /// survives the broker's death. Where that cannot be, it fails with [`AskError::Unsupported`].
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
        self.0.link.message_id(self.0.token)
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
    pub(super) request: InFlight<R>,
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
        failure(poll_fn(|cx| self.request.poll_now(cx.waker())).await)
    }
}
