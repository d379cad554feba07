//! `unwedge graph`: who waits for whom.

mod picture;
mod screen;
mod tree;

use std::io;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use unwedge_cli_common::signals::StopSignals;
use unwedge_cli_common::view::View;
use unwedge_cli_common::{agent, connect};
use unwedge_tokio::{AnyEdge, AskError, Edge, Graph, PoolState, Session, SessionInfo, Settings};

use self::screen::Screen;
use crate::exit::Failure;
use crate::output::{self, json, terminal};

/// How often `--watch` fetches the graph. This is often enough to look live.
const REFRESH_INTERVAL: Duration = Duration::from_millis(250);

const AFTER_HELP: &str = "\
Examples:
  unwedge graph --watch
  unwedge graph --dot | dot -Tpng -o waits.png";

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct GraphArgs {
    /// Print one JSON object
    #[arg(long, group = "format")]
    json: bool,
    /// Print a Graphviz picture
    #[arg(long, group = "format")]
    dot: bool,
    /// Print a Mermaid picture
    #[arg(long, group = "format")]
    mermaid: bool,
    /// Keep it live on a terminal, until q is pressed; elsewhere, print it again when it changes
    #[arg(long)]
    watch: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Tree,
    Json,
    Dot,
    Mermaid,
}

impl GraphArgs {
    fn format(&self) -> Format {
        if self.json {
            Format::Json
        } else if self.dot {
            Format::Dot
        } else if self.mermaid {
            Format::Mermaid
        } else {
            Format::Tree
        }
    }
}

pub async fn run(args: GraphArgs, settings: &Settings) -> Result<(), Failure> {
    let observer = connect::observer(settings).await?;
    let format = args.format();
    if !args.watch {
        let snapshot = Snapshot::fetch(&observer, format).await?;
        return output::print(snapshot.render(format));
    }

    let mut stop = StopSignals::listen().map_err(Failure::other)?;
    let quit = CancellationToken::new();
    let watcher = Watcher { observer, settings, format };
    tokio::select! {
        result = watcher.watch(quit.clone()) => result,
        _ = stop.recv() => Ok(()),
        () = quit.cancelled() => Ok(()),
    }
}

/// Shows the graph again and again, for `--watch`.
struct Watcher<'a> {
    observer: Session,
    settings: &'a Settings,
    format: Format,
}

impl Watcher<'_> {
    /// Returns only on an error. On a terminal, it cancels the token `quit` when `q` is pressed.
    async fn watch(self, quit: CancellationToken) -> Result<(), Failure> {
        // JSON is one long line, which the screen would cut off at the terminal's edge. So even on
        // a terminal it is printed as for a pipe, with a new line for each change.
        if terminal::supports_escapes(io::stdout()) && self.format != Format::Json {
            self.redraw_on(Screen::enter(quit)?).await
        } else {
            self.print_each_change().await
        }
    }

    async fn redraw_on(mut self, screen: Screen) -> Result<(), Failure> {
        loop {
            let snapshot = self.fetch().await?;
            screen.show(&snapshot.render(self.format))?;
            sleep(REFRESH_INTERVAL).await;
        }
    }

    async fn print_each_change(mut self) -> Result<(), Failure> {
        let mut printed: Option<Snapshot> = None;
        loop {
            let snapshot = self.fetch().await?;
            let is_unchanged =
                printed.as_ref().is_some_and(|old| old.equals_but_for_times(&snapshot));
            if !is_unchanged {
                // The reader may stall, so a thread prints, and a signal can still stop us.
                let text = snapshot.render(self.format);
                output::off_thread(move || output::print(text)).await?;
                printed = Some(snapshot);
            }
            sleep(REFRESH_INTERVAL).await;
        }
    }

    /// The next snapshot. If the broker is lost, this connects again, which may start a new broker.
    async fn fetch(&mut self) -> Result<Snapshot, Failure> {
        loop {
            match Snapshot::fetch(&self.observer, self.format).await {
                Ok(snapshot) => return Ok(snapshot),
                Err(AskError::BrokerLost | AskError::Closed) => {
                    self.observer = connect::observer(self.settings).await?;
                    // Without a pause, a broker that accepts each connection and then drops it
                    // would have us reconnect in a busy loop.
                    sleep(REFRESH_INTERVAL).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// The broker's state at one moment.
struct Snapshot {
    graph: Graph,
    /// What the graph does not tell: each session's status, and so whether it is listening.
    sessions: Vec<SessionInfo>,
}

impl Snapshot {
    async fn fetch(observer: &Session, format: Format) -> Result<Self, AskError> {
        let graph = observer.graph().await?;
        let sessions = match format {
            // An empty list in place of an error would tell a script that nobody is `listening`.
            Format::Json => observer.sessions().await?,
            Format::Tree => match observer.sessions().await {
                Ok(sessions) => sessions,
                // The broker may have gone since it sent the graph, which is still worth showing
                // to a person. The tree then lacks the statuses and the line about listeners.
                Err(error) => {
                    tracing::debug!("the graph is shown without the sessions' details: {error}");
                    Vec::new()
                }
            },
            // A picture has no room for the details.
            Format::Dot | Format::Mermaid => Vec::new(),
        };
        Ok(Self { graph, sessions })
    }

    /// Ages and remaining times differ in each snapshot, so they do not count as a change.
    fn equals_but_for_times(&self, other: &Self) -> bool {
        let same_edges = lists_match(self.graph.edges(), other.graph.edges(), |a, b| {
            a.from() == b.from() && a.to() == b.to() && a.kind() == b.kind()
        });
        let same_any_waits =
            lists_match(self.graph.any_waits(), other.graph.any_waits(), |a, b| {
                a.from() == b.from() && a.to() == b.to()
            });
        let same_asks = lists_match(self.graph.open_asks(), other.graph.open_asks(), |a, b| {
            a.from() == b.from() && a.to() == b.to() && a.is_read() == b.is_read()
        });
        let same_activities =
            lists_match(self.graph.activities(), other.graph.activities(), |a, b| {
                a.session() == b.session() && a.kind() == b.kind() && a.text() == b.text()
            });

        same_edges
            && same_activities
            && same_any_waits
            && same_asks
            && self.graph.sessions() == other.graph.sessions()
            && self.graph.pools() == other.graph.pools()
            && self.sessions == other.sessions
    }

    /// JSON is for scripts, and lists a one-shot client as the broker does. The other formats are
    /// for people, and show its waits as its parent's: see `Graph::merge_one_shots`.
    fn render(&self, format: Format) -> String {
        let merged = || self.graph.merge_one_shots();
        match format {
            Format::Json => format!("{}\n", self.to_json()),
            Format::Tree => tree::draw(&View::of(&merged()), &self.sessions),
            Format::Dot => picture::dot(&View::of(&merged())),
            Format::Mermaid => picture::mermaid(&View::of(&merged())),
        }
    }

    fn to_json(&self) -> Value {
        let graph = &self.graph;
        let listening = self.sessions.iter().filter(|info| agent::is_listening(info));
        json!({
            "sessions": json::peers(graph.sessions()),
            "edges": graph.edges().iter().map(edge_as_json).collect::<Value>(),
            "pools": graph.pools().iter().map(pool_as_json).collect::<Value>(),
            "any_waits": graph.any_waits().iter().map(any_wait_as_json).collect::<Value>(),
            "open_asks": graph.open_asks().iter().map(json::open_ask).collect::<Value>(),
            "activities": graph.activities().iter().map(json::activity).collect::<Value>(),
            "listening": listening.map(|info| info.peer().id()).collect::<Value>(),
        })
    }
}

/// Whether two lists are equally long, and their items match pair by pair.
fn lists_match<T>(left: &[T], right: &[T], items_match: impl Fn(&T, &T) -> bool) -> bool {
    left.len() == right.len() && left.iter().zip(right).all(|(a, b)| items_match(a, b))
}

fn edge_as_json(edge: &Edge) -> Value {
    json::with_edge_details(json!({"from": edge.from(), "to": edge.to()}), edge)
}

fn pool_as_json(state: &PoolState) -> Value {
    let pool = state.pool();
    json!({
        "name": pool.name(),
        "slots": pool.slots(),
        "holders": state.holders(),
        "queue": state.queue(),
    })
}

fn any_wait_as_json(wait: &AnyEdge) -> Value {
    json!({"from": wait.from(), "to": wait.to(), "age_ms": json::millis(wait.age())})
}
