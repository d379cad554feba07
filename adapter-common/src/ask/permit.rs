//! `Acquire`, the future of a slot, and `Permit`, which holds the slot.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use unwedge_core::Pool;
use unwedge_core::session::{Answer, AskError, Request, into_error};

use super::NO_TIMEOUT;
use super::actor::Actor;
use super::request::{PendingRequest, RequestHandle};
use crate::runtime::Runtime;

/// A claim on a slot, from [`Session::acquire`](crate::Session::acquire): a future of the permit.
///
/// It joins the queue when it is first polled. Dropping it leaves the queue, or frees a slot that has
/// been granted meanwhile. If the broker is lost, it queues again on the next connection, within the
/// same timeout.
#[derive(Debug)]
#[must_use = "a slot is claimed only when this is awaited"]
pub struct Acquire<R: Runtime> {
    /// It is `None` once the future has completed.
    claim: Option<Claim<R>>,
}

#[derive(Debug)]
struct Claim<R: Runtime> {
    stage: Stage<R>,
    options: ClaimOptions,
}

#[derive(Debug)]
enum Stage<R: Runtime> {
    Unsent(RequestHandle<R>),
    /// The request is boxed to keep the future small, which makes taking a free slot faster.
    Sent(Box<PendingRequest<R>>),
}

/// What a claim is for. A permit keeps these, so that it can claim the slot again.
#[derive(Clone, Debug)]
pub(super) struct ClaimOptions {
    pub(super) pool: Pool,
    pub(super) timeout: Duration,
}

impl<R: Runtime> Acquire<R> {
    pub(super) fn new(actor: &Arc<Actor<R>>, options: ClaimOptions) -> Self {
        let stage = Stage::Unsent(RequestHandle::new(actor));
        Self { claim: Some(Claim { stage, options }) }
    }

    /// Sets how long to wait for the slot: a `Duration`, or an `Option` in which `None` is no limit.
    /// It has no effect once this has been polled.
    ///
    /// The time includes the round trip to a broker, so a very short timeout can miss a free slot. To
    /// take a slot only if one is free, use [`try_acquire`](crate::Session::try_acquire).
    pub fn timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        if let Some(Claim { stage: Stage::Unsent(_), options }) = &mut self.claim {
            options.timeout = timeout.into().unwrap_or(NO_TIMEOUT);
        }
        self
    }

    /// Has it wait for as long as that takes. A deadlock is still refused. It is short for
    /// `timeout(None)`.
    pub fn no_timeout(self) -> Self {
        self.timeout(None)
    }
}

impl<R: Runtime> Future for Acquire<R> {
    type Output = Result<Permit<R>, AskError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let Some(Claim { stage, options }) = this.claim.take() else {
            // The future has been polled again after it completed.
            return Poll::Ready(Err(AskError::Closed));
        };

        let mut request = match stage {
            Stage::Unsent(mut handle) => {
                if handle.try_take_free_slot(&options.pool) {
                    return Poll::Ready(Ok(Permit::new(handle, options)));
                }
                let request = Request::Acquire(options.pool.clone(), Some(options.timeout));
                Box::new(PendingRequest::with_handle(handle, request))
            }
            Stage::Sent(request) => request,
        };

        let Poll::Ready(response) = request.poll_with_timeout(cx, options.timeout) else {
            this.claim = Some(Claim { stage: Stage::Sent(request), options });
            return Poll::Pending;
        };

        // An error can mean that the slot was granted and lost between two polls. A broker's client
        // keeps such a claim until it is withdrawn.
        request.handle.withdraw_on_drop();
        Poll::Ready(match response {
            Some(Ok(Answer::Granted)) => Ok(Permit::new(request.handle, options)),
            // Either our own timer or the ledger's can be the first to notice the deadline.
            None | Some(Err(AskError::TimedOut { .. })) => {
                Err(AskError::timed_out(options.timeout, Some(options.pool)))
            }
            Some(other) => Err(into_error(other)),
        })
    }
}

/// One slot of a pool. The slot is freed when this is dropped, or when its session is
/// [closed](crate::Session::close). Until then, the permit keeps its session and its task from ending.
///
/// A permit outlasts a lost connection and a crash of the broker: the session reconnects and reclaims
/// the slot. If that fails, [`lost`](Self::lost) tells.
#[derive(Debug)]
#[must_use = "the slot is freed when this is dropped"]
pub struct Permit<R: Runtime> {
    handle: RequestHandle<R>,
    options: ClaimOptions,
    /// Why the slot was lost. The link tells that only once, and `lost` may be asked again.
    loss: Option<Box<AskError>>,
}

impl<R: Runtime> Permit<R> {
    fn new(handle: RequestHandle<R>, options: ClaimOptions) -> Self {
        Self { handle, options, loss: None }
    }

    /// Takes a slot if one is free, and does not queue.
    pub(super) async fn try_acquire(
        actor: &Arc<Actor<R>>,
        options: ClaimOptions,
    ) -> Result<Option<Self>, AskError> {
        let mut request = PendingRequest::new(actor, Request::Acquire(options.pool.clone(), None));
        let response = request.quick_response().await;

        // An error can mean that the slot was granted and lost between two polls. A broker's client
        // keeps such a claim until it is withdrawn.
        request.handle.withdraw_on_drop();
        match response {
            Ok(Answer::Granted) => Ok(Some(Self::new(request.handle, options))),
            // Both links report "no slot is free" as a timeout: see `Request::Acquire`.
            Err(AskError::TimedOut { .. }) => Ok(None),
            other => Err(into_error(other)),
        }
    }

    /// A descriptor that keeps the slot held after this process's death, for as long as another
    /// process has it open. It is `None` unless the session has a lease with a broker on this machine.
    #[doc(hidden)]
    pub fn lease(&self) -> Option<crate::os::Handle> {
        self.handle.link().lease()
    }

    /// The pool that the slot belongs to.
    pub fn pool(&self) -> &Pool {
        &self.options.pool
    }

    /// Frees the slot, awaits `work`, and then queues for a slot again, with the same timeout.
    /// This is how to wait for a session that may need the slot.
    ///
    /// The work's output is returned even if the slot cannot be acquired again.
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
        let reacquire = Acquire::new(self.handle.actor(), self.options.clone());
        drop(self);

        let output = work.await;
        let permit = reacquire.await;
        (output, permit)
    }

    /// Waits until the slot is no longer this session's, and tells why: the session has closed, or
    /// the broker was lost and the slot could not be reclaimed. Race it against the work. Cancel-safe.
    ///
    /// A holder on the broker's machine keeps its slot while there is no broker, and loses it if the
    /// next broker does not give it back. A holder elsewhere, or one that cannot write to the broker's
    /// folder, also loses it within 2.5 s of last hearing from a broker. A broker reserves the slot
    /// for 3 s, which leaves such a holder half a second to stop before the slot passes on.
    pub async fn lost(&mut self) -> AskError {
        poll_fn(|cx| self.poll_lost(cx.waker())).await
    }

    /// Whether [`lost`](Self::lost) would return at once.
    pub fn is_lost(&mut self) -> bool {
        self.poll_lost(Waker::noop()).is_ready()
    }

    fn poll_lost(&mut self, waker: &Waker) -> Poll<AskError> {
        if let Some(error) = &self.loss {
            return Poll::Ready(AskError::clone(error));
        }

        let error = into_error(ready!(self.handle.poll_untimed(waker)));
        // The holder may go on working until it drops the permit, so the claim ends only then.
        self.handle.withdraw_on_drop();
        self.loss = Some(Box::new(error.clone()));
        Poll::Ready(error)
    }
}
