use std::path::Path;
use std::time::Duration;

use futures_lite::StreamExt;
use futures_lite::future::{or, poll_once, zip};
use unwedge::*;

use crate::support::{Served, begun, bounded, events_of, eventually};

mod acknowledging;
mod any_link;
mod api;
mod over_a_socket;
mod pools;
mod settings;
mod several;
mod tasks;

pub fn serve(folder: &Path) -> Served {
    let (place, (stop, stopped)) = (Place::in_folder(folder), smol::channel::bounded::<()>(1));
    let (listening, listens) = std::sync::mpsc::channel();
    let thread = std::thread::spawn(move || {
        block_on(async {
            let broker = Broker::bind(place).await.unwrap();
            listening.send(()).unwrap();
            or(broker.run(), async { _ = stopped.recv().await }).await;
        });
    });
    listens.recv().unwrap();
    Served { stop: Some(stop), thread: Some(thread) }
}

struct World {
    hub: Option<Hub>,
    broker: Option<Served>,
    folder: tempfile::TempDir,
}

impl World {
    fn hub() -> Self {
        Self { hub: Some(Hub::new()), broker: None, folder: tempfile::tempdir().unwrap() }
    }

    fn socket(serve: fn(&Path) -> Served) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { hub: None, broker: Some(serve(folder.path())), folder }
    }

    fn builder(&self) -> SessionBuilder {
        Session::builder(Place::in_folder(&self.folder))
    }

    async fn join<const N: usize>(&self, names: [&str; N]) -> [Session; N] {
        let mut sessions = Vec::new();
        for name in names {
            sessions.push(match &self.hub {
                Some(hub) => hub.join(name).unwrap(),
                None => self.builder().name(name).connect().await.unwrap(),
            });
        }
        sessions.try_into().unwrap()
    }
}

/// Each edge as `from>to`, or `from~to` for a declared wait.
async fn edges(seen_by: &Session) -> Vec<String> {
    let graph = seen_by.graph().await.unwrap();
    let name = |id| graph.sessions().iter().find(|peer| peer.id() == id).unwrap().to_string();
    let arrow = |edge: &Edge| if edge.kind() == EdgeKind::Ask { ">" } else { "~" };
    graph.edges().iter().map(|edge| name(edge.from()) + arrow(edge) + &name(edge.to())).collect()
}

/// An ask that has reached its target, and the message that the target got.
async fn pending(from: &Session, to: &Session) -> (Ask, Message) {
    let ask = begun(from.ask(to.me().id(), "question")).await;
    (ask, to.recv().await.unwrap())
}

fn cycle<T: std::fmt::Debug>(refused: Result<T, AskError>) -> String {
    match refused {
        Err(AskError::Deadlock { cycle, .. }) => cycle.to_string(),
        other => panic!("expected a refusal, not {other:?}"),
    }
}

fn who_left(error: AskError) -> String {
    match error {
        AskError::PeerLeft { peer, .. } => peer.to_string(),
        other => panic!("expected that a peer left, not {other:?}"),
    }
}
