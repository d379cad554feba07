//! Describes the other sessions and their waits to a model.

use unwedge_cli_common::agent::{SERVE_MODEL, is_listening};
use unwedge_cli_common::view::{ShortIds, View, describe_activity};
use unwedge_tokio::{Graph, Inert, SessionInfo};

/// How many open asks, and how many listening agents, an empty `wait` names. The number is a guess
/// that keeps its result short.
const MAX_NAMED: usize = 10;

/// The result of the `sessions` tool: a line for each session, with the agent's own first.
pub fn list_sessions(own_id: &str, mut sessions: Vec<SessionInfo>, graph: &Graph) -> String {
    // `false` sorts first, and the others keep their order.
    sessions.sort_by_key(|info| info.peer().id() != own_id);
    let view = View::of(graph);
    let short_ids = ShortIds::of(sessions.iter().map(SessionInfo::peer));

    let mut lines = Vec::new();
    for info in &sessions {
        let peer = info.peer();
        let you = if peer.id() == own_id { " (you)" } else { "" };
        let mut parts = vec![format!("- {peer}{you}: id {}", short_ids.get(peer.id()))];
        parts.extend(describe_properties(info));
        parts.extend(describe_waits(&view, peer.id()));
        lines.push(parts.join(", "));
    }
    let is_alone = sessions.len() <= 1;
    if is_alone {
        lines.push("No other session is connected.".into());
    }
    lines.join("\n")
}

/// A session's model, folder and status, as far as it has given them.
fn describe_properties(info: &SessionInfo) -> Vec<String> {
    let mut parts = Vec::new();
    for (prefix, property) in [("", info.model()), ("in ", info.cwd()), ("", info.status())] {
        if let Some(property) = property
            && !property.is_empty()
        {
            parts.push(format!("{prefix}{}", Inert(property)));
        }
    }
    parts
}

/// What the session with this id waits for, and the open asks from and to it.
fn describe_waits(view: &View<'_>, id: &str) -> Vec<String> {
    let mut parts: Vec<String> = view.activities_of(id).map(describe_activity).collect();
    for wait in view.waits_of(id) {
        parts.push(format!("waiting for {} ({})", view.label(wait.to), wait.summary()));
    }
    for awaited in view.other_waits_of(id) {
        parts.push(format!("waiting for {awaited}"));
    }
    // An ask that still blocks has been listed among the waits.
    for open in view.asks_of(id).filter(|open| open.ask.is_released()) {
        parts.push(format!("has an open ask to {} ({})", view.label(open.to), open.summary()));
    }
    for open in view.asks_to(id) {
        parts.push(format!("asked by {} ({})", view.label(open.from), open.summary()));
    }
    parts
}

/// Says why a `wait` may have found nothing: the agent's asks are still open, or the other agents
/// are waiting for messages too. Each line has a line feed before it.
pub fn explain_silence(own_id: &str, sessions: &[SessionInfo], graph: &Graph) -> String {
    let view = View::of(graph);
    let mut lines = String::new();
    for open in view.asks_of(own_id).take(MAX_NAMED) {
        let target = view.label(open.to);
        lines += &format!("\nYour ask to {target} is still open ({}).", open.summary());
    }

    // An `unwedge serve` only ever answers, so no message is to be expected from it.
    let other_agents = sessions
        .iter()
        .filter(|info| info.peer().id() != own_id && info.model() != Some(SERVE_MODEL));
    let (listening, working): (Vec<_>, Vec<_>) = other_agents.partition(|info| is_listening(info));
    if listening.is_empty() {
        return lines;
    }

    let named: Vec<_> = listening.iter().take(MAX_NAMED).map(|info| info.peer()).collect();
    let names = view.labels(&named);
    if working.is_empty() {
        lines += &format!(
            "\nEveryone else is listening too ({names}), so nothing may come until you `send` or \
             `ask`."
        );
    } else {
        lines += &format!(
            "\nOthers are listening too ({names}), so nothing may come from them until you `send` \
             or `ask`."
        );
    }
    lines
}
