//! A conversation's connection to the broker.
//!
//! The session connects in the background, and keeps trying, so that the user's own tools work
//! while no broker can be reached.

use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout_at};
use unwedge_cli_common::agent;
use unwedge_cli_common::connect;
use unwedge_tokio::{ConnectError, Session, Settings, WaitGuard};

use super::name::{DefaultName, Name};

/// The pause after finding no broker at the socket, which costs nothing to try again.
const SHORT_RETRY_PAUSE: Duration = Duration::from_secs(1);
/// The pause after any other failure, as each attempt may start a broker that fails again.
const LONG_RETRY_PAUSE: Duration = Duration::from_secs(30);

/// A session that may not have connected yet.
#[derive(Debug)]
pub struct BrokerAccess {
    /// The session's id. It is chosen here, since tools are given it even if no broker answers.
    id: String,
    settings: Settings,
    created: Instant,
    state: watch::Sender<State>,
    /// Cuts short the pause between two attempts to connect.
    retry_now: Notify,
}

#[derive(Debug)]
enum State {
    /// The first attempt to connect is under way.
    Connecting,
    /// The latest attempt has failed, for this reason.
    Failed(String),
    /// This state is final, since a session reconnects by itself.
    Connected(Session),
}

/// The result of [`BrokerAccess::connect`].
#[derive(Debug)]
pub struct Connected {
    pub session: Session,
    /// The parent's wait for the session, which lasts until this is dropped.
    _parent_wait: Option<WaitGuard>,
}

impl BrokerAccess {
    pub fn new(settings: Settings, id: String) -> Self {
        Self {
            id,
            settings,
            created: Instant::now(),
            state: watch::Sender::new(State::Connecting),
            retry_now: Notify::new(),
        }
    }

    /// The session's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Tries until the session has connected, and declares that `parent_call` waits for it.
    pub async fn connect(
        &self,
        name: &Name,
        ask_timeout: Option<Duration>,
        parent_call: Option<String>,
    ) -> Connected {
        let session = loop {
            let attempt = match name {
                Name::Given(name) => self.register(name, ask_timeout).await,
                Name::Default(name) => self.register_with_free_name(name, ask_timeout).await,
            };
            match attempt {
                Ok(session) => break session,
                Err(error) => self.pause_after(&error).await,
            }
        };

        // The parent's wait is declared before tool calls get the session, so that the agent's very
        // first ask is checked against it.
        let mut parent_wait = None;
        if let Some(call) = parent_call {
            match session.awaited_by_call(call).await {
                Ok(wait) => parent_wait = Some(wait),
                // For example, the parent's `Call` has ended already. The session works all the
                // same.
                Err(error) => tracing::debug!("cannot declare the parent's wait: {error}"),
            }
        }
        self.state.send_replace(State::Connected(session.clone()));
        Connected { session, _parent_wait: parent_wait }
    }

    /// Records a failed attempt, and waits until the next one is due.
    async fn pause_after(&self, error: &ConnectError) {
        let previous = self.state.send_replace(State::Failed(error.to_string()));
        if matches!(previous, State::Connecting) {
            tracing::warn!("{error}; serving tools, and asks once a broker answers");
        }

        let pause = match error {
            ConnectError::NoBroker { .. } => SHORT_RETRY_PAUSE,
            _ => LONG_RETRY_PAUSE,
        };
        tokio::select! {
            biased;
            () = self.retry_now.notified() => {}
            () = sleep(pause) => {}
        }
    }

    async fn register(
        &self,
        name: &str,
        ask_timeout: Option<Duration>,
    ) -> Result<Session, ConnectError> {
        let mut builder =
            connect::session(&self.settings).id(&self.id).name(name).model(agent::MCP_MODEL);
        if let Some(timeout) = ask_timeout {
            builder = builder.ask_timeout(timeout);
        }
        // Read receipts let `unwedge graph` show which asks the agent has not read yet.
        builder.read_receipts().connect().await
    }

    async fn register_with_free_name(
        &self,
        name: &DefaultName,
        ask_timeout: Option<Duration>,
    ) -> Result<Session, ConnectError> {
        // A list that cannot be fetched counts as empty. At worst, two sessions then share a name.
        let observer = connect::observer(&self.settings).await?;
        let mut sessions = observer.sessions().await.unwrap_or_default();
        observer.close().await;

        loop {
            let chosen = name.first_free(&sessions);
            let session = self.register(&chosen, ask_timeout).await?;

            // Another window may have chosen the same name just now. The broker lists sessions
            // oldest first, so both agree that the first in the list keeps the name. The other
            // tries again with the next free name.
            sessions = session.sessions().await.unwrap_or_default();
            let first = sessions.iter().find(|info| connect::is_named(info.peer(), &chosen));
            if first.is_none_or(|info| info.peer().id() == self.id) {
                return Ok(session);
            }
            session.close().await;
        }
    }

    /// Waits until the first attempt to connect has ended, or this link is `max_age` old. The time
    /// counts from the link's creation, so that a broker that hangs delays only the first requests.
    pub async fn wait_for_first_attempt(&self, max_age: Duration) {
        let mut states = self.state.subscribe();
        let attempted = states.wait_for(|state| !matches!(state, State::Connecting));
        if timeout_at(self.created + max_age, attempted).await.is_err() {
            tracing::debug!("going on before the broker has answered");
        }
    }

    /// The session, if it has connected.
    pub fn connected(&self) -> Option<Session> {
        match &*self.state.borrow() {
            State::Connected(session) => Some(session.clone()),
            State::Connecting | State::Failed(_) => None,
        }
    }

    /// The session. If it has not connected, this has another attempt made at once, and waits for
    /// that until `deadline`. The error is for the model.
    pub async fn session(&self, deadline: Instant) -> Result<Session, String> {
        let mut states = self.state.subscribe();
        if self.connected().is_none() {
            self.retry_now.notify_one();
            if timeout_at(deadline, states.changed()).await.is_err() {
                tracing::debug!("an attempt to connect has outlasted a tool call");
            }
        }

        match &*states.borrow() {
            State::Connected(session) => Ok(session.clone()),
            State::Failed(reason) => Err(describe_unreachable(reason)),
            State::Connecting => Err(self.describe_timeout()),
        }
    }

    /// The error for the model when the broker has not answered in time.
    pub fn describe_timeout(&self) -> String {
        describe_unreachable(&format!("it does not answer{}", connect::broker_hint(&self.settings)))
    }

    /// Leaves the broker.
    pub async fn close(&self) {
        if let Some(session) = self.connected() {
            session.close().await;
        }
    }
}

fn describe_unreachable(reason: &str) -> String {
    format!("The broker cannot be reached: {reason}. Other tools still work; try again later.")
}
