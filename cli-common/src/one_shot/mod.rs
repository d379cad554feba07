//! The one-shot client with which `unwedge ask`, `send` and `lock` join the broker.
//!
//! A one-shot client is unlisted and has no mailbox. It usually acts for a *parent*: a session that
//! is blocked until the command ends, such as an agent that runs the command in its shell tool.
//!
//! | Module | Job |
//! | --- | --- |
//! | this one | Connects under the right name and within the command's timeout, and disconnects |
//! | `parents` | Works out who the parents are, and declares their waits |
//! | `background` | Tells whether the command is a background job, for which nobody waits |

mod background;
mod parents;

use std::time::{Duration, Instant};

use tokio::time::timeout;
use unwedge_tokio::{AskError, ConnectError, DEFAULT_ASK_TIMEOUT, Session, Settings};

pub(crate) use self::background::distance_to_setter;
use self::parents::{Inferred, Inherited};
pub use self::parents::{ParentChoice, ParentSource, ParentWait, ParentWaits};
use crate::connect;

/// The most that joining and leaving may each add to a command's timeout. It is a guess: ample for a
/// healthy broker, and hardly noticeable to a user.
const SLACK: Duration = Duration::from_millis(250);

/// A command's timeout, which covers reading its input and joining as well as the wait itself.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    started: Instant,
    timeout: Duration,
}

impl Deadline {
    /// Starts the clock. The timeout is the `--timeout` flag, or else the configured ask timeout.
    pub fn start(flag: Option<Duration>, settings: &Settings) -> Self {
        let timeout = match flag {
            Some(timeout) => timeout,
            None => settings.ask_timeout().unwrap_or(DEFAULT_ASK_TIMEOUT),
        };
        Self { started: Instant::now(), timeout }
    }

    /// The whole timeout, as the user has given it.
    pub fn timeout(self) -> Duration {
        self.timeout
    }

    /// The time that is left for joining the broker.
    fn left_to_join(self) -> Duration {
        self.timeout.saturating_sub(self.started.elapsed())
    }

    /// The timeout for the ask or the claim that follows the join. A quick join is not deducted, so
    /// that the target of `ask --timeout 2m` is told of two minutes, and not of slightly less.
    pub fn left_to_wait(self) -> Duration {
        let deducted = self.started.elapsed().saturating_sub(SLACK);
        self.timeout.saturating_sub(deducted)
    }
}

/// Why a one-shot client could not join.
#[derive(Debug)]
pub enum JoinError {
    /// No connection could be made.
    Connect(ConnectError),
    /// The broker did not list its sessions.
    ListSessions(AskError),
    /// The wait of the session that `--parent` names could not be declared.
    NamedParent(AskError),
    /// The broker did not answer before the command's deadline.
    TimedOut,
}

/// A one-shot client that has joined.
#[derive(Debug)]
pub struct Joined {
    /// The session through which the command asks, sends or acquires.
    pub session: Session,
    /// The parents' waits for the command, which end when this is dropped.
    pub parents: ParentWaits,
}

/// A command's connection to the broker.
///
/// The caller keeps this outside the future that does the command's work. So it can still
/// [`close`](Self::close) the connection after a signal has cancelled that future.
#[derive(Debug)]
pub struct OneShot {
    settings: Settings,
    /// The name that others see, from `--as`.
    label: Option<String>,
    parent: ParentChoice,
    /// `None` before the first connection. A second connection replaces the first.
    session: Option<Session>,
}

impl OneShot {
    /// A client that has not connected yet.
    pub fn new(settings: Settings, label: Option<String>, parent: ParentChoice) -> Self {
        Self { settings, label, parent, session: None }
    }

    /// Labels the client `pid N`, if it has no label and no parent whose name others could see.
    pub fn with_pid_as_default_label(mut self) -> Self {
        let has_parent =
            matches!(self.parent, ParentChoice::Named(_)) || !self.inherited().starters.is_empty();
        if self.label.is_none() && !has_parent {
            self.label = Some(format!("pid {}", std::process::id()));
        }
        self
    }

    /// Joins for a command that will block, and declares that its parents wait for it.
    pub async fn join_to_wait(&mut self, deadline: Deadline) -> Result<Joined, JoinError> {
        match timeout(deadline.left_to_join(), self.join_with_inferred_parents()).await {
            Ok(joined) => joined,
            Err(_elapsed) => Err(JoinError::TimedOut),
        }
    }

    async fn join_with_inferred_parents(&mut self) -> Result<Joined, JoinError> {
        let mut session = self.connect_as(self.label.clone()).await?;

        let inferred = match self.parent {
            ParentChoice::None => Inferred::default(),
            ParentChoice::Named(_) | ParentChoice::Infer => {
                let inferred = parents::infer(&session, self.label.as_deref(), self.inherited());
                inferred.await.map_err(JoinError::ListSessions)?
            }
        };

        // Others see an unlabelled command under its parent's name. A background job has no parent,
        // so it takes the name of the session that has started it.
        if self.label.is_none() && inferred.starter_of_job.is_some() {
            session = self.connect_as(inferred.starter_of_job.clone()).await?;
        }

        let mut parents = self.declare_named_parent(&session).await?;
        parents.declare_inferred(&session, &inferred).await;
        Ok(Joined { session, parents })
    }

    /// Joins for a `send`. A send holds nobody up, so only `--parent` gives it a parent. Without a
    /// label, it takes the name of the session that has started it.
    pub async fn join_to_send(&mut self) -> Result<Joined, JoinError> {
        let mut session = self.connect_as(self.label.clone()).await?;

        let starters = self.inherited().starters;
        if self.label.is_none() && !starters.is_empty() {
            let name = parents::starter_name(&session, &starters).await;
            if let Some(name) = name.map_err(JoinError::ListSessions)? {
                session = self.connect_as(Some(name)).await?;
            }
        }

        let parents = self.declare_named_parent(&session).await?;
        Ok(Joined { session, parents })
    }

    /// Leaves, so that our waits are gone when our caller goes on. A frozen broker delays this only
    /// briefly.
    pub async fn close(self) {
        let Some(session) = self.session else { return };
        if timeout(SLACK, session.close()).await.is_err() {
            tracing::debug!("the broker has not confirmed in time that we have left");
        }
    }

    /// Keeps the connection open until this process exits, and never tells the broker that we leave.
    pub(crate) fn leak_connection(&mut self) {
        std::mem::forget(self.session.take());
    }

    /// What the environment says about the parents, unless a flag overrides the environment.
    fn inherited(&self) -> Inherited {
        match self.parent {
            ParentChoice::Infer => Inherited::from_env(&self.settings),
            ParentChoice::Named(_) | ParentChoice::None => Inherited::default(),
        }
    }

    /// Connects with this name, in place of any earlier connection. A name is fixed when a session
    /// connects, so taking one that was learnt from the broker needs a second connection.
    async fn connect_as(&mut self, name: Option<String>) -> Result<Session, JoinError> {
        // Each of our waits sets its own timeout. Giving a default here keeps the builder from
        // reading `UNWEDGE_ASK_TIMEOUT`, and so from warning about a bad value a second time.
        let mut builder = connect::session(&self.settings).one_shot().ask_timeout(Duration::ZERO);
        if let Some(name) = name {
            builder = builder.name(name);
        }

        let session = builder.connect().await.map_err(JoinError::Connect)?;
        self.session = Some(session.clone());
        Ok(session)
    }

    async fn declare_named_parent(&self, session: &Session) -> Result<ParentWaits, JoinError> {
        let mut parents = ParentWaits::default();
        if let ParentChoice::Named(name) = &self.parent {
            parents.declare_named(session, name).await.map_err(JoinError::NamedParent)?;
        }
        Ok(parents)
    }
}
