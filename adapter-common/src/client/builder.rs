//! Setting up a session on a broker.

use std::ffi::OsString;
use std::marker::PhantomData;
use std::time::Duration;

use unwedge_core::DEFAULT_ASK_TIMEOUT;
use unwedge_protocol::client::Config;
use uuid::Uuid;

use super::connector::Connector;
use super::driver::Driver;
use super::error::ConnectError;
use super::start::BrokerCommand;
use crate::ask::Session;
use crate::clock;
use crate::runtime::Runtime;
use crate::settings::Settings;

impl<R: Runtime> Session<R> {
    /// Joins the running broker that the [environment](Settings::place) leads to, under this name.
    ///
    /// ```no_run
    /// # use unwedge_tokio::*; async fn example() -> Result<(), Box<dyn std::error::Error>> {
    /// let planner = Session::connect("planner").await?;
    /// let reply = planner.ask("worker", "are the tests green?").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// This never starts a broker: for that, see [`SessionBuilder::broker_command`].
    ///
    /// # When the broker is lost
    ///
    /// Open asks fail with `AskError::BrokerLost`, and so do new ones until the session is back. It
    /// reconnects by itself, with backoff and under the same id. It then reclaims its slots, and
    /// queues again for those that it was waiting for.
    ///
    /// It also declares its waits again, trying for up to 30 s while the other side is not back.
    /// Such a wait is for the same id as before, and never for a newcomer with that name.
    ///
    /// The timeout of an ask or an acquire runs on this process's clock, so it fires even if the
    /// broker is frozen. A request that takes no timeout gives up after 30 s.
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
            pid: std::process::id(),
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
    pid: u32,
    one_shot: bool,
    read_receipts: bool,
    ask_timeout: Option<Duration>,
    broker_command: Option<BrokerCommand>,
    runtime: PhantomData<R>,
}

impl<R: Runtime> SessionBuilder<R> {
    /// The name by which others reach it. It also gets the mail that was queued for an earlier
    /// session with this name and working folder.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// A lasting id in place of a random one. If another session is connected with this id, the
    /// broker closes that session. A [one-shot](Self::one_shot) client ignores this.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// What lists show as its model.
    pub fn model(self, model: impl Into<String>) -> Self {
        Self { model: model.into(), ..self }
    }

    /// Internal: for `unwedge bridge`. The process that lists show for it, in place of this one.
    #[doc(hidden)]
    pub fn pid(self, pid: u32) -> Self {
        Self { pid, ..self }
    }

    /// Makes it a one-shot client, like `unwedge ask`. It is in nobody's list, its name is only a
    /// label, the broker chooses its id, it keeps no mailbox, and it reconnects only while it has a
    /// claim on a slot.
    pub fn one_shot(self) -> Self {
        Self { one_shot: true, ..self }
    }

    /// Has it tell the broker when it reads an ask, so that the graph can show which are unread.
    /// That costs a frame for each.
    pub fn read_receipts(self) -> Self {
        Self { read_receipts: true, ..self }
    }

    /// The timeout of its asks and claims, unless they set one. The default is
    /// [`Settings::ask_timeout`], or else 10 minutes.
    ///
    /// `None` is no limit.
    pub fn ask_timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { ask_timeout: Some(timeout.into().unwrap_or(Duration::MAX)), ..self }
    }

    /// Starts a broker with this command whenever none answers, usually `"unwedge"` and
    /// `["broker", "--auto"]`. No broker is started for a place that is only a socket.
    ///
    /// The command runs fully detached, with its folder in `UNWEDGE_DIR` and its stderr in
    /// `broker.log` there. It serves everyone, so it does not inherit `UNWEDGE_ASK_TIMEOUT`.
    pub fn broker_command(
        self,
        program: impl Into<OsString>,
        args: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let command = BrokerCommand {
            program: program.into(),
            args: args.into_iter().map(Into::into).collect(),
        };
        Self { broker_command: Some(command), ..self }
    }

    /// Connects and registers, within 10 s. From then on, the session has an async task on the
    /// runtime.
    pub async fn connect(self) -> Result<Session<R>, ConnectError> {
        let id = match self.id {
            Some(id) if !self.one_shot => id,
            _ => Uuid::new_v4().to_string(),
        };
        let config = Config {
            id,
            name: self.name,
            scope: self.settings.scope(),
            one_shot: self.one_shot,
            cwd: self.settings.working_folder().to_string_lossy().into(),
            model: self.model,
            pid: self.pid,
            started_ms: clock::now_with_date::<R>().unix_ms,
            status: None,
            read_receipts: self.read_receipts,
            prefix: Uuid::new_v4().simple().to_string(),
        };
        let ask_timeout =
            self.ask_timeout.or_else(|| self.settings.ask_timeout()).unwrap_or(DEFAULT_ASK_TIMEOUT);

        let connector = Connector::new(self.settings.place()?, self.broker_command);
        let link = Driver::<R>::start(config, connector).await?;
        Ok(Session::new(link, ask_timeout))
    }
}
