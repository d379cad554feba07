//! `unwedge graph`: who waits for whom.

mod picture;
mod screen;
mod tree;

use std::io;
use std::time::Duration;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use unwedge_cli_common::connect;
use unwedge_cli_common::view::View;
use unwedge_mcp::agent;
use unwedge_tokio::{AnyEdge, AskError, Edge, Graph, PoolState, Session, SessionInfo, Settings};

use self::screen::Screen;
use crate::shared::exit::{self, Failure};
use crate::shared::signals::StopSignals;
use crate::shared::{json, terminal};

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

pub async fn run(args: GraphArgs, settings: &Settings) -> Result<(), Failure> {
    let session = connect::observer(settings).await?;
    if !args.watch {
        return exit::print(args.render(&Snapshot::take(&session, &args).await?));
    }
    let (mut stop, quit) =
        (StopSignals::listen().map_err(Failure::other)?, CancellationToken::new());
    tokio::select! {
        failure = args.watch(session, settings, quit.clone()) => failure,
        _ = stop.next() => Ok(()),
        () = quit.cancelled() => Ok(()),
    }
}

struct Snapshot {
    graph: Graph,
    sessions: Vec<SessionInfo>,
}

impl Snapshot {
    async fn take(session: &Session, args: &GraphArgs) -> Result<Self, AskError> {
        let (graph, is_picture) = (session.graph().await?, args.dot || args.mermaid);
        // The sessions only add detail, which a picture has no room for.
        let sessions =
            if is_picture { Vec::new() } else { session.sessions().await.unwrap_or_default() };
        Ok(Self { graph, sessions })
    }

    /// All but its times.
    fn shape(&self) -> impl PartialEq {
        let Self { graph, sessions } = self;
        let edges = Vec::from_iter(graph.edges().iter().map(|it| (it.from(), it.to(), it.kind())));
        let any = Vec::from_iter(graph.any_waits().iter().map(|it| (it.from(), it.to())));
        let asks =
            Vec::from_iter(graph.open_asks().iter().map(|it| (it.from(), it.to(), it.is_read())));
        (graph.sessions(), graph.pools(), edges, any, asks, sessions)
    }
}

impl GraphArgs {
    fn render(&self, Snapshot { graph, sessions }: &Snapshot) -> String {
        match self {
            Self { json: true, .. } => format!("{}\n", as_json(graph, sessions)),
            Self { dot: true, .. } => picture::dot(&View::of(&graph.fold_one_shots())),
            Self { mermaid: true, .. } => picture::mermaid(&View::of(&graph.fold_one_shots())),
            _ => tree::draw(&View::of(&graph.fold_one_shots()), sessions),
        }
    }

    async fn watch(
        &self,
        mut session: Session,
        settings: &Settings,
        quit: CancellationToken,
    ) -> Result<(), Failure> {
        let live = terminal::takes_escapes(io::stdout()) && !self.json;
        let screen = live.then(|| Screen::enter(quit)).transpose()?;
        let mut shown: Option<Snapshot> = None;
        loop {
            match (Snapshot::take(&session, self).await, &screen) {
                (Err(AskError::BrokerLost | AskError::Closed), _) => {
                    session = connect::observer(settings).await?
                }
                (now, Some(screen)) => screen.show(&self.render(&now?))?,
                (Ok(now), None) if shown.as_ref().is_some_and(|it| it.shape() == now.shape()) => {}
                (now, None) => {
                    let text = self.render(shown.insert(now?));
                    exit::off_thread(|| exit::print(text)).await?;
                }
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}

fn as_json(graph: &Graph, sessions: &[SessionInfo]) -> Value {
    let listening = sessions.iter().filter(|info| agent::is_listening(info));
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
        "open_asks": graph.open_asks().iter().map(json::open_ask).collect::<Value>(),
        "listening": listening.map(|info| info.peer().id()).collect::<Value>(),
    })
}
