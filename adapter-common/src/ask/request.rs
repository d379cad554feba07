//! A request on a link. Dropping it withdraws it, so that no edge outlives its wait.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use unwedge_core::session::{AskError, Outgoing, Request, Requester, Response, Token};
use unwedge_core::{Cycle, Instant, Pool, TaskKind};

use super::link::Link;
use crate::clock::{self, Alarm};
use crate::runtime::Runtime;

/// Who makes requests: a session, or one of its tasks. A task lasts for as long as any of these.
#[derive(Debug)]
pub(super) struct Actor<R: Runtime> {
    pub(super) link: Arc<dyn Link>,
    task: Option<Arc<Ticket<R>>>,
    /// Present if its requests keep the session from leaving.
    membership: Option<Arc<Membership<R>>>,
}

/// The session leaves when this is dropped.
#[derive(Debug)]
struct Membership<R: Runtime>(Arc<dyn Link>, PhantomData<R>);

impl<R: Runtime> Drop for Membership<R> {
    fn drop(&mut self) {
        self.0.close(clock::now::<R>());
    }
}

impl<R: Runtime> Actor<R> {
    /// A session that leaves once this, its tasks and their requests are dropped.
    pub(super) fn session(link: Arc<dyn Link>) -> Arc<Self> {
        let membership = Some(Arc::new(Membership(link.clone(), PhantomData)));
        Arc::new(Self { link, task: None, membership })
    }

    /// The same session or task, for requests that are not to delay the leaving.
    pub(super) fn without_membership(&self) -> Arc<Self> {
        Arc::new(Self { link: self.link.clone(), task: self.task.clone(), membership: None })
    }

    /// A task of `parent`, with this one's membership. If it is refused, so is each of its requests,
    /// which then says why.
    pub(super) fn begin_task(&self, parent: &Arc<Self>, kind: TaskKind) -> Arc<Self> {
        let mut request = InFlight::new(parent, Request::Task(kind));
        let _ = request.poll_now(Waker::noop());
        let (link, task) = (self.link.clone(), Some(Arc::new(request.ticket)));
        Arc::new(Self { link, task, membership: self.membership.clone() })
    }
}

/// A request's place on its link. It is all that a lasting one needs once it is admitted.
#[derive(Debug)]
pub(super) struct Ticket<R: Runtime> {
    actor: Arc<Actor<R>>,
    token: Token,
    is_open: bool,
}

impl<R: Runtime> Ticket<R> {
    #[inline]
    pub(super) fn new(actor: &Arc<Actor<R>>) -> Self {
        let (actor, token) = (actor.clone(), actor.link.token());
        Self { actor, token, is_open: false }
    }

    pub(super) fn actor(&self) -> &Arc<Actor<R>> {
        &self.actor
    }

    pub(super) fn link(&self) -> &Arc<dyn Link> {
        &self.actor.link
    }

    #[inline]
    fn requester(&self) -> Requester {
        Requester { token: self.token, task: self.actor.task.as_ref().map(|task| task.token) }
    }

    /// Has it withdrawn when it is dropped, though its request has ended.
    pub(super) fn keep_open(&mut self) {
        self.is_open = true;
    }

    pub(super) fn token(&self) -> Token {
        self.token
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_open
    }

    /// Takes a slot, if its link can do that without a request. Tells whether it has.
    #[inline]
    pub(super) fn acquire_at_once(&mut self, pool: &Pool) -> bool {
        self.is_open = self.link().acquire_at_once(self.requester(), pool);
        self.is_open
    }

    /// The next outcome, however long that takes.
    pub(super) fn poll_now(&mut self, waker: &Waker) -> Poll<Response> {
        self.poll(clock::now::<R>(), None, waker)
    }

    /// Submits the `request`, if there is one.
    #[inline(always)]
    fn poll(
        &mut self,
        now: Instant,
        request: Option<&mut Request>,
        waker: &Waker,
    ) -> Poll<Response> {
        let outcome = match request {
            Some(request) => self.link().submit(now, self.requester(), request, waker),
            None if self.is_open => self.link().poll_outcome(now, self.token, waker),
            None => Poll::Ready(Err(AskError::Closed)),
        };
        self.is_open = match &outcome {
            Poll::Pending => true,
            Poll::Ready(Ok(answer)) => answer.is_lasting(),
            Poll::Ready(Err(AskError::Deadlock { cycle, .. })) => {
                self.log_refusal(cycle);
                false
            }
            Poll::Ready(Err(_)) => false,
        };
        outcome
    }

    #[cold]
    fn log_refusal(&self, cycle: &Cycle) {
        tracing::info!(session = %self.link().me(), %cycle, "wait refused: it would deadlock");
    }

    #[inline]
    fn withdraw(&mut self) {
        if mem::take(&mut self.is_open) {
            self.link().withdraw(self.token);
        }
    }
}

impl<R: Runtime> Drop for Ticket<R> {
    #[inline]
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// A request until its first outcome. It is sent when it is first polled.
#[derive(Debug)]
pub(super) struct InFlight<R: Runtime> {
    pub(super) ticket: Ticket<R>,
    stage: Stage,
    sent: Option<Instant>,
    alarm: Alarm<R>,
}

#[derive(Debug)]
enum Stage {
    Unsent(Request),
    Sent,
    /// The outcome came when nobody was polling.
    Settled(Box<Response>),
}

impl<R: Runtime> InFlight<R> {
    #[inline]
    pub(super) fn new(actor: &Arc<Actor<R>>, request: Request) -> Self {
        Self::with(Ticket::new(actor), request)
    }

    #[inline]
    pub(super) fn with(ticket: Ticket<R>, request: Request) -> Self {
        Self { ticket, stage: Stage::Unsent(request), sent: None, alarm: Alarm::new() }
    }

    /// The outcome of a request that a working broker answers at once.
    pub(super) async fn answer(&mut self) -> Response {
        poll_fn(|cx| self.poll_answer(cx)).await
    }

    pub(super) fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Response> {
        const PATIENCE: Duration = Duration::from_secs(30);
        self.poll_within(cx, PATIENCE).map(|outcome| outcome.unwrap_or(Err(AskError::BrokerLost)))
    }

    /// Its message, until that is sent.
    pub(super) fn outgoing(&mut self) -> Option<&mut Outgoing> {
        if let Stage::Unsent(Request::Send(outgoing)) = &mut self.stage {
            Some(outgoing)
        } else {
            None
        }
    }

    /// Sends it with no task to wake.
    pub(super) fn send_now(&mut self) {
        let now = *self.sent.insert(clock::now::<R>());
        if let Poll::Ready(outcome) = self.poll(now, Waker::noop()) {
            self.stage = Stage::Settled(Box::new(outcome));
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
        self.poll_deadline(cx, sent + limit)
    }

    fn poll_deadline(&mut self, cx: &mut Context<'_>, due: Instant) -> Poll<Option<Response>> {
        let now = clock::now::<R>();
        if now < due {
            self.alarm.wake_by(cx, now, due);
            return Poll::Pending;
        }
        if let Poll::Ready(outcome) = self.poll(now, cx.waker()) {
            return Poll::Ready(Some(outcome));
        }
        self.ticket.withdraw();
        Poll::Ready(None)
    }

    /// The next outcome, however long that takes.
    pub(super) fn poll_now(&mut self, waker: &Waker) -> Poll<Response> {
        self.poll(clock::now::<R>(), waker)
    }

    #[inline(always)]
    fn poll(&mut self, now: Instant, waker: &Waker) -> Poll<Response> {
        let outcome = match &mut self.stage {
            Stage::Sent => return self.ticket.poll(now, None, waker),
            Stage::Unsent(request) => self.ticket.poll(now, Some(request), waker),
            Stage::Settled(outcome) => {
                Poll::Ready(mem::replace(&mut **outcome, Err(AskError::Closed)))
            }
        };
        self.stage = Stage::Sent;
        outcome
    }
}
