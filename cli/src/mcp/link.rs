//! The server's session, which connects in the background so that tools never depend on a broker.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout, timeout_at};
use unwedge_tokio::{ConnectError, Session, SessionBuilder, Settings};

use crate::shared::connect;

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
    pub fn open(
        settings: &Settings,
        name: Option<String>,
        ask_timeout: Option<Duration>,
    ) -> Arc<Self> {
        let id = uuid::Uuid::new_v4().to_string();
        let name = name.unwrap_or_else(|| {
            let folder = std::env::current_dir().unwrap_or_default();
            let folder = folder.file_name().map_or("mcp".into(), |name| name.to_string_lossy());
            format!("{folder}-{}", &id[..4])
        });
        let (attempt, retry) = Default::default();
        let link = Arc::new(Self {
            id: id.clone(),
            settings: settings.clone(),
            opened: Instant::now(),
            attempt,
            retry,
        });
        let settings = settings.clone();
        tokio::spawn(link.clone().keep_trying(move || {
            let builder = connect::session(&settings).id(&id).name(&name).model("unwedge mcp");
            ask_timeout.into_iter().fold(builder, SessionBuilder::ask_timeout)
        }));
        link
    }

    async fn keep_trying(self: Arc<Self>, builder: impl Fn() -> SessionBuilder) {
        loop {
            let error = match builder().connect().await {
                Ok(session) => return drop(self.attempt.send_replace(Some(Ok(session)))),
                Err(error) => error,
            };
            if self.attempt.send_replace(Some(Err(error.to_string()))).is_none() {
                tracing::warn!("{error}; serving tools, and asks once a broker answers");
            }
            // Trying a socket costs nothing. Starting a broker that keeps failing does.
            let pause = if matches!(error, ConnectError::NoBroker { .. }) { 1 } else { 30 };
            let _ = timeout(Duration::from_secs(pause), self.retry.notified()).await;
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Waits for the first attempt, but only while the server is younger than `age`.
    pub async fn first_attempt(&self, age: Duration) {
        let mut attempts = self.attempt.subscribe();
        let _ = timeout_at(self.opened + age, attempts.wait_for(Option::is_some)).await;
    }

    pub fn connected(&self) -> Option<Session> {
        self.attempt.borrow().clone()?.ok()
    }

    /// The session, however long that takes.
    pub async fn when_connected(&self) -> Option<Session> {
        self.attempt.subscribe().wait_for(|attempt| matches!(attempt, Some(Ok(_)))).await.ok()?;
        self.connected()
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
