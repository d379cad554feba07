//! `unwedge mcp`: the user's tools and asks between agents, for any MCP client.

mod asks;
mod builtin;
mod flags;
mod inbox;
mod input;
mod link;
mod runner;
mod server;
mod shelf;
mod transport;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use unwedge_tokio::Settings;

use self::asks::Asks;
pub use self::builtin::Builtin;
pub use self::flags::Args;
use self::link::Link;
use self::runner::Runner;
use self::server::Server;
use self::shelf::Shelf;
use self::transport::Stdio;
use crate::exit::{self, Failure};
use crate::signals::Stop;
use crate::tools::Source;

/// After the end of stdin, the time for quick calls to finish, as for requests that were piped in.
const DRAIN: Duration = Duration::from_millis(200);
/// On the way out, the time from SIGTERM to SIGKILL. With [`DRAIN`], well under a second.
const LAST_GRACE: Duration = Duration::from_millis(300);

/// A call's text for the model. `Err` makes an `isError` result.
type Answer = Result<String, String>;

pub async fn run(args: Args, settings: &Settings) -> Result<ExitCode, Failure> {
    let mut stop = Stop::listen().map_err(|error| Failure::new(exit::ERROR, error))?;
    let source = args.tools.as_deref().map(Source::new);
    if args.allow_register && source.as_ref().is_some_and(|source| source.path().is_file()) {
        return Err(Failure::new(exit::USAGE, "--allow-register needs a folder for --tools"));
    }
    // Without a home there is no broker, which must not cost the tools.
    let settings = crate::connect::pinned(settings).unwrap_or_else(|_| settings.clone());
    let (hung_up, calls) = (CancellationToken::new(), CancellationToken::new());
    let stdio = Stdio::open(hung_up.clone()).map_err(|error| Failure::new(exit::ERROR, error))?;
    let link = Link::open(&settings, args.name, args.ask_timeout);
    let server = Server {
        shelf: Shelf::watch(source),
        runner: Runner::new(args.policy, args.block, settings, link.id()),
        asks: Arc::new(Asks::new(link.clone(), args.block)),
        link: link.clone(),
        allow_register: args.allow_register,
        hung_up: hung_up.clone(),
    };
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
    // Whatever still runs after this is killed as the runtime drops its task.
    let (served, _) = tokio::join!(wind_up, timeout(LAST_GRACE, link.close()));
    served.map(|()| ExitCode::SUCCESS).map_err(|why| Failure::new(exit::ERROR, why))
}
