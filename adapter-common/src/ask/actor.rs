//! `Actor`, the session or task in whose name requests are made.

use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Poll, Waker};

use unwedge_core::TaskKind;
use unwedge_core::session::{Request, Token};

use super::link::Link;
use super::request::{PendingRequest, RequestHandle};
use crate::clock;
use crate::runtime::Runtime;

/// A session, or one of its tasks.
///
/// Every `Session` and every request holds an `Arc` of its actor, and reference counts decide when
/// things end. A task ends with the last actor that holds its request. The session leaves with the
/// last actor that holds its [`Membership`].
#[derive(Debug)]
pub(super) struct Actor<R: Runtime> {
    link: Arc<dyn Link>,
    /// The request that keeps the task open. It is `None` for the session itself.
    task: Option<Arc<RequestHandle<R>>>,
    /// It is `None` if this actor's requests are not to keep the session from leaving.
    membership: Option<Arc<Membership<R>>>,
}

impl<R: Runtime> Actor<R> {
    /// The actor of a new session.
    pub(super) fn for_session(link: Arc<dyn Link>) -> Arc<Self> {
        let membership = Membership { link: link.clone(), runtime: PhantomData };
        Arc::new(Self { link, task: None, membership: Some(Arc::new(membership)) })
    }

    /// The same session or task, for requests that do not keep the session from leaving.
    pub(super) fn without_membership(&self) -> Arc<Self> {
        Arc::new(Self { link: self.link.clone(), task: self.task.clone(), membership: None })
    }

    /// Begins a task, which shares this actor's membership.
    ///
    /// `parent` is this same session or task [without membership](Self::without_membership), and the
    /// task's request is made in its name. Each ask of the task keeps that request alive. If the
    /// request held a membership, such an ask would keep the session from leaving.
    pub(super) fn begin_task(&self, parent: &Arc<Self>, kind: TaskKind) -> Arc<Self> {
        let mut request = PendingRequest::new(parent, Request::Task(kind));
        // The first poll submits the request. A task that has begun stays `Pending` while it lasts.
        if let Poll::Ready(Err(error)) = request.poll_untimed(Waker::noop()) {
            // The hub is at its limit of tasks, or the session is closed. Each request in the task
            // will be refused for the same reason, which is how the user hears of it.
            tracing::debug!("a task could not begin: {error}");
        }
        Arc::new(Self {
            link: self.link.clone(),
            task: Some(Arc::new(request.handle)),
            membership: self.membership.clone(),
        })
    }

    #[inline]
    pub(super) fn link(&self) -> &Arc<dyn Link> {
        &self.link
    }

    /// The token of the task, or `None` for the session itself.
    #[inline]
    pub(super) fn task_token(&self) -> Option<Token> {
        self.task.as_ref().map(|task| task.token())
    }
}

/// Makes the session leave when it is dropped.
#[derive(Debug)]
struct Membership<R: Runtime> {
    link: Arc<dyn Link>,
    runtime: PhantomData<R>,
}

impl<R: Runtime> Drop for Membership<R> {
    fn drop(&mut self) {
        self.link.close(clock::now::<R>());
    }
}
