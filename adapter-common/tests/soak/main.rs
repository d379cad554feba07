//! Random asks among real processes on both runtimes while they are killed, and then a quiet phase
//! after which every ask has ended and the graph is empty.
//!
//! `UNWEDGE_SOAK_SEED` and `UNWEDGE_SOAK_KILLS` choose another run, or a longer one. The seed fixes
//! every choice, but not the order in which the system runs the processes.

#![cfg(unix)]

mod agent;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_lite::future::or;
use smol::block_on as on_smol;
use unwedge_adapter::internal::Runtime;
use unwedge_adapter::{Broker, BrokerBuilder, Graph, Place, Session};

const AGENTS: usize = 6;
/// Far less than an ask's timeout, so that no hang can end by expiring.
const PHASE_TIMEOUT: Duration = Duration::from_secs(60);
/// How many kills beyond the planned ones the test may make, to reach all of `OUTCOMES`.
const EXTRA_KILLS: u64 = 2000;
/// The lines that agents print for how a wait has ended. Each must come at least once.
const OUTCOMES: [&str; 7] =
    ["answered", "declared", "dropped", "expired", "left", "refused", "ring"];

#[test]
fn with_a_broker_on_smol() {
    on_smol(soak(unwedge_smol::Broker::builder));
}

#[test]
fn with_a_broker_on_tokio() {
    on_tokio(soak(unwedge_tokio::Broker::builder));
}

fn on_tokio<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

async fn soak<R: Runtime>(builder: fn(Place) -> BrokerBuilder<R>) {
    let folder = tempfile::tempdir().unwrap();
    let broker: Broker<R> = builder(Place::in_folder(folder.path())).bind().await.unwrap();
    let watcher = Session::<R>::builder(broker.place().clone()).one_shot();
    let test = async { watch(&watcher.connect().await.unwrap(), folder.path()).await };
    or(test, async {
        broker.run().await;
        panic!("the broker stopped");
    })
    .await;
}

async fn watch<R: Runtime>(watcher: &Session<R>, folder: &Path) {
    let mut rng = Rng::with_seed(setting("UNWEDGE_SOAK_SEED", 1));
    let (lines, receiver) = mpsc::channel();
    let mut tally = Tally { receiver, counts: BTreeMap::new() };
    let start = |index, rng: &mut Rng| Agent::start(folder, index, rng.u64(..), lines.clone());
    let mut agents: Vec<_> = (0..AGENTS).map(|index| start(index, &mut rng)).collect();

    let planned_kills = setting("UNWEDGE_SOAK_KILLS", 60);
    let mut kills = 0;
    while !tally.has_seen(&OUTCOMES) || kills < planned_kills {
        assert!(kills < planned_kills + EXTRA_KILLS, "some outcome was never reached");
        for _ in 0..rng.usize(1..20) {
            checked_graph(watcher).await;
        }
        let index = rng.usize(..AGENTS);
        agents[index].kill();
        agents[index] = start(index, &mut rng);
        kills += 1;
    }

    for agent in &mut agents {
        agent.say("quiet");
    }
    let settled: Vec<_> = (0..AGENTS).map(|index| format!("settled agent{index}")).collect();
    let all_asks_ended = |graph: &Graph| tally.has_seen(&settled) && graph.edges().is_empty();
    until(watcher, "every ask has ended", all_asks_ended).await;

    for agent in &mut agents {
        agent.kill();
    }
    until(watcher, "everyone has left", |graph| *graph == Graph::default()).await;
    let status = watcher.broker_status().await.unwrap();
    assert_eq!(status.counters().find(|(name, _)| *name == "waits"), Some(("waits", 0)));
    println!("{:?}", OUTCOMES.map(|outcome| (outcome, tally.counts[outcome])));
}

fn setting(variable: &str, default: u64) -> u64 {
    match std::env::var(variable) {
        Ok(text) => text.parse().unwrap(),
        Err(_) => default,
    }
}

/// Counts the lines that the agents print.
struct Tally {
    receiver: mpsc::Receiver<String>,
    counts: BTreeMap<String, usize>,
}

impl Tally {
    /// Counts the new lines, and says whether each of `wanted` has come by now.
    fn has_seen(&mut self, wanted: &[impl AsRef<str>]) -> bool {
        for line in self.receiver.try_iter() {
            *self.counts.entry(line).or_default() += 1;
        }
        wanted.iter().all(|line| self.counts.contains_key(line.as_ref()))
    }
}

async fn until<R: Runtime>(watcher: &Session<R>, goal: &str, mut met: impl FnMut(&Graph) -> bool) {
    let start = Instant::now();
    loop {
        let graph = checked_graph(watcher).await;
        if met(&graph) {
            return;
        }
        assert!(start.elapsed() < PHASE_TIMEOUT, "it never happened that {goal}: {graph:#?}");
    }
}

/// The graph, a moment from now. It must have no cycle, and no edge of a session that has gone.
async fn checked_graph<R: Runtime>(watcher: &Session<R>) -> Graph {
    smol::Timer::after(Duration::from_millis(3)).await;
    let graph = watcher.graph().await.unwrap();

    let mut edges: Vec<_> = graph.edges().iter().map(|edge| (edge.from(), edge.to())).collect();
    let known = |id| graph.sessions().iter().any(|session| session.id() == id);
    assert!(edges.iter().all(|&(from, to)| known(from) && known(to)), "a stale edge: {graph:#?}");

    // Without a cycle, some edge always leads to a session that waits for nobody.
    while !edges.is_empty() {
        let leaf = edges.iter().position(|(_, to)| edges.iter().all(|(from, _)| from != to));
        edges.swap_remove(leaf.unwrap_or_else(|| panic!("a cycle: {graph:#?}")));
    }
    graph
}

/// An agent's process. It ends when its stdin does, so it cannot outlive the test.
struct Agent(Child);

impl Agent {
    fn start(folder: &Path, index: usize, seed: u64, lines: mpsc::Sender<String>) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "agent::main", "--ignored", "--nocapture"]).env_clear();
        command.env("UNWEDGE_SOAK_AGENT", "1").env("HOME", folder).env("UNWEDGE_DIR", folder);
        let mut agent = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        agent.say(&format!("agent{index} {seed}"));
        let output = BufReader::new(agent.0.stdout.take().unwrap());
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| lines.send(line))
        });
        agent
    }

    fn say(&mut self, line: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{line}").expect("an agent has failed");
    }

    fn kill(&mut self) {
        self.0.kill().unwrap();
        assert_eq!(self.0.wait().unwrap().code(), None, "an agent has failed");
    }
}
