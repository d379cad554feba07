//! Requests in flight. Dropping one withdraws it, which is what keeps edges from outliving waits.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use unwedge_core::{Instant, Peer};

use super::error::AskError;
use super::link::{Answer, Link, Outcome, Post, Recipient, Request, Token};
use super::message::{Message, MessageId};
use crate::clock::{self, Alarm};
use crate::runtime::Runtime;

#[derive(Debug)]
pub(super) struct InFlight<R: Runtime> {
    link: Arc<dyn Link>,
    token: Token,
    stage: Stage,
    runtime: PhantomData<R>,
}

#[derive(Debug)]
enum Stage {
    Unsent(Request),
    Open,
    /// The outcome came when nobody was polling.
    Settled(Box<Outcome>),
    Done,
}

impl<R: Runtime> InFlight<R> {
    pub(super) fn new(link: &Arc<dyn Link>, request: Request) -> Self {
        Self {
            link: link.clone(),
            token: Token::fresh(),
            stage: Stage::Unsent(request),
            runtime: PhantomData,
        }
    }

    /// The outcome of a request that a working broker answers at once.
    pub(super) async fn answer(&mut self) -> Outcome {
        const PATIENCE: Duration = Duration::from_secs(30);
        let (mut alarm, mut due) = (Alarm::<R>::new(), None);
        poll_fn(|cx| {
            let now = clock::now::<R>();
            let due = *due.get_or_insert(now + PATIENCE);
            self.poll_until(cx, now, due, &mut alarm)
                .map(|outcome| outcome.unwrap_or(Err(AskError::BrokerLost)))
        })
        .await
    }

    /// Our own clock decides when to give up, so that a frozen broker cannot hold us.
    fn poll_until(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        due: Instant,
        alarm: &mut Alarm<R>,
    ) -> Poll<Option<Outcome>> {
        if let Poll::Ready(outcome) = self.poll(now, cx.waker()) {
            return Poll::Ready(Some(outcome));
        }
        if now >= due {
            self.withdraw();
            return Poll::Ready(None);
        }
        alarm.wake_by(cx, now, due);
        Poll::Pending
    }

    fn poll(&mut self, now: Instant, waker: &Waker) -> Poll<Outcome> {
        let outcome = match std::mem::replace(&mut self.stage, Stage::Done) {
            Stage::Unsent(request) => self.link.submit(now, self.token, request, waker),
            Stage::Open => self.link.poll_outcome(now, self.token, waker),
            Stage::Settled(outcome) => Poll::Ready(*outcome),
            Stage::Done => Poll::Ready(Err(AskError::Closed)),
        };
        match &outcome {
            Poll::Pending | Poll::Ready(Ok(Answer::Declared(_))) => self.stage = Stage::Open,
            Poll::Ready(Err(AskError::Deadlock { cycle })) => {
                tracing::info!(session = %self.link.me(), %cycle, "wait refused: it would deadlock");
            }
            Poll::Ready(_) => {}
        }
        outcome
    }

    fn withdraw(&mut self) {
        if matches!(std::mem::replace(&mut self.stage, Stage::Done), Stage::Open) {
            self.link.withdraw(clock::now::<R>(), self.token);
        }
    }
}

impl<R: Runtime> Drop for InFlight<R> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// The error for an outcome that is not the kind that the request has.
pub(super) fn failure(outcome: Outcome) -> AskError {
    outcome
        .err()
        .unwrap_or_else(|| AskError::Rejected { reason: "it answered another request".into() })
}

/// An ask: a future of the reply.
///
/// The ask is sent when this is first polled. Dropping it withdraws the ask and its edge; a reply
/// that comes all the same arrives through `Session::recv`, marked late.
#[derive(Debug)]
#[must_use = "an ask is sent only when it is awaited"]
pub struct Ask<R: Runtime> {
    request: InFlight<R>,
    timeout: Duration,
    due: Option<Instant>,
    alarm: Alarm<R>,
}

impl<R: Runtime> Ask<R> {
    pub(super) fn new(
        link: &Arc<dyn Link>,
        to: Recipient,
        text: String,
        timeout: Duration,
    ) -> Self {
        let request = InFlight::new(link, Request::Post(Post { to, text, timeout: Some(timeout) }));
        Self { request, timeout, due: None, alarm: Alarm::new() }
    }

    /// Sets how long to wait for the reply. It has no effect once the ask is sent.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        if let Stage::Unsent(Request::Post(post)) = &mut self.request.stage {
            (post.timeout, self.timeout) = (Some(timeout), timeout);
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
    /// An ask that has not been sent is sent first, and so may still be refused.
    pub fn release(&mut self) {
        let now = clock::now::<R>();
        if matches!(self.request.stage, Stage::Unsent(_)) {
            self.due = Some(now + self.timeout);
            if let Poll::Ready(outcome) = self.request.poll(now, Waker::noop()) {
                self.request.stage = Stage::Settled(Box::new(outcome));
            }
        }
        self.request.link.release(now, self.request.token);
    }
}

impl<R: Runtime> Future for Ask<R> {
    type Output = Result<Message, AskError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { request, timeout, due, alarm } = self.get_mut();
        let now = clock::now::<R>();
        let due = *due.get_or_insert(now + *timeout);
        Poll::Ready(match ready!(request.poll_until(cx, now, due, alarm)) {
            Some(Ok(Answer::Reply(reply))) if reply.failed => {
                Err(AskError::Failed { peer: Peer::clone(&reply.from), reason: reply.text })
            }
            Some(Ok(Answer::Reply(reply))) => Ok(reply),
            None | Some(Err(AskError::TimedOut { .. })) => {
                tracing::info!(session = %request.link.me(), after = ?timeout, "ask expired");
                Err(AskError::TimedOut { after: *timeout })
            }
            Some(other) => Err(failure(other)),
        })
    }
}

/// A declared wait. Its edge lasts until this is dropped, or either session leaves.
#[derive(Debug)]
#[must_use = "the wait ends when this is dropped"]
pub struct WaitGuard<R: Runtime> {
    pub(super) request: InFlight<R>,
    pub(super) peer: Peer,
}

impl<R: Runtime> WaitGuard<R> {
    /// The other session.
    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// Waits until the edge ends by itself, and tells why: the other session left, this one closed,
    /// or the wait was refused when it was declared again after a reconnect. Cancel-safe.
    pub async fn ended(&mut self) -> AskError {
        failure(poll_fn(|cx| self.request.poll(clock::now::<R>(), cx.waker())).await)
    }
}
