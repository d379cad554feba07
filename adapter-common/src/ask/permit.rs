//! The future of a slot, and the permit that holds it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use unwedge_core::Pool;

use super::error::AskError;
use super::link::{Answer, Link, Request};
use super::request::{InFlight, Ticket, failure};
use crate::runtime::Runtime;

/// A claim on a slot, from [`Session::acquire`](crate::Session::acquire): a future of the permit.
///
/// It joins the queue when it is first polled. Dropping it leaves the queue, or gives back a slot
/// that has come meanwhile.
#[derive(Debug)]
#[must_use = "a slot is claimed only when this is awaited"]
pub struct Acquire<R: Runtime> {
    /// `None` once it has ended.
    claim: Option<(Claim<R>, Pool)>,
    timeout: Duration,
}

#[derive(Debug)]
enum Claim<R: Runtime> {
    New(Ticket<R>),
    /// Boxed, so that the way to a free slot moves little.
    Made(Box<InFlight<R>>),
}

impl<R: Runtime> Acquire<R> {
    pub(super) fn new(link: &Arc<dyn Link>, pool: Pool, timeout: Duration) -> Self {
        Self { claim: Some((Claim::New(Ticket::new(link)), pool)), timeout }
    }

    /// Sets how long to wait for the slot. It has no effect once this has been polled.
    ///
    /// That includes the way to a broker and back. To wait for no holder, use
    /// [`try_acquire`](crate::Session::try_acquire).
    pub fn timeout(mut self, timeout: Duration) -> Self {
        if matches!(self.claim, Some((Claim::New(_), _))) {
            self.timeout = timeout;
        }
        self
    }
}

impl<R: Runtime> Future for Acquire<R> {
    type Output = Result<Permit<R>, AskError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { claim, timeout } = self.get_mut();
        let (taken, pool) = claim.take().ok_or(AskError::Closed)?;
        let mut request = match taken {
            Claim::New(mut ticket) => {
                if ticket.acquire_at_once(&pool) {
                    return Poll::Ready(Ok(Permit::new(ticket, pool, *timeout)));
                }
                InFlight::with(ticket, Request::Acquire(pool.clone(), Some(*timeout))).into()
            }
            Claim::Made(request) => request,
        };
        let Poll::Ready(outcome) = request.poll_within(cx, *timeout) else {
            *claim = Some((Claim::Made(request), pool));
            return Poll::Pending;
        };
        Poll::Ready(match outcome {
            Some(Ok(Answer::Granted)) => Ok(Permit::new(request.ticket, pool, *timeout)),
            None | Some(Err(AskError::TimedOut { .. })) => {
                Err(AskError::TimedOut { after: *timeout, pool: Some(pool) })
            }
            Some(other) => Err(failure(other)),
        })
    }
}

/// One slot of a pool. It is given back when this is dropped, or when its session leaves.
#[derive(Debug)]
#[must_use = "the slot is given back when this is dropped"]
pub struct Permit<R: Runtime> {
    ticket: Ticket<R>,
    pool: Pool,
    /// For acquiring it again.
    timeout: Duration,
    lost: Option<Box<AskError>>,
}

impl<R: Runtime> Permit<R> {
    pub(super) fn new(ticket: Ticket<R>, pool: Pool, timeout: Duration) -> Self {
        Self { ticket, pool, timeout, lost: None }
    }

    /// The pool that the slot belongs to.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Gives the slot back, awaits `work`, and then queues for a slot again, with the same timeout.
    /// This is how to wait for a session that may need the slot.
    ///
    /// The work's output comes back also if no slot does.
    #[doc = example!(start)]
    /// # let hub = Hub::new();
    /// # let (parent, child) = (hub.join("parent")?, hub.join("child")?);
    /// let lock = Pool::lock("db");
    /// let permit = parent.acquire(&lock).await?;
    /// let work = async {
    ///     let job = child.recv().await.unwrap();
    ///     let _permit = child.acquire(&lock).await?;
    ///     child.reply(&job, "migrated").await
    /// };
    /// let delegate = permit.release_during(parent.ask("child", "migrate"));
    /// let ((reply, permit), _) = futures_lite::future::zip(delegate, work).await;
    /// assert_eq!((reply?.text(), permit?.pool()), ("migrated", &lock));
    #[doc = example!(end)]
    pub async fn release_during<F: IntoFuture>(
        self,
        work: F,
    ) -> (F::Output, Result<Self, AskError>) {
        let again = Acquire::new(self.ticket.link(), self.pool.clone(), self.timeout);
        drop(self);
        (work.await, again.await)
    }

    /// Waits until the slot is no longer this session's, and tells why: the session has closed, or
    /// the broker was lost and the slot could not be reclaimed. Race it against the work. Cancel-safe.
    pub async fn lost(&mut self) -> AskError {
        poll_fn(|cx| self.poll_lost(cx.waker())).await
    }

    /// Whether [`lost`](Self::lost) would return at once.
    pub fn is_lost(&mut self) -> bool {
        self.poll_lost(Waker::noop()).is_ready()
    }

    fn poll_lost(&mut self, waker: &Waker) -> Poll<AskError> {
        let error = match self.lost.take() {
            Some(error) => error,
            None => failure(ready!(self.ticket.poll_now(waker))).into(),
        };
        Poll::Ready(AskError::clone(self.lost.insert(error)))
    }
}
