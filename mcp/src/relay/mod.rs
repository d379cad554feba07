//! The I/O of `unwedge guard`. Its decisions are in [`crate::guard`].

mod alarm;
mod client;
mod fit;
mod server;
mod task;

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use unwedge_cli_common::disk;
use unwedge_tokio::{Command, Report};

use self::client::Client;
pub use self::client::is_javascript as client_is_javascript;
use self::fit::Fitter;
pub use self::server::StartError;
use self::task::Relay;
use crate::budget::Budget;
use crate::guard::Config;
use crate::secrets::Secrets;
use crate::spills::Spills;

/// What to guard, and how.
pub struct Guarded<'a> {
    /// Makes the command for each server.
    pub command: &'a dyn Fn() -> Command,
    pub config: Config,
    pub budget: Option<Budget>,
    pub secrets: Secrets,
    /// Takes what is for our stderr. It must not block.
    pub log: fn(&[u8]),
}

impl std::fmt::Debug for Guarded<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Guarded").field("config", &self.config).finish_non_exhaustive()
    }
}

/// What has become of the last server.
#[derive(Debug)]
pub enum LastServer {
    /// It ended while the client was there, so our stopping it was its own fault.
    EndedEarly(Box<Report>),
    EndedAfterTheClient(Box<Report>),
    NotStarted(StartError),
}

#[derive(Debug, thiserror::Error)]
pub enum GuardError {
    #[error("cannot use stdin and stdout: {0}")]
    Stdio(io::Error),
    /// A mistake in the config, which no restart would mend.
    #[error(transparent)]
    FirstStart(StartError),
}

/// Relays between our stdio and one server after another, until the client leaves or `stop` completes.
pub async fn serve(
    guarded: Guarded<'_>,
    stop: impl Future<Output = ()>,
) -> Result<LastServer, GuardError> {
    let spills = Arc::<Spills>::default();
    let fitter = guarded.budget.map(|budget| Fitter { budget, spills: spills.clone() });
    let has_spills = fitter.is_some();
    let client = Client::open(fitter).map_err(GuardError::Stdio)?;
    let stop = pin!(stop);
    let mut relay = Relay::new(guarded, client, stop);
    let ended = poll_fn(|cx| relay.poll(cx)).await;
    if has_spills {
        disk::within(Duration::from_secs(1), move || spills.remove()).await;
    }
    ended.map_err(GuardError::FirstStart)
}
