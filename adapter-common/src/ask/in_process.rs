//! `Hub`, the public handle on the in-process hub.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use unwedge_core::{DEFAULT_ASK_TIMEOUT, Graph};
use uuid::Uuid;

use super::Session;
use super::hub::SharedHub;
use super::members::JoinError;
use crate::clock;
use crate::runtime::Runtime;

/// A group of sessions in one process. It needs no broker, socket or background task.
///
/// Clones are handles on the same hub, and its sessions keep it alive. Unlike a broker, it holds
/// each name at most once, and keeps no mail for those who have left.
#[doc = example!(start)]
/// let hub = Hub::new();
/// let (planner, worker) = (hub.join("planner")?, hub.join("worker")?);
/// planner.send("worker", "start").await?;
/// assert_eq!(worker.recv().await.unwrap().text(), "start");
#[doc = example!(end)]
#[derive(Clone, Debug, Default)]
pub struct Hub<R: Runtime> {
    shared: Arc<SharedHub>,
    ask_timeout: Option<Duration>,
    runtime: PhantomData<R>,
}

impl<R: Runtime> Hub<R> {
    /// A hub with no sessions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the timeout of asks and claims that set none, for the sessions that join through this
    /// handle and its later clones. The default is 10 minutes, and `Duration::MAX` stands for none.
    #[must_use]
    pub fn ask_timeout(self, timeout: Duration) -> Self {
        Self { ask_timeout: Some(timeout), ..self }
    }

    /// Adds a session. Others reach it by this name, in any letter case.
    pub fn join(&self, name: impl AsRef<str>) -> Result<Session<R>, JoinError> {
        let link = self.shared.join(Uuid::new_v4().to_string(), name.as_ref(), clock::now::<R>)?;
        Ok(Session::new(Arc::new(link), self.ask_timeout.unwrap_or(DEFAULT_ASK_TIMEOUT)))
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
