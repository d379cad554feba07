//! `unwedge status`: shows which broker is used and why, with its limits and counters.

use serde_json::{Value, json};
use unwedge_cli_common::connect;
use unwedge_tokio::{AskError, BrokerStatus, Inert, Place, Settings, show_duration};

use crate::exit::Failure;
use crate::output::{self, json, terminal};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  unwedge status --json | jq .counters.deadlocks_refused")]
pub struct StatusArgs {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// All that the command shows.
struct Status {
    place: Place,
    scope: Option<String>,
    /// `None` for pi-intercom's broker, which reports nothing about itself.
    broker: Option<BrokerStatus>,
}

pub async fn run(args: StatusArgs, settings: &Settings) -> Result<(), Failure> {
    let settings = connect::pinned(settings)?;
    let place = settings.place().map_err(Failure::other)?;

    let observer = connect::observer(&settings).await.map_err(|error| {
        let note = format!("That place was chosen because {}.", place.reason());
        Failure::from(error).with_note(note)
    })?;
    let broker = match observer.broker_status().await {
        Ok(broker) => Some(broker),
        Err(AskError::Unsupported) => None,
        Err(error) => return Err(error.into()),
    };

    let status = Status { place, scope: settings.scope(), broker };
    if args.json { output::print_json(&status.to_json()) } else { output::print(status.to_text()) }
}

impl Status {
    fn to_json(&self) -> Value {
        let mut object = json!({
            "broker": "pi-intercom",
            "socket": self.place.socket().to_string_lossy(),
            "dir": self.place.folder().map(|folder| folder.to_string_lossy()),
            "reason": self.place.reason(),
            "scope": self.scope,
            "version": null,
            "pid": null,
            "uptime_ms": null,
            "limits": {},
            "counters": {},
        });
        if let Some(broker) = &self.broker {
            object["broker"] = json!("unwedge");
            object["version"] = json!(broker.version());
            object["pid"] = json!(broker.pid());
            object["uptime_ms"] = json!(json::millis(broker.uptime()));
            object["limits"] = broker.limits().collect();
            object["counters"] = broker.counters().collect();
        }
        object
    }

    fn to_text(&self) -> String {
        let description = match &self.broker {
            Some(broker) => format!(
                "unwedge {}, pid {}, up {}",
                Inert(broker.version()),
                broker.pid(),
                show_duration(broker.uptime()),
            ),
            None => "pi-intercom's: it sees only cycles of two, and tells no more".into(),
        };
        let mut text = terminal::table(&[
            ["Broker".into(), description],
            ["Socket".into(), self.place.socket().display().to_string()],
            ["Because".into(), self.place.reason().into()],
            ["Scope".into(), Inert(self.scope.as_deref().unwrap_or("none")).to_string()],
        ]);

        if let Some(broker) = &self.broker {
            text += &section("Counters", broker.counters());
            text += &section("Limits", broker.limits());
        }
        text
    }
}

/// A blank line, a title, and an indented table of named numbers.
fn section<'a>(title: &str, numbers: impl Iterator<Item = (&'a str, u64)>) -> String {
    let rows: Vec<[String; 2]> =
        numbers.map(|(name, value)| [format!("  {}", Inert(name)), value.to_string()]).collect();
    format!("\n{title}\n{}", terminal::table(&rows))
}
