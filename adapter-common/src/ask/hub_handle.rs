//! `Hub`, the public handle on the in-process hub. It adds a runtime's clock to [`super::hub`].

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use unwedge_core::{DEFAULT_ASK_TIMEOUT, Graph};
use uuid::Uuid;

use super::hub::{JoinError, SharedHub};
use super::{NO_TIMEOUT, Session};
use crate::clock;
use crate::runtime::Runtime;

/// A group of sessions in one process. It needs no broker, socket or background task.
///
/// Clones are handles on the same hub, and its sessions keep it alive. Unlike a broker, it holds
/// each name at most once, has no [calls](crate::Call), and keeps no mail for those who have left:
/// the senders of what a session left unread are told through [`Session::undelivered`]. A session that
/// does not read has its senders refused once its inbox holds 65,536 messages or 64 MiB.
#[doc = example!(start)]
/// let hub = Hub::new();
/// let (planner, worker) = (hub.join("planner")?, hub.join("worker")?);
/// planner.send("worker", "start").await?;
/// assert_eq!(worker.recv().await.unwrap().text(), "start");
#[doc = example!(end)]
#[derive(Clone, Debug)]
pub struct Hub<R: Runtime> {
    shared: Arc<SharedHub>,
    ask_timeout: Duration,
    runtime: PhantomData<R>,
}

impl<R: Runtime> Default for Hub<R> {
    fn default() -> Self {
        Self::new()
    }
}

impl<R: Runtime> Hub<R> {
    /// A hub with no sessions.
    pub fn new() -> Self {
        Self { shared: Arc::default(), ask_timeout: DEFAULT_ASK_TIMEOUT, runtime: PhantomData }
    }

    /// Sets the timeout of asks and claims that set none: a `Duration`, or an `Option` in which
    /// `None` is no limit. The default is 10 minutes.
    ///
    /// It holds for the sessions that join through this handle and its later clones.
    #[must_use]
    pub fn ask_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.ask_timeout = timeout.into().unwrap_or(NO_TIMEOUT);
        self
    }

    /// Adds a session. Others reach it by this name, in any letter case.
    pub fn join(&self, name: impl AsRef<str>) -> Result<Session<R>, JoinError> {
        let id = Uuid::new_v4().to_string();
        let link = self.shared.join(id, name.as_ref(), clock::now::<R>)?;
        Ok(Session::new(Arc::new(link), self.ask_timeout))
    }

    /// Who waits for whom, now.
    pub fn graph(&self) -> Graph {
        self.shared.graph(clock::now::<R>())
    }

    /// Closes every session: open asks end with `AskError::Closed`, and nobody can join.
    pub fn close(&self) {
        self.shared.close(clock::now::<R>());
    }
}
