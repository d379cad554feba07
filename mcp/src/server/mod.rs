//! The MCP server behind `unwedge mcp`. It offers a client the user's own tools, and built-in tools
//! for asks between agents.
//!
//! The `rmcp` crate implements the protocol. A tool call passes through these parts:
//!
//! | Module | Owns |
//! | --- | --- |
//! | `stdio` | The lines on stdin and stdout, and whether the client is still there |
//! | `handler` | The answer to each kind of MCP request |
//! | `tool_call` | The choice of the tool that a tool call names, and the layout of its result |
//! | `builtin` | The listings and input schemas of the built-in tools |
//! | `conversation` | A session on the broker for each of the client's windows, and the tools for asks |
//! | `live_catalog` | The user's tools, kept in step with their files |
//! | `runner` | The runs of those tools, and the processes that they leave running |

mod builtin;
mod caller;
mod conversation;
mod handler;
mod live_catalog;
mod options;
mod runner;
mod stdio;
mod tool_call;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use unwedge_cli_common::{connect, disk};

use self::conversation::Conversations;
use self::handler::Server;
use self::live_catalog::LiveCatalog;
pub use self::options::{Mode, Options, ParentCall, Wake};
use self::runner::Runner;
use self::stdio::StdioTransport;
use crate::tools::Source;

/// How long tool calls may go on after stdin has ended, so that requests which were piped in get
/// their results.
const DRAIN_TIME: Duration = Duration::from_millis(200);
/// How long tools get between SIGTERM and SIGKILL when the server ends. It is also the timeout of
/// each of the two steps at the end of [`serve`]: [`shut_down`], and removing the spill files. With
/// [`DRAIN_TIME`] that makes 800 ms, so the server exits within a second.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(300);
/// How much of the [`SHUTDOWN_GRACE`] the last results get to reach the client: a third, so that
/// most of it remains for leaving the broker.
const LAST_WRITES_TIMEOUT: Duration = Duration::from_millis(100);
/// A longer `--block` could overflow an `Instant`.
const MAX_BLOCK: Duration = Duration::from_secs(u32::MAX as u64);

/// Why [`serve`] has failed.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot use stdin and stdout: {0}")]
    Stdio(io::Error),
    #[error("the client did not open an MCP session: {0}")]
    NotOpened(Box<ServerInitializeError>),
    /// The async task that serves requests has panicked.
    #[error(transparent)]
    Crashed(tokio::task::JoinError),
}

/// Serves one client on stdin and stdout, until the client hangs up or `stop` completes.
///
/// A client has hung up when stdin ends, when stdout is closed, or when the server's parent process
/// dies after the first request. The server then leaves the broker, ends the tools that still run,
/// and returns within a second.
///
/// ```no_run
/// use unwedge_mcp::server::{Options, ServeError, serve};
/// use unwedge_mcp::tools::Source;
///
/// async fn serve_my_tools(options: Options) -> Result<(), ServeError> {
///     let tools = Source::new("~/tools".as_ref());
///     serve(Some(tools), options, std::future::pending::<()>()).await
/// }
/// ```
pub async fn serve(
    tools: Option<Source>,
    mut options: Options,
    stop: impl Future,
) -> Result<(), ServeError> {
    // `pinned` writes the broker's folder into the settings, which the tools inherit, so that they
    // use the same broker as the server. It fails if there is no home folder. The tools must still
    // work then, and the attempt to connect reports that error.
    if let Ok(pinned) = connect::pinned(&options.settings) {
        options.settings = pinned;
    }
    options.block = options.block.min(MAX_BLOCK);
    let options = Arc::new(options);

    let runner = Arc::new(Runner::new(options.clone()));
    let conversations = Conversations::start(options.clone());
    let hung_up = CancellationToken::new();
    let transport =
        StdioTransport::open(hung_up.clone(), conversations.clone()).map_err(ServeError::Stdio)?;
    let writes = transport.writes();
    let server = Server {
        options,
        catalog: LiveCatalog::watch(tools),
        runner: runner.clone(),
        conversations: conversations.clone(),
        hung_up: hung_up.clone(),
    };

    let mut serving = pin!(serve_requests(server, transport));
    let drained = async {
        hung_up.cancelled().await;
        sleep(DRAIN_TIME).await;
    };
    let early_result = tokio::select! {
        result = &mut serving => Some(result),
        () = drained => None,
        _ = stop => None,
    };

    // This stops every tool, and also ends `serving`, which watches the same token.
    runner.stop.cancel();
    let finish_serving = async {
        match early_result {
            Some(result) => result,
            // The server was due to end, so requests that are still unanswered are no failure.
            None => timeout(SHUTDOWN_GRACE, serving).await.unwrap_or(Ok(())),
        }
    };
    let (result, ()) = tokio::join!(finish_serving, shut_down(&writes, &conversations, &runner));

    let spills = runner.spills.clone();
    disk::within(SHUTDOWN_GRACE, move || spills.remove()).await;
    result
}

/// Opens the MCP session, and serves it until the transport ends or the runner is stopped.
async fn serve_requests(server: Server, transport: StdioTransport) -> Result<(), ServeError> {
    let stop = server.runner.stop.clone();
    let hung_up = server.hung_up.clone();
    match server.serve_with_ct(transport, stop).await {
        Ok(service) => {
            service.waiting().await.map_err(ServeError::Crashed)?;
            Ok(())
        }
        Err(ServerInitializeError::Cancelled) => Ok(()),
        // A client may start the server and leave without a word, which is no failure.
        Err(_) if hung_up.is_cancelled() => Ok(()),
        Err(error) => Err(ServeError::NotOpened(error.into())),
    }
}

/// Leaves the broker, and gives the tools' processes their grace. Whatever still runs afterwards is
/// killed, either when the runtime drops the async task that runs it, or by the keeper.
async fn shut_down(writes: &TaskTracker, conversations: &Conversations, runner: &Runner) {
    let leave_broker = async {
        // Finishing a write acknowledges the messages in it. If the sessions left first, the broker
        // would deliver those messages again.
        writes.close();
        if timeout(LAST_WRITES_TIMEOUT, writes.wait()).await.is_err() {
            tracing::debug!("the client has not read the last results");
        }
        conversations.leave_all().await;
    };

    let all_ended = async { tokio::join!(leave_broker, runner.kept_jobs.end(SHUTDOWN_GRACE)) };
    if timeout(SHUTDOWN_GRACE, all_ended).await.is_err() {
        tracing::debug!("exiting before all tools have ended");
    }
}
