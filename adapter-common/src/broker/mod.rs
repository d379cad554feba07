//! The broker: the I/O for the protocol's `Router`, which makes the decisions.
//!
//! One async task owns the router and serves every connection, so the router needs no lock. The
//! router's disk jobs run on threads of their own, so that a slow write does not hold up that task.
//!
//! | Part | Owns |
//! | --- | --- |
//! | [`Server`] | The router, and the async task's loop |
//! | [`ready::ReadyQueue`] | The list of what has woken that task |
//! | [`acceptor::Acceptor`] | The listener, and which clients are let in |
//! | [`sockets::Sockets`] | The clients' connections |
//! | [`workers::Workers`] | The disk threads, which carry out the router's [`jobs`] |
//! | [`FolderLock`] | The right to the folder: its locks, the pid file and the socket's file |
//! | [`check_timer::CheckTimer`] | When to check that those files have not been deleted |
//!
//! [`restore`] reads the folder when a broker starts, and [`handover`] leaves it ready for the next.

mod acceptor;
mod batch;
mod check_timer;
mod error;
mod files;
mod folder_lock;
mod handover;
mod jobs;
mod ready;
mod restore;
mod server;
mod sockets;
mod workers;

use std::future::poll_fn;
use std::marker::PhantomData;
use std::time::Duration;

use unwedge_core::DEFAULT_ASK_TIMEOUT;
use unwedge_protocol::broker::{Config, Router};

pub use self::error::BindError;
use self::folder_lock::FolderLock;
use self::server::Server;
use crate::clock;
use crate::place::Place;
use crate::runtime::Runtime;
use crate::settings::Settings;

/// How long pi-intercom's broker goes on with no session. [`BrokerBuilder::pi_defaults`] copies it.
const PI_IDLE_EXIT: Duration = Duration::from_secs(5);

/// A broker that listens, and serves its clients while [`run`](Self::run) is polled.
///
/// It accepts only processes of its own user. Dropping it stops it: that removes its socket, leaves
/// the mail that has not been acknowledged for the next broker, and blocks until its disk writes
/// are done.
#[doc = example!(start)]
/// # let (folder, spawn) = (tempfile::tempdir()?, $spawn);
/// let place = Place::in_folder(&folder);
/// spawn(Broker::bind(place.clone()).await?.run()); // Your runtime's `spawn`.
///
/// let parent = Session::builder(place.clone()).name("parent").connect().await?;
/// let child = Session::builder(place).name("child").connect().await?;
/// let _waiting = parent.wait_for("child").await?;
/// assert!(child.ask("parent", "may I?").await.is_err());
/// child.send("parent", "done").await?;
/// assert_eq!(parent.recv().await.unwrap().text(), "done");
#[doc = example!(end)]
#[derive(Debug)]
pub struct Broker<R: Runtime> {
    server: Server<R>,
    place: Place,
}

impl<R: Runtime> Broker<R> {
    /// Takes the folder that `settings` names (a [`Place`] will do), and listens there.
    pub async fn bind(settings: impl Into<Settings>) -> Result<Self, BindError> {
        Self::builder(settings).bind().await
    }

    /// As [`bind`](Self::bind), with more to choose.
    pub fn builder(settings: impl Into<Settings>) -> BrokerBuilder<R> {
        BrokerBuilder {
            settings: settings.into(),
            ask_timeout: None,
            idle_exit: None,
            pi_defaults: false,
            runtime: PhantomData,
        }
    }

    /// Where it listens.
    pub fn place(&self) -> &Place {
        &self.place
    }

    /// Serves every client, in this one async task.
    ///
    /// If its socket, lock file, pid file or whole folder is deleted, it puts them back: on Linux
    /// after 0.1 s, and elsewhere within a second. The senders of mail that went with the folder
    /// are told. Only a broker that has no session and is waiting to exit leaves its folder
    /// deleted.
    ///
    /// It returns in two cases. The first is [`BrokerBuilder::exit_when_idle`]. The second is that
    /// another broker has taken the folder before the deleted files could be put back. The mail
    /// that still has a file is then handed over to that broker, and the sessions reconnect to it.
    pub async fn run(mut self) {
        poll_fn(|cx| self.server.poll(cx)).await;
    }
}

impl<R: Runtime> Drop for Broker<R> {
    fn drop(&mut self) {
        self.server.stop();
    }
}

/// The options of a broker, from [`Broker::builder`].
#[doc = example!(start)]
/// # let folder = tempfile::tempdir()?;
/// let builder = Broker::builder(Place::in_folder(&folder)).exit_when_idle(Duration::from_millis(10));
/// builder.bind().await?.run().await;
#[doc = example!(end)]
#[derive(Debug)]
#[must_use]
pub struct BrokerBuilder<R: Runtime> {
    settings: Settings,
    ask_timeout: Option<Duration>,
    idle_exit: Option<Duration>,
    pi_defaults: bool,
    runtime: PhantomData<R>,
}

impl<R: Runtime> BrokerBuilder<R> {
    /// The timeout for asks that do not name their own, which pi's asks never do. The default is
    /// [`Settings::ask_timeout`], or else 10 minutes.
    pub fn ask_timeout(self, timeout: Duration) -> Self {
        Self { ask_timeout: Some(timeout), ..self }
    }

    /// Makes [`Broker::run`] return once no session has been connected for this long.
    pub fn exit_when_idle(self, after: Duration) -> Self {
        Self { idle_exit: Some(after), ..self }
    }

    /// Takes pi-intercom's defaults: its folder, its exit after 5 idle seconds, its rate limit and
    /// its pending-ask files.
    pub fn pi_defaults(self) -> Self {
        Self { pi_defaults: true, ..self }
    }

    /// Takes the folder, reads back what is stored there, and listens.
    pub async fn bind(self) -> Result<Broker<R>, BindError> {
        let place =
            if self.pi_defaults { self.settings.pi_place()? } else { self.settings.place()? };
        let folder = place.folder().ok_or(BindError::NoFolder)?;
        let config = self.router_config();

        place.prepare()?;
        let (lock, listener) = FolderLock::acquire::<R>(&place, folder).await?;
        if let Some(former) = self.settings.folder_displaced_by(folder) {
            handover::fetch_mail_from(&former, folder);
        }

        let mut router = Router::new(clock::now_with_date::<R>(), config);
        restore::restore_folder::<R>(folder, &mut router);
        Ok(Broker { server: Server::new(router, lock, listener), place })
    }

    fn router_config(&self) -> Config {
        let ask_timeout = match self.ask_timeout {
            Some(timeout) => Some(timeout),
            None if self.pi_defaults => self.settings.pi_ask_timeout(),
            None => self.settings.ask_timeout(),
        };
        let idle_exit = match self.idle_exit {
            None if self.pi_defaults => Some(PI_IDLE_EXIT),
            chosen => chosen,
        };
        let receipt_timeout = self.settings.receipt_timeout();

        Config {
            ask_timeout: ask_timeout.unwrap_or(DEFAULT_ASK_TIMEOUT),
            idle_exit,
            receipt_timeout: receipt_timeout.unwrap_or(Config::default().receipt_timeout),
            pi: self.pi_defaults,
            pid: std::process::id(),
            seed: uuid::Uuid::new_v4().into_bytes(),
        }
    }
}
