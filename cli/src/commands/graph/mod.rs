//! `unwedge graph`: who waits for whom.

mod picture;
mod tree;

use std::io;
use std::time::Duration;

use serde_json::{Value, json};
use unwedge_tokio::{AnyEdge, AskError, Edge, Graph, PoolState, Session, Settings};

use crate::shared::exit::{self, Failure};
use crate::shared::signals::StopSignals;
use crate::shared::terminal::{self, DIM, styled};
use crate::shared::view::View;
use crate::shared::{connect, json};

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
    /// Keep it live on a terminal; elsewhere, print it again when it changes
    #[arg(long)]
    watch: bool,
}

pub async fn run(args: GraphArgs, settings: &Settings) -> Result<(), Failure> {
    let session = connect::observer(settings).await?;
    if !args.watch {
        return exit::print(args.render(&session, &session.graph().await?).await);
    }
    let mut stop = StopSignals::listen().map_err(Failure::other)?;
    tokio::select! {
        failure = args.watch(session, settings) => failure,
        _ = stop.next() => Ok(()),
    }
}

impl GraphArgs {
    async fn render(&self, session: &Session, graph: &Graph) -> String {
        match self {
            Self { json: true, .. } => format!("{}\n", as_json(graph)),
            Self { dot: true, .. } => picture::dot(&View::of(&graph.fold_one_shots())),
            Self { mermaid: true, .. } => picture::mermaid(&View::of(&graph.fold_one_shots())),
            _ => {
                // They only add to the picture.
                let sessions = session.sessions().await.unwrap_or_default();
                tree::draw(&View::of(&graph.fold_one_shots()), &sessions)
            }
        }
    }

    async fn watch(&self, mut session: Session, settings: &Settings) -> Result<(), Failure> {
        let live = terminal::takes_escapes(io::stdout()) && !self.json;
        let screen = live.then(Screen::enter).transpose()?;
        let mut shown: Option<Graph> = None;
        loop {
            match (session.graph().await, &screen) {
                (Err(AskError::BrokerLost | AskError::Closed), _) => {
                    session = connect::observer(settings).await?
                }
                (graph, Some(screen)) => screen.show(&self.render(&session, &graph?).await)?,
                (Ok(graph), None)
                    if shown.as_ref().is_some_and(|shown| same_shape(shown, &graph)) => {}
                (graph, None) => {
                    let text = self.render(&session, shown.insert(graph?)).await;
                    exit::off_thread(|| exit::print(text)).await?;
                }
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}

fn same_shape(one: &Graph, other: &Graph) -> bool {
    fn shape(graph: &Graph) -> impl Iterator<Item = impl PartialEq> {
        graph.edges().iter().map(|edge| (edge.from(), edge.to(), edge.kind()))
    }
    fn any(graph: &Graph) -> impl Iterator<Item = impl PartialEq> {
        graph.any_waits().iter().map(|wait| (wait.from(), wait.to()))
    }
    (one.sessions(), one.pools()) == (other.sessions(), other.pools())
        && shape(one).eq(shape(other))
        && any(one).eq(any(other))
}

fn as_json(graph: &Graph) -> Value {
    let edge = |edge: &Edge| json::edge(json!({"from": edge.from(), "to": edge.to()}), edge);
    let any =
        |it: &AnyEdge| json!({"from": it.from(), "to": it.to(), "age_ms": json::millis(it.age())});
    let pool = |state: &PoolState| {
        let (pool, holders, queue) = (state.pool(), state.holders(), state.queue());
        json!({"name": pool.name(), "slots": pool.slots(), "holders": holders, "queue": queue})
    };
    json!({
        "sessions": graph.sessions().iter().map(json::peer).collect::<Value>(),
        "edges": graph.edges().iter().map(edge).collect::<Value>(),
        "pools": graph.pools().iter().map(pool).collect::<Value>(),
        "any_waits": graph.any_waits().iter().map(any).collect::<Value>(),
    })
}

/// The terminal's second screen, with no cursor and no wrapping, until this is dropped.
struct Screen;

impl Screen {
    fn enter() -> Result<Self, Failure> {
        exit::print("\x1b[?1049h\x1b[?25l\x1b[?7l").map(|()| Self)
    }

    /// Writes over the last picture, since clearing first would flicker.
    fn show(&self, text: &str) -> Result<(), Failure> {
        let rows =
            rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| usize::from(size.ws_row));
        let room = rows.checked_sub(1).unwrap_or(usize::MAX);
        let lines: String =
            text.lines().take(room).map(|line| format!("\x1b[2K{line}\n")).collect();
        let footer = match text.lines().count().saturating_sub(room) {
            0 => "Ctrl-C to stop".into(),
            hidden => format!("{hidden} more lines; Ctrl-C to stop"),
        };
        exit::print(format!("\x1b[H{lines}\x1b[J{}", styled(DIM, footer)))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = exit::print("\x1b[?7h\x1b[?25h\x1b[?1049l");
    }
}
