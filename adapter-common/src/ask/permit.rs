//! The future of a slot, and the permit that holds it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use unwedge_core::Pool;
use unwedge_core::session::{Answer, AskError, Request, failure};

use super::request::{Actor, InFlight, Ticket};
use crate::runtime::Runtime;

/// A claim on a slot, from [`Session::acquire`](crate::Session::acquire): a future of the permit.
///
/// It joins the queue when it is first polled. Dropping it leaves the queue, or gives back a slot
/// that has come meanwhile.
#[derive(Debug)]
#[must_use = "a slot is claimed only when this is awaited"]
pub struct Acquire<R: Runtime> {
    /// `None` once it has ended.
    claim: Option<(Claim<R>, Terms)>,
}

/// What a claim is for. It passes on to the permit, for acquiring the slot again.
#[derive(Clone, Debug)]
pub(super) struct Terms {
    pub(super) pool: Pool,
    pub(super) timeout: Duration,
}

#[derive(Debug)]
enum Claim<R: Runtime> {
    New(Ticket<R>),
    /// Boxed, so that the way to a free slot moves little.
    Made(Box<InFlight<R>>),
}

impl<R: Runtime> Acquire<R> {
    pub(super) fn new(actor: &Arc<Actor<R>>, terms: Terms) -> Self {
        Self { claim: Some((Claim::New(Ticket::new(actor)), terms)) }
    }

    /// Sets how long to wait for the slot. It has no effect once this has been polled.
    ///
    /// That includes the way to a broker and back. To wait for no holder, use
    /// [`try_acquire`](crate::Session::try_acquire).
    pub fn timeout(mut self, timeout: Duration) -> Self {
        if let Some((Claim::New(_), terms)) = &mut self.claim {
            terms.timeout = timeout;
        }
        self
    }

    /// Has it wait for as long as that takes. A deadlock is still refused.
    pub fn no_timeout(self) -> Self {
        self.timeout(Duration::MAX)
    }
}

impl<R: Runtime> Future for Acquire<R> {
    type Output = Result<Permit<R>, AskError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { claim } = self.get_mut();
        let (taken, terms) = claim.take().ok_or(AskError::Closed)?;
        let mut request = match taken {
            Claim::New(mut ticket) => {
                if ticket.acquire_at_once(&terms.pool) {
                    return Poll::Ready(Ok(Permit::new(ticket, terms)));
                }
                let request = Request::Acquire(terms.pool.clone(), Some(terms.timeout));
                InFlight::with(ticket, request).into()
            }
            Claim::Made(request) => request,
        };
        let Poll::Ready(outcome) = request.poll_within(cx, terms.timeout) else {
            *claim = Some((Claim::Made(request), terms));
            return Poll::Pending;
        };
        // A slot that has come and gone unseen is given back too.
        request.ticket.keep_open();
        Poll::Ready(match outcome {
            Some(Ok(Answer::Granted)) => Ok(Permit::new(request.ticket, terms)),
            None | Some(Err(AskError::TimedOut { .. })) => {
                Err(AskError::timed_out(terms.timeout, Some(terms.pool)))
            }
            Some(other) => Err(failure(other)),
        })
    }
}

/// One slot of a pool. It keeps its session and its task from ending, and is given back when it is
/// dropped, or when that session is [closed](crate::Session::close).
#[derive(Debug)]
#[must_use = "the slot is given back when this is dropped"]
pub struct Permit<R: Runtime> {
    ticket: Ticket<R>,
    terms: Terms,
    lost: Option<Box<AskError>>,
}

impl<R: Runtime> Permit<R> {
    pub(super) fn new(ticket: Ticket<R>, terms: Terms) -> Self {
        Self { ticket, terms, lost: None }
    }

    /// A descriptor that keeps the slot held after this process's death, for as long as another
    /// process has it open. Only a broker on this machine has such a thing.
    #[cfg(unix)]
    #[doc(hidden)]
    pub fn lease(&self) -> Option<std::os::fd::OwnedFd> {
        self.ticket.link().lease()
    }

    /// The pool that the slot belongs to.
    pub fn pool(&self) -> &Pool {
        &self.terms.pool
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
        let again = Acquire::new(self.ticket.actor(), self.terms.clone());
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
        // Its holder may be at work until it lets go, so the slot is given back only then.
        self.ticket.keep_open();
        Poll::Ready(AskError::clone(self.lost.insert(error)))
    }
}
