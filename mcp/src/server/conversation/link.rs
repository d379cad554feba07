//! A conversation's session, which connects in the background so that tools never depend on a broker.

use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout, timeout_at};
use unwedge_cli_common::connect;
use unwedge_tokio::{ConnectError, Session, Settings, WaitGuard};

use super::name::Name;
use crate::agent;

#[derive(Debug)]
pub struct BrokerLink {
    /// Chosen beforehand, since handlers are told it whether or not a broker has answered.
    id: String,
    settings: Settings,
    opened: Instant,
    /// The last attempt's result. Once there is a session, it reconnects by itself.
    attempt: watch::Sender<Option<Result<Session, String>>>,
    retry: Notify,
}

impl BrokerLink {
    pub fn new(settings: Settings, id: String) -> Self {
        let (attempt, retry) = Default::default();
        Self { id, settings, opened: Instant::now(), attempt, retry }
    }

    /// Tries until there is a session. The wait of the `parent` call is declared before any tool can use it.
    pub async fn connect(
        &self,
        name: &Name,
        ask_timeout: Option<Duration>,
        parent: Option<String>,
    ) -> (Session, Option<WaitGuard>) {
        let session = loop {
            let error = match self.join(name, ask_timeout).await {
                Ok(session) => break session,
                Err(error) => error,
            };
            if self.attempt.send_replace(Some(Err(error.to_string()))).is_none() {
                tracing::warn!("{error}; serving tools, and asks once a broker answers");
            }
            // Trying a socket costs nothing. Starting a broker that keeps failing does.
            let pause = if matches!(error, ConnectError::NoBroker { .. }) { 1 } else { 30 };
            let _ = timeout(Duration::from_secs(pause), self.retry.notified()).await;
        };
        let wait = match parent {
            Some(call) => session.awaited_by_call(call).await.ok(),
            None => None,
        };
        self.attempt.send_replace(Some(Ok(session.clone())));
        (session, wait)
    }

    async fn join(
        &self,
        name: &Name,
        ask_timeout: Option<Duration>,
    ) -> Result<Session, ConnectError> {
        let join_as = async |name: &str| {
            let mut builder =
                connect::session(&self.settings).id(&self.id).name(name).model(agent::MODEL);
            if let Some(timeout) = ask_timeout {
                builder = builder.ask_timeout(timeout);
            }
            builder.read_receipts().connect().await
        };
        let name = match name {
            Name::Given(name) => return join_as(name).await,
            Name::Default(name) => name,
        };
        // If the broker is lost meanwhile, the list is empty, and at worst two share a name.
        let observer = connect::observer(&self.settings).await?;
        let mut listed = observer.sessions().await.unwrap_or_default();
        observer.close().await;
        loop {
            let chosen = name.first_free(&listed);
            let session = join_as(&chosen).await?;
            // Another window may have chosen the same just now. The first to have joined keeps it.
            listed = session.sessions().await.unwrap_or_default();
            let owner = listed.iter().find(|info| connect::is_named(info.peer(), &chosen));
            if owner.is_none_or(|owner| owner.peer().id() == self.id) {
                return Ok(session);
            }
            session.close().await;
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Waits for the first attempt, but only while this link is younger than `age`.
    pub async fn first_attempt(&self, age: Duration) {
        let mut attempts = self.attempt.subscribe();
        let _ = timeout_at(self.opened + age, attempts.wait_for(Option::is_some)).await;
    }

    pub fn connected(&self) -> Option<Session> {
        self.attempt.borrow().clone()?.ok()
    }

    pub fn does_not_answer(&self) -> String {
        unreachable(&format!("it does not answer{}", connect::broker_hint(&self.settings)))
    }

    /// The session, after one more attempt if there is none yet.
    pub async fn session(&self, due: Instant) -> Result<Session, String> {
        let mut attempts = self.attempt.subscribe();
        if self.connected().is_none() {
            self.retry.notify_one();
            let _ = timeout_at(due, attempts.changed()).await;
        }
        let attempt = attempts.borrow().clone();
        attempt.ok_or_else(|| self.does_not_answer())?.map_err(|why| unreachable(&why))
    }

    pub async fn close(&self) {
        if let Some(session) = self.connected() {
            session.close().await;
        }
    }
}

fn unreachable(why: &str) -> String {
    format!("The broker cannot be reached: {why}. Other tools still work; try again later.")
}
