//! `unwedge list`: the sessions, and what each is waiting for.

use serde_json::{Value, json};
use unwedge_cli_common::view::{ShortIds, View, describe_activity, read_suffix, show_roughly};
use unwedge_cli_common::{agent, connect};
use unwedge_tokio::{ActivityKind, Inert, SessionInfo, Settings, show_duration};

use crate::exit::Failure;
use crate::output::{self, json, terminal};

const HEADER: [&str; 7] = ["NAME", "ID", "WAITING FOR", "ASKED BY", "STATUS", "MODEL", "FOLDER"];

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  unwedge list --json | jq -r '.sessions[].name'")]
pub struct ListArgs {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: ListArgs, settings: &Settings) -> Result<(), Failure> {
    let observer = connect::observer(settings).await?;
    let (mut sessions, graph) = connect::overview(&observer).await?;
    // pi-intercom's broker lists even an observer.
    sessions.retain(|info| info.peer().id() != observer.me().id());

    let view = View::of(&graph);
    if args.json {
        let sessions: Value = sessions.iter().map(|info| as_json(info, &view)).collect();
        output::print_json(&json!({"sessions": sessions}))
    } else if sessions.is_empty() {
        output::print("No sessions are connected.\n")
    } else {
        output::print(as_table(&sessions, &view))
    }
}

fn as_json(info: &SessionInfo, view: &View<'_>) -> Value {
    let id = info.peer().id();
    let waiting_for: Value = view
        .waits_of(id)
        .map(|wait| json::with_edge_details(json::peer(wait.to), wait.edge))
        .collect();
    let asked_by: Value = view.asks_to(id).map(|named| json::open_ask(named.ask)).collect();

    json!({
        "id": id,
        "name": info.peer().name(),
        "model": info.model(),
        "cwd": info.cwd(),
        "status": info.status(),
        "pid": info.pid(),
        "waiting_for": waiting_for,
        "listening": agent::is_listening(info),
        "asked_by": asked_by,
        "activities": view.activities_of(id).map(json::activity).collect::<Value>(),
    })
}

fn as_table(sessions: &[SessionInfo], view: &View<'_>) -> String {
    let short_ids = ShortIds::of(sessions.iter().map(SessionInfo::peer));

    let mut rows = vec![HEADER.map(String::from)];
    for info in sessions {
        let id = info.peer().id();
        rows.push([
            cell(info.peer().name()),
            short_ids.get(id),
            cell(Some(&waiting_for(view, id))),
            cell(Some(&asked_by(view, id))),
            cell(info.status()),
            cell(info.model()),
            cell(info.cwd()),
        ]);
    }

    // What a command waits for is too long for a cell.
    let mut text = terminal::table(&rows);
    for info in sessions {
        for activity in view.activities_of(info.peer().id()) {
            text += &format!("{} is {}\n", view.label(info.peer()), describe_activity(activity));
        }
    }
    text
}

/// `text` with its control characters escaped, or a dash if there is none.
fn cell(text: Option<&str>) -> String {
    match text {
        None | Some("") => "-".into(),
        Some(text) => Inert(text).to_string(),
    }
}

/// Such as `coder (12s), lock "git"`.
fn waiting_for(view: &View<'_>, id: &str) -> String {
    let mut waits = Vec::new();
    for wait in view.waits_of(id) {
        waits.push(format!("{} ({})", view.label(wait.to), show_duration(wait.edge.age())));
    }
    waits.extend(view.other_waits_of(id));
    for activity in view.activities_of(id) {
        let what =
            if activity.kind() == ActivityKind::Permission { "permission" } else { "its shell" };
        waits.push(format!("{what} ({})", show_roughly(activity.age())));
    }
    waits.join(", ")
}

/// Such as `planner (12s, unread)`.
fn asked_by(view: &View<'_>, id: &str) -> String {
    let mut asks = Vec::new();
    for named in view.asks_to(id) {
        let asker = view.label(named.from);
        let age = show_duration(named.ask.age());
        asks.push(format!("{asker} ({age}{})", read_suffix(named.ask.is_read())));
    }
    asks.join(", ")
}
