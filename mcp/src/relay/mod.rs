//! The I/O of `unwedge guard`: the driver of the state machine in [`crate::guard`].
//!
//! | Part | Owns |
//! | --- | --- |
//! | `Relay` | The state machine, and the one async task that moves bytes between it and both peers |
//! | `Client` | Our stdin and stdout, and the line that is being written |
//! | `Server` | The run of one server, and our ends of its streams |
//! | `Truncator` | Truncating tool results to `--result-budget` |
//! | `Timer` | The clock and the timer |

mod client;
mod server;
mod task;
mod timer;
mod truncate;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use unwedge_cli_common::disk;
use unwedge_tokio::{Command, Report};

use self::client::Client;
pub use self::server::StartError;
use self::task::Relay;
use self::truncate::Truncator;
use crate::budget::Budget;
use crate::guard::Config;
use crate::secrets::Secrets;
use crate::spills::Spills;

/// How long the guard waits at its exit for the files of truncated results to be deleted. It is a
/// guess at far more than a working disk needs.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(1);

/// Which server to guard, and how. A limit that is `None` gets a default that suits the client.
pub struct Options<'a> {
    /// Builds the server's command, once for each start.
    pub command: &'a dyn Fn() -> Command,
    /// See [`Config::timeout`].
    pub timeout: Option<Duration>,
    /// See [`Config::max_time`].
    pub max_time: Duration,
    /// See [`Config::startup_timeout`].
    pub startup_timeout: Option<Duration>,
    /// See [`Config::grace`].
    pub grace: Duration,
    /// See [`Config::max_answer`].
    pub max_answer: Option<u64>,
    /// The size to which tool results are truncated. With `None` they are left whole.
    pub result_budget: Option<Budget>,
    /// What to mask wherever the server's stderr is quoted.
    pub secrets: Secrets,
    /// Writes to our stderr. It must not block.
    pub write_stderr: fn(&[u8]),
}

impl Options<'_> {
    fn config_for(&self, client: &Client) -> Config {
        Config {
            timeout: self.timeout,
            max_time: self.max_time,
            startup_timeout: self.startup_timeout,
            grace: self.grace,
            max_answer: self.max_answer.map(|size| size.try_into().unwrap_or(usize::MAX)),
            has_budget: self.result_budget.is_some(),
            // Node and Bun give a child process sockets for stdio, where others give it pipes.
            client_is_javascript: client.is_stdout_a_socket(),
            max_line: Config::MAX_LINE,
            max_open: Config::MAX_OPEN,
        }
    }
}

impl fmt::Debug for Options<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Options").finish_non_exhaustive()
    }
}

/// How the last server ended, from which the command derives its exit code.
#[derive(Debug)]
pub enum LastServer {
    /// It ended while the client was still connected. If the guard stopped it, that was for a fault.
    EndedWhileServing(Box<Report>),
    /// It ended after the client had left, or after the guard was told to stop.
    EndedDuringShutdown(Box<Report>),
    /// It was to replace an earlier server, but could not be started.
    NotStarted(StartError),
}

/// Why the guard could not begin to serve.
#[derive(Debug, thiserror::Error)]
pub enum GuardError {
    #[error("cannot use stdin and stdout: {0}")]
    Stdio(io::Error),
    /// The very first server could not be started. That points to a mistake in the command, so no
    /// restart is tried.
    #[error(transparent)]
    FirstStart(StartError),
}

/// Relays between our stdio and one server after another, until the client leaves or `stop` completes.
///
/// Once the client has left, the server has [`Options::grace`] to exit. Once `stop` has completed, it
/// is stopped at once. Either way, the server has ended when this returns.
///
/// ```no_run
/// use std::time::Duration;
///
/// use unwedge_mcp::relay::{self, Options};
/// use unwedge_tokio::Command;
///
/// # async fn example() -> Result<(), relay::GuardError> {
/// let options = Options {
///     command: &|| Command::new("mcp-server-git").no_timeout(),
///     timeout: None,
///     max_time: Duration::from_secs(1800),
///     startup_timeout: None,
///     grace: Duration::from_secs(1),
///     max_answer: None,
///     result_budget: None,
///     secrets: Default::default(),
///     write_stderr: |_| {},
/// };
/// let last_server = relay::serve(options, std::future::pending()).await?;
/// # Ok(())
/// # }
/// ```
pub async fn serve(
    options: Options<'_>,
    stop: impl Future<Output = ()>,
) -> Result<LastServer, GuardError> {
    let spills = Arc::new(Spills::default());
    let truncator = options.result_budget.map(|budget| Truncator::new(budget, spills.clone()));
    let may_create_files = truncator.is_some();
    let client = Client::open(truncator).map_err(GuardError::Stdio)?;

    let stop = pin!(stop);
    let mut relay = Relay::new(options, client, stop);
    let outcome = poll_fn(|cx| relay.poll(cx)).await;

    if may_create_files {
        // If this times out, a later process removes the files: see `spills.rs`.
        disk::within(CLEANUP_TIMEOUT, move || spills.remove()).await;
    }
    outcome.map_err(GuardError::FirstStart)
}
