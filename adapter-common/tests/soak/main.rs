//! Random asks among real processes on both runtimes while they are killed, and then a quiet phase
//! after which every ask has ended and the graph is empty.
//!
//! `UNWEDGE_SOAK_SEED` and `UNWEDGE_SOAK_KILLS` choose another run, or a longer one. The seed fixes
//! every choice, but not the order in which the system runs the processes.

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
const PATIENCE: Duration = Duration::from_secs(60);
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
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut rng = Rng::with_seed(setting("UNWEDGE_SOAK_SEED", 1));
    let (lines, heard) = mpsc::channel();
    let start = |seat, rng: &mut Rng| Agent::start(folder, seat, rng.u64(..), lines.clone());
    let mut agents: Vec<_> = (0..AGENTS).map(|seat| start(seat, &mut rng)).collect();
    let mut counts = BTreeMap::<String, usize>::new();
    let mut count = |wanted: &[String]| {
        heard.try_iter().for_each(|line| *counts.entry(line).or_default() += 1);
        wanted.iter().all(|line| counts.contains_key(line))
    };

    let (mut kills, mut extra) = (0..setting("UNWEDGE_SOAK_KILLS", 60), 0..2000);
    while !count(&OUTCOMES.map(String::from)) | kills.next().is_some() {
        assert!(!kills.is_empty() || extra.next().is_some(), "some outcome was never reached");
        for _ in 0..rng.usize(1..20) {
            look(watcher).await;
        }
        let seat = rng.usize(..AGENTS);
        agents[seat].kill();
        agents[seat] = start(seat, &mut rng);
    }

    agents.iter_mut().for_each(|agent| agent.say("quiet"));
    let settled: Vec<_> = (0..AGENTS).map(|seat| format!("settled agent{seat}")).collect();
    until(watcher, "every ask has ended", |graph| count(&settled) && graph.edges().is_empty())
        .await;
    agents.iter_mut().for_each(Agent::kill);
    until(watcher, "everyone has left", |graph| *graph == Graph::default()).await;
    let status = watcher.broker_status().await.unwrap();
    assert_eq!(status.counters().find(|(name, _)| *name == "waits"), Some(("waits", 0)));
    println!("{:?}", OUTCOMES.map(|outcome| (outcome, counts[outcome])));
}

async fn until<R: Runtime>(watcher: &Session<R>, goal: &str, mut met: impl FnMut(&Graph) -> bool) {
    let start = Instant::now();
    loop {
        let graph = look(watcher).await;
        if met(&graph) {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened that {goal}: {graph:#?}");
    }
}

/// The graph, a moment from now. It has no cycle, and no edge to or from a session that has gone.
async fn look<R: Runtime>(watcher: &Session<R>) -> Graph {
    smol::Timer::after(Duration::from_millis(3)).await;
    let graph = watcher.graph().await.unwrap();
    let mut unsorted: Vec<_> = graph.edges().iter().map(|edge| (edge.from(), edge.to())).collect();
    let known = |id| graph.sessions().iter().any(|session| session.id() == id);
    assert!(unsorted.iter().all(|&(from, to)| known(from) && known(to)), "a phantom: {graph:#?}");
    while !unsorted.is_empty() {
        let last = unsorted.iter().position(|(_, to)| unsorted.iter().all(|(from, _)| from != to));
        unsorted.swap_remove(last.unwrap_or_else(|| panic!("a cycle: {graph:#?}")));
    }
    graph
}

/// It ends when its stdin does, so it cannot outlive the test.
struct Agent(Child);

impl Agent {
    fn start(folder: &Path, seat: usize, seed: u64, lines: mpsc::Sender<String>) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "agent::main", "--ignored", "--nocapture"]).env_clear();
        command.env("UNWEDGE_SOAK_AGENT", "1").env("HOME", folder).env("UNWEDGE_DIR", folder);
        let mut agent = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        agent.say(&format!("agent{seat} {seed}"));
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
