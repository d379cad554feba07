//! The other sessions and their waits, in words for the model.

use unwedge_cli_common::view::{ShortIds, View};
use unwedge_tokio::{Graph, Inert, SessionInfo};

use crate::agent::{SERVE, is_listening};

/// A line for each session, with `me` first.
pub fn sessions(me: &str, mut sessions: Vec<SessionInfo>, graph: &Graph) -> String {
    sessions.sort_by_key(|info| info.peer().id() != me);
    let (view, ids) = (View::of(graph), ShortIds::of(sessions.iter().map(SessionInfo::peer)));
    let line = |info: &SessionInfo| {
        let (peer, id) = (info.peer(), info.peer().id());
        let you = if id == me { " (you)" } else { "" };
        let facts = [("", info.model()), ("in ", info.cwd()), ("", info.status())];
        let facts = facts.into_iter().filter_map(|(label, fact)| {
            fact.filter(|fact| !fact.is_empty()).map(|fact| format!(", {label}{}", Inert(fact)))
        });
        let waits = (view.waits_of(id))
            .map(|wait| format!(", waiting for {} ({})", view.label(wait.to), wait.summary()));
        let others = view.other_waits_of(id).map(|what| format!(", waiting for {what}"));
        let released = (view.asks_of(id).filter(|it| it.ask.is_released()))
            .map(|it| format!(", has an open ask to {} ({})", view.label(it.to), it.summary()));
        let asked = (view.asks_to(id))
            .map(|it| format!(", asked by {} ({})", view.label(it.from), it.summary()));
        let details: String =
            facts.chain(waits).chain(others).chain(released).chain(asked).collect();
        format!("- {peer}{you}: id {}{details}", ids.get(id))
    };
    let alone = (sessions.len() < 2).then(|| "No other session is connected.".into());
    sessions.iter().map(line).chain(alone).collect::<Vec<_>>().join("\n")
}

/// What explains that nothing has come for `me`, as lines to add.
pub fn silence(me: &str, sessions: &[SessionInfo], graph: &Graph) -> String {
    let view = View::of(graph);
    let asks = view
        .asks_of(me)
        .take(10)
        .map(|it| format!("\nYour ask to {} is still open ({}).", view.label(it.to), it.summary()));
    let mut lines: String = asks.collect();
    // An `unwedge serve` only ever answers.
    let agents =
        sessions.iter().filter(|info| info.peer().id() != me && info.model() != Some(SERVE));
    let (listening, working): (Vec<_>, Vec<_>) = agents.partition(|info| is_listening(info));
    let names = view.labels(&Vec::from_iter(listening.iter().take(10).map(|info| info.peer())));
    if !listening.is_empty() {
        lines += &if working.is_empty() {
            format!(
                "\nEveryone else is listening too ({names}), so nothing may come until you `send` or `ask`."
            )
        } else {
            format!(
                "\nOthers are listening too ({names}), so nothing may come from them until you `send` or `ask`."
            )
        };
    }
    lines
}
