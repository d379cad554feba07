//! The MCP server: the user's tools and asks between agents, for any MCP client.

mod builtin;
mod call;
mod caller;
mod conversation;
mod handler;
mod live_catalog;
mod stdio;

use std::io;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use unwedge_cli_common::limits::RunLimits;
use unwedge_cli_common::{connect, disk};
use unwedge_tokio::Settings;

use self::call::Runner;
pub use self::caller::Mode;
use self::conversation::Conversations;
pub use self::conversation::{ParentCall, Wake};
use self::handler::Server;
use self::live_catalog::LiveCatalog;
use self::stdio::StdioTransport;
use crate::budget::Budget;
use crate::tools::Source;

/// After the end of stdin, the time for quick calls to finish, as for requests that were piped in.
const DRAIN: Duration = Duration::from_millis(200);
/// On the way out, the time from SIGTERM to SIGKILL. With [`DRAIN`], well under a second.
const LAST_GRACE: Duration = Duration::from_millis(300);

/// The flags of `unwedge mcp`, which `docs/mcp.md` explains.
#[derive(Debug)]
pub struct Options {
    pub settings: Settings,
    pub name: Option<String>,
    pub allow_register: bool,
    pub block: Duration,
    pub ask_timeout: Option<Duration>,
    pub mode: Mode,
    pub budget: Budget,
    pub wake: Wake,
    pub parent: ParentCall,
    pub forget_after: Duration,
    pub concurrency: NonZeroU16,
    pub limits: RunLimits,
}

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot use stdin and stdout: {0}")]
    Stdio(io::Error),
    #[error("the client did not open an MCP session: {0}")]
    NotOpened(Box<ServerInitializeError>),
    #[error(transparent)]
    Crashed(tokio::task::JoinError),
}

/// Serves one client on stdio, until it hangs up or `stop` completes.
pub async fn serve(
    tools: Option<Source>,
    mut options: Options,
    stop: impl Future,
) -> Result<(), ServeError> {
    // Without a home there is no broker, which must not cost the tools.
    if let Ok(pinned) = connect::pinned(&options.settings) {
        options.settings = pinned;
    }
    // Further off, an `Instant` could overflow.
    options.block = options.block.min(Duration::from_secs(u32::MAX.into()));
    let options = Arc::new(options);
    let runner = Arc::new(Runner::new(options.clone()));
    let conversations = Conversations::start(options.clone());
    let hung_up = CancellationToken::new();
    let stdio =
        StdioTransport::open(hung_up.clone(), conversations.clone()).map_err(ServeError::Stdio)?;
    let writes = stdio.writes.clone();
    let server = Server {
        options,
        tools: LiveCatalog::watch(tools),
        runner: runner.clone(),
        conversations: conversations.clone(),
        hung_up: hung_up.clone(),
    };
    let serving = async {
        match server.serve_with_ct(stdio, runner.stop.clone()).await {
            Ok(service) => service.waiting().await.map(drop).map_err(ServeError::Crashed),
            Err(ServerInitializeError::Cancelled) => Ok(()),
            Err(_) if hung_up.is_cancelled() => Ok(()),
            Err(error) => Err(ServeError::NotOpened(error.into())),
        }
    };
    let mut serving = std::pin::pin!(serving);
    let drained = async {
        hung_up.cancelled().await;
        tokio::time::sleep(DRAIN).await;
    };
    let served = tokio::select! {
        served = &mut serving => Some(served),
        () = drained => None,
        _ = stop => None,
    };
    runner.stop.cancel();
    let wind_up = async {
        match served {
            Some(served) => served,
            None => timeout(LAST_GRACE, serving).await.unwrap_or(Ok(())),
        }
    };
    let leave = async {
        // A message that the client has just read is acknowledged first, or it would come again.
        writes.close();
        let _ = timeout(LAST_GRACE / 3, writes.wait()).await;
        conversations.leave().await;
    };
    // Whatever still runs after this is killed: as the runtime drops its task, or by the keeper.
    let (served, ..) =
        tokio::join!(wind_up, timeout(LAST_GRACE, leave), timeout(LAST_GRACE, runner.jobs.ended()));
    let spills = runner.spills.clone();
    disk::within(LAST_GRACE, move || spills.remove()).await;
    served
}
