//! `unwedge hook`: tells the broker whether an agent waits for a person's permission.
//!
//! A hook's output and exit code can decide a permission, and the agent waits for it. So this prints
//! nothing, exits with 0, and gives up quickly, whatever goes wrong.

use std::io::{self, BufReader};
use std::time::Duration;

use serde::Deserialize;
use tokio::time::timeout;
use unwedge_adapter::internal::{ActivityReport, Subject};
use unwedge_cli_common::agent::{self, CLAUDE_SOCKET, CODEX_THREAD};
use unwedge_cli_common::{activity, disk};
use unwedge_tokio::{ActivityKind, Settings};

/// The event with which a client says that it shows a permission dialog. Any other is a sign of life.
pub const PERMISSION_EVENT: &str = "PermissionRequest";

/// How long the whole hook may take. It normally needs a few milliseconds.
const TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
pub struct HookArgs {
    /// The client that runs the hook
    client: Client,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Client {
    Claude,
    Codex,
}

/// What we use of the object on stdin. The tool's input is not among it, as it may hold secrets.
#[derive(Deserialize)]
struct Event {
    hook_event_name: String,
    session_id: Option<String>,
    tool_name: Option<String>,
}

pub fn run(args: &HookArgs, settings: &Settings) {
    let reporting =
        async { Ok::<_, io::Error>(timeout(TIMEOUT, report(args.client, settings)).await?) };
    if let Err(error) = crate::block_on(reporting) {
        tracing::debug!("the hook has given up: {error}");
    }
}

async fn report(client: Client, settings: &Settings) -> Option<()> {
    let event = disk::within(TIMEOUT, read_event).await??;
    let call = match client {
        Client::Claude => agent::shell_call(CLAUDE_SOCKET, &agent::variable(CLAUDE_SOCKET)?),
        Client::Codex => agent::shell_call(CODEX_THREAD, &event.session_id?),
    };

    let kind = match event.hook_event_name.as_str() {
        PERMISSION_EVENT => Some(ActivityKind::Permission),
        _ => None,
    };
    let report =
        ActivityReport::new(Subject::Call(call), kind, event.tool_name.unwrap_or_default());
    activity::report_once(settings, report).await;
    Some(())
}

/// Reads one JSON value, and does not wait for the end of stdin.
fn read_event() -> Option<Event> {
    let mut input = serde_json::Deserializer::from_reader(BufReader::new(io::stdin()));
    Event::deserialize(&mut input).ok()
}
