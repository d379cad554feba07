//! The MCP server: the user's tools and asks between agents, for any MCP client.

mod builtin;
mod call;
mod client;
mod conversation;
mod live_catalog;
mod server;
mod stdio;

use std::time::Duration;

use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use tokio::time::timeout;

pub use self::call::Runner;
pub use self::client::Mode;
pub use self::conversation::{Conversations, Options, ParentCall, WakeFlags};
pub use self::live_catalog::LiveCatalog;
pub use self::server::Server;
use self::stdio::StdioTransport;
use crate::shared::disk;
use crate::shared::exit::Failure;
use crate::shared::signals::StopSignals;

/// After the end of stdin, the time for quick calls to finish, as for requests that were piped in.
const DRAIN: Duration = Duration::from_millis(200);
/// On the way out, the time from SIGTERM to SIGKILL. With [`DRAIN`], well under a second.
const LAST_GRACE: Duration = Duration::from_millis(300);

/// Serves one client until it hangs up or a signal comes.
pub async fn serve_stdio(server: Server, mut stop: StopSignals) -> Result<(), Failure> {
    let (conversations, hung_up) = (server.conversations.clone(), server.hung_up.clone());
    let stdio =
        StdioTransport::open(hung_up.clone(), conversations.clone()).map_err(Failure::other)?;
    let (calls, spills) = (server.runner.stop.clone(), server.runner.spills.clone());
    let writes = stdio.writes.clone();
    let serving = async {
        match server.serve_with_ct(stdio, calls.clone()).await {
            Ok(service) => service.waiting().await.map(drop).map_err(|error| error.to_string()),
            Err(ServerInitializeError::Cancelled) => Ok(()),
            Err(_) if hung_up.is_cancelled() => Ok(()),
            Err(error) => Err(format!("the client did not open an MCP session: {error}")),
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
        _ = stop.next() => None,
    };
    calls.cancel();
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
    // Whatever still runs after this is killed as the runtime drops its task.
    let (served, _) = tokio::join!(wind_up, timeout(LAST_GRACE, leave));
    disk::within(LAST_GRACE, move || spills.remove()).await;
    served.map_err(Failure::other)
}
