//! `unwedge cancel`: a person ends a session's asks and its waits for slots.

use unwedge_cli_common::connect;
use unwedge_cli_common::view::View;
use unwedge_core::closest_name;
use unwedge_tokio::{AskError, Graph, Peer, Settings};

use crate::exit::Failure;
use crate::{flags, output};

/// A shorter query is more likely a mistyped name than the start of an id.
const MIN_ID_CHARS: usize = 4;

const AFTER_HELP: &str = "\
The session is told that a person cancelled each, and goes on. That includes the waits of an
`unwedge ask` or `lock` that it is running. The slots that it holds stay its own.

Exit codes:
  0 done, or it had no such wait; 4 no such session; 5 the broker was lost

Example:
  unwedge cancel planner";

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct CancelArgs {
    /// A name, or the start of an id, as `unwedge graph` shows it
    #[arg(value_parser = flags::name)]
    session: String,
}

pub async fn run(args: CancelArgs, settings: &Settings) -> Result<(), Failure> {
    let observer = connect::observer(settings).await?;
    let graph = observer.graph().await?;
    let target = find(&graph, &args.session)?;

    let view = View::of(&graph);
    let mut lines = String::new();
    for id in graph.with_one_shots_of(target.id()) {
        match observer.cancel_waits_of(id).await {
            Ok(()) => lines += &describe_waits(&view, id),
            // It has left since we read the graph, and so waits no longer.
            Err(AskError::NotFound { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }

    if lines.is_empty() {
        lines = format!("{} has no open ask, and waits for no slot.\n", view.label(target));
    }
    output::print(lines)
}

/// The session that `query` names. Unlike a broker, this also finds a one-shot client by its label, as
/// that is how the graph shows it.
fn find<'a>(graph: &'a Graph, query: &str) -> Result<&'a Peer, AskError> {
    let rules: [&dyn Fn(&Peer) -> bool; 5] = [
        &|peer| peer.id() == query,
        // A one-shot client takes the name of the session that waits for it, which is the one meant.
        &|peer| connect::is_named(peer, query) && !peer.is_one_shot(),
        &|peer| connect::is_named(peer, query),
        // An `unwedge lock` with no name is shown as `pid 42`.
        &|peer| connect::is_named(peer, &format!("pid {query}")),
        &|peer| query.chars().count() >= MIN_ID_CHARS && peer.id().starts_with(query),
    ];
    for rule in rules {
        let matches: Vec<&Peer> = graph.sessions().iter().filter(|peer| rule(peer)).collect();
        // Of a command and those that it runs under its own name, the outermost is meant.
        for &peer in &matches {
            let family = graph.with_one_shots_of(peer.id());
            if matches.iter().all(|other| family.contains(other.id())) {
                return Ok(peer);
            }
        }
        if !matches.is_empty() {
            return Err(AskError::ambiguous(query, matches.into_iter().cloned().collect()));
        }
    }

    let suggestion = closest_name(query, graph.sessions().iter().filter_map(Peer::name));
    Err(AskError::not_found(query, suggestion.map(String::from)))
}

/// A line for each of a session's asks and waits for slots.
fn describe_waits(view: &View<'_>, id: &str) -> String {
    let mut lines = String::new();
    for ask in view.asks_of(id) {
        lines += &format!("Cancelled the ask to {}.\n", view.label(ask.to));
    }
    for pool in &view.pools {
        for _ in pool.queue.iter().filter(|waiter| waiter.id() == id) {
            lines += &format!("Cancelled the wait for {}.\n", pool.label());
        }
    }
    lines
}
