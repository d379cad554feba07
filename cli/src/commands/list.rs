//! `unwedge list`: the sessions, and what each is waiting for.

use serde_json::{Value, json};
use unwedge_cli_common::connect;
use unwedge_cli_common::view::{NamedAsk, NamedEdge, ShortIds, View, if_read};
use unwedge_mcp::agent;
use unwedge_tokio::{Inert, SessionInfo, Settings, show_duration};

use crate::shared::exit::{self, Failure};
use crate::shared::{json, terminal};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  unwedge list --json | jq -r '.sessions[].name'")]
pub struct ListArgs {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: ListArgs, settings: &Settings) -> Result<(), Failure> {
    let session = connect::observer(settings).await?;
    let (mut sessions, graph) = connect::overview(&session).await?;
    // pi-intercom's broker lists even an observer.
    sessions.retain(|info| info.peer().id() != session.me().id());
    let view = View::of(&graph);
    if args.json {
        let sessions: Value = sessions.iter().map(|info| as_json(info, &view)).collect();
        exit::print_json(&json!({"sessions": sessions}))
    } else if sessions.is_empty() {
        exit::print("No sessions are connected.\n")
    } else {
        exit::print(as_table(&sessions, &view))
    }
}

fn as_json(info: &SessionInfo, view: &View<'_>) -> Value {
    let wait = |wait: &NamedEdge<'_>| json::edge(json::peer(wait.to), wait.edge);
    json!({
        "id": info.peer().id(),
        "name": info.peer().name(),
        "model": info.model(),
        "cwd": info.cwd(),
        "status": info.status(),
        "pid": info.pid(),
        "waiting_for": view.waits_of(info.peer().id()).map(wait).collect::<Value>(),
        "listening": agent::is_listening(info),
        "asked_by": view.asks_to(info.peer().id()).map(|it| json::open_ask(it.ask)).collect::<Value>(),
    })
}

fn as_table(sessions: &[SessionInfo], view: &View<'_>) -> String {
    let cell =
        |text: Option<&str>| Inert(text.filter(|text| !text.is_empty()).unwrap_or("-")).to_string();
    let wait = |wait: &NamedEdge<'_>| {
        format!("{} ({})", view.label(wait.to), show_duration(wait.edge.age()))
    };
    let ask = |NamedAsk { from, ask, .. }: &NamedAsk<'_>| {
        format!("{} ({}{})", view.label(from), show_duration(ask.age()), if_read(ask.is_read()))
    };
    let ids = ShortIds::of(sessions.iter().map(SessionInfo::peer));
    let row = |info: &SessionInfo| {
        let (name, id) = (info.peer().name(), info.peer().id());
        let waits =
            Vec::from_iter(view.waits_of(id).map(wait).chain(view.other_waits_of(id))).join(", ");
        let asks = Vec::from_iter(view.asks_to(id).map(ask)).join(", ");
        let [name, waits, asks, status, model, cwd] =
            [name, Some(&waits), Some(&asks), info.status(), info.model(), info.cwd()].map(cell);
        [name, ids.get(id), waits, asks, status, model, cwd]
    };
    let header =
        ["NAME", "ID", "WAITING FOR", "ASKED BY", "STATUS", "MODEL", "FOLDER"].map(String::from);
    terminal::table(&[header].into_iter().chain(sessions.iter().map(row)).collect::<Vec<_>>())
}
