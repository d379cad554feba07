//! The broker: the protocol's router, bound to a socket and a folder.

mod error;
pub(crate) mod files;
mod packs;
mod ready;
mod server;
mod store;
mod workers;

use std::future::poll_fn;
use std::marker::PhantomData;
use std::time::Duration;

use unwedge_core::DEFAULT_ASK_TIMEOUT;
use unwedge_protocol::broker::{Config, Router};

pub use self::error::BindError;
use self::server::Server;
use crate::clock;
use crate::os::ipc::lock::FolderLock;
use crate::place::{Place, PlaceError};
use crate::runtime::Runtime;
use crate::settings::Settings;

/// A broker that listens, and serves its clients while [`run`](Self::run) is polled.
///
/// Dropping it stops it: that removes its socket, saves the messages that have not been
/// acknowledged, and blocks until its disk writes are done.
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
        let (settings, runtime) = (settings.into(), PhantomData);
        BrokerBuilder { settings, ask_timeout: None, idle_exit: None, pi: false, runtime }
    }

    /// Where it listens.
    pub fn place(&self) -> &Place {
        &self.place
    }

    /// Serves every client, in this one task, and makes its socket again if that is deleted.
    ///
    /// It returns if it is to exit when idle, or if another broker has got there first.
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
    pi: bool,
    runtime: PhantomData<R>,
}

impl<R: Runtime> BrokerBuilder<R> {
    /// The timeout for asks that name none, as pi's do. The default is the settings', or 10 minutes.
    pub fn ask_timeout(self, timeout: Duration) -> Self {
        Self { ask_timeout: Some(timeout), ..self }
    }

    /// Makes [`Broker::run`] return once no session has been connected for this long.
    pub fn exit_when_idle(self, after: Duration) -> Self {
        Self { idle_exit: Some(after), ..self }
    }

    /// Takes pi-intercom's defaults: its folder, its exit after 5 idle seconds, its rate limit and
    /// its files of pending asks.
    pub fn pi_defaults(self) -> Self {
        Self { pi: true, ..self }
    }

    /// Takes the folder, reads back what is stored there, and listens.
    pub async fn bind(self) -> Result<Broker<R>, BindError> {
        let Self { settings, ask_timeout, idle_exit, pi, .. } = self;
        let place = if pi { settings.pi_place()? } else { settings.place()? };
        let folder = place.folder().ok_or(BindError::NoFolder)?;
        let from_settings = || match pi {
            true => settings.ask_timeout_from(Duration::from_millis(1)),
            false => settings.ask_timeout(),
        };
        let config = Config {
            ask_timeout: ask_timeout.or_else(from_settings).unwrap_or(DEFAULT_ASK_TIMEOUT),
            idle_exit: idle_exit.or(pi.then_some(Duration::from_secs(5))),
            receipt_timeout: settings
                .receipt_timeout()
                .unwrap_or(Config::default().receipt_timeout),
            pi,
            pid: std::process::id(),
            seed: uuid::Uuid::new_v4().into_bytes(),
        };
        place.prepare()?;
        let socket = place.socket();
        let (lock, listener) = FolderLock::acquire::<R>(&place, folder).await?;
        let mut router = Router::new(clock::now_with_date::<R>(), config);
        store::restore(folder, &mut router);
        store::restore_slots(folder, &mut router, clock::now_with_date::<R>());
        if store::has_marker(folder) {
            router.restore_marker(clock::now_with_date::<R>());
        }
        let server = Server::new(listener, router, lock).map_err(PlaceError::at(socket))?;
        Ok(Broker { server, place })
    }
}
