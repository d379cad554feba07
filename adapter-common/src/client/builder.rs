//! Setting up a session on a broker.

use std::ffi::OsString;
use std::marker::PhantomData;
use std::time::Duration;

use unwedge_core::DEFAULT_ASK_TIMEOUT;
use unwedge_protocol::client::Config;
use uuid::Uuid;

use super::dial::Dialer;
use super::driver::Driver;
use super::error::ConnectError;
use crate::ask::Session;
use crate::clock;
use crate::runtime::Runtime;
use crate::settings::Settings;

impl<R: Runtime> Session<R> {
    /// Joins the running broker that the environment leads to, under this name.
    ///
    /// If the broker is lost, open asks fail with `AskError::BrokerLost`, and so do new ones until
    /// the session is back. It reconnects by itself, under the same id, declares its waits again,
    /// reclaims its slots and queues again for others.
    pub async fn connect(name: impl Into<String>) -> Result<Self, ConnectError> {
        Self::builder(Settings::from_env()).name(name).connect().await
    }

    /// As [`connect`](Self::connect), with more to choose. A `Place` will do for the settings.
    pub fn builder(settings: impl Into<Settings>) -> SessionBuilder<R> {
        SessionBuilder {
            settings: settings.into(),
            name: None,
            id: None,
            model: "unwedge".into(),
            one_shot: false,
            read_receipts: false,
            ask_timeout: None,
            broker_command: None,
            runtime: PhantomData,
        }
    }
}

/// The options of a session on a broker, from [`Session::builder`].
///
/// ```no_run
/// # use unwedge_tokio::*; async fn example() -> Result<(), ConnectError> {
/// let builder = Session::builder(Settings::from_env()).name("planner");
/// let planner = builder.broker_command("unwedge", ["broker", "--auto"]).connect().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use]
pub struct SessionBuilder<R: Runtime> {
    settings: Settings,
    name: Option<String>,
    id: Option<String>,
    model: String,
    one_shot: bool,
    read_receipts: bool,
    ask_timeout: Option<Duration>,
    broker_command: Option<(OsString, Vec<OsString>)>,
    runtime: PhantomData<R>,
}

impl<R: Runtime> SessionBuilder<R> {
    /// The name by which others reach it. It also gets the mail that was queued for an earlier
    /// session with this name and working folder.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// A lasting id in place of a random one. A session that is connected with it is closed.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// What lists show as its model.
    pub fn model(self, model: impl Into<String>) -> Self {
        Self { model: model.into(), ..self }
    }

    /// Makes it a passing client: it is in nobody's list, its name is only a label, the broker
    /// chooses its id, it keeps no mailbox, and it reconnects only while it has a claim on a slot.
    pub fn one_shot(self) -> Self {
        Self { one_shot: true, ..self }
    }

    /// Has it tell the broker when it reads an ask, so that the graph can show which are unread.
    /// That costs a frame for each.
    pub fn read_receipts(self) -> Self {
        Self { read_receipts: true, ..self }
    }

    /// The timeout of its asks and claims, unless they set one. The default is the settings', or 10 minutes.
    pub fn ask_timeout(self, timeout: Duration) -> Self {
        Self { ask_timeout: Some(timeout), ..self }
    }

    /// Starts a broker with this command whenever none answers, usually `"unwedge"` and
    /// `["broker", "--auto"]`. It runs fully detached, with its folder in `UNWEDGE_DIR`.
    pub fn broker_command(
        self,
        program: impl Into<OsString>,
        args: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        Self {
            broker_command: Some((program.into(), args.into_iter().map(Into::into).collect())),
            ..self
        }
    }

    /// Connects and registers, within 10 s. The session has a background task from then on.
    pub async fn connect(self) -> Result<Session<R>, ConnectError> {
        let Self { settings, name, id, model, one_shot, ask_timeout, broker_command, .. } = self;
        let config = Config {
            id: id.filter(|_| !one_shot).unwrap_or_else(|| Uuid::new_v4().to_string()),
            name,
            scope: settings.scope(),
            one_shot,
            cwd: std::env::current_dir().unwrap_or_default().to_string_lossy().into(),
            model,
            pid: std::process::id(),
            started_ms: clock::now_with_date::<R>().unix_ms,
            status: None,
            read_receipts: self.read_receipts,
            prefix: Uuid::new_v4().simple().to_string(),
        };
        let ask_timeout =
            ask_timeout.or_else(|| settings.ask_timeout()).unwrap_or(DEFAULT_ASK_TIMEOUT);
        let dialer = Dialer::new(settings.place()?, broker_command);
        Ok(Session::new(Driver::<R>::start(config, dialer).await?, ask_timeout))
    }
}
