//! `unwedge status`: shows which broker is used and why, with its limits and counters.

use serde_json::{Value, json};
use unwedge_cli_common::connect;
use unwedge_tokio::{AskError, BrokerStatus, Inert, Place, Settings, show_duration};

use crate::shared::exit::{self, Failure};
use crate::shared::{json, terminal};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  unwedge status --json | jq .counters.deadlocks_refused")]
pub struct StatusArgs {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: StatusArgs, settings: &Settings) -> Result<(), Failure> {
    let settings = connect::pinned(settings)?;
    let place = settings.place().map_err(Failure::other)?;
    let why = format!("That place was chosen because {}.", place.reason());
    let session =
        connect::observer(&settings).await.map_err(|error| Failure::from(error).with_note(why))?;
    let status = match session.broker_status().await {
        Err(AskError::Unsupported) => None,
        status => Some(status?),
    };
    match args.json {
        true => exit::print_json(&as_json(&place, settings.scope(), status.as_ref())),
        false => exit::print(as_text(&place, settings.scope(), status.as_ref())),
    }
}

fn as_json(place: &Place, scope: Option<String>, status: Option<&BrokerStatus>) -> Value {
    json!({
        "broker": if status.is_some() { "unwedge" } else { "pi-intercom" },
        "socket": place.socket().to_string_lossy(),
        "dir": place.folder().map(|folder| folder.to_string_lossy()),
        "reason": place.reason(),
        "scope": scope,
        "version": status.map(BrokerStatus::version),
        "pid": status.map(BrokerStatus::pid),
        "uptime_ms": status.map(|status| json::millis(status.uptime())),
        "limits": status.into_iter().flat_map(BrokerStatus::limits).collect::<Value>(),
        "counters": status.into_iter().flat_map(BrokerStatus::counters).collect::<Value>(),
    })
}

fn as_text(place: &Place, scope: Option<String>, status: Option<&BrokerStatus>) -> String {
    let broker = match status {
        Some(status) => {
            let (version, uptime) = (Inert(status.version()), show_duration(status.uptime()));
            format!("unwedge {version}, pid {}, up {uptime}", status.pid())
        }
        None => "pi-intercom's: it sees only cycles of two, and tells no more".into(),
    };
    let mut text = terminal::table(&[
        ["Broker".into(), broker],
        ["Socket".into(), place.socket().display().to_string()],
        ["Because".into(), place.reason().into()],
        ["Scope".into(), Inert(scope.as_deref().unwrap_or("none")).to_string()],
    ]);
    if let Some(status) = status {
        let row = |(name, value): (&str, u64)| [format!("  {}", Inert(name)), value.to_string()];
        let counters = terminal::table(&status.counters().map(row).collect::<Vec<_>>());
        let limits = terminal::table(&status.limits().map(row).collect::<Vec<_>>());
        text += &format!("\nCounters\n{counters}\nLimits\n{limits}");
    }
    text
}
