//! The ledger by itself, and an ask within one process beside the peers.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::Criterion;
use rsactor::{Actor, ActorRef, message_handlers};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};
use unwedge_benches::QUICK;
use unwedge_core::{Ledger, SessionId};
use unwedge_tokio::Hub;

const NOW: unwedge_core::Instant = unwedge_core::Instant::ZERO;
const TIMEOUT: Duration = Duration::from_secs(600);

fn main() {
    let mut criterion = unwedge_benches::criterion();
    ledger(&mut criterion);
    chain(&mut criterion);
    round_trip(
        &mut criterion,
        "one-thread",
        &Builder::new_current_thread().enable_all().build().unwrap(),
    );
    round_trip(
        &mut criterion,
        "two-threads",
        &Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap(),
    );
}

fn ledger(criterion: &mut Criterion) {
    let (mut group, mut ledger) = (criterion.benchmark_group("ledger"), Ledger::new());
    let (asker, target) = (ledger.join(), ledger.join());
    for edges in [10, 100, 1_000, 10_000, 100_000] {
        while ledger.waits().len() < edges {
            let (from, to) = (ledger.join(), ledger.join());
            ledger.ask(NOW, from, to, TIMEOUT, ()).unwrap();
        }
        group.bench_function(edges.to_string(), |timer| {
            timer.iter(|| {
                let ask = ledger.ask(NOW, black_box(asker), target, TIMEOUT, ()).unwrap();
                ledger.reply(NOW, target, ask).unwrap();
                ledger.poll_ended().unwrap()
            });
        });
    }
}

fn chain(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("chain");
    group.sample_size(10);
    for (end, links) in ["head", "tail"].into_iter().flat_map(|end| [(end, 10_000), (end, 100_000)])
    {
        group.bench_function(format!("{end}-{links}"), |timer| {
            timer.iter_with_large_drop(|| {
                let mut ledger = Ledger::new();
                let mut last: SessionId = ledger.join();
                for _ in 0..if QUICK { 100 } else { links } {
                    let next = ledger.join();
                    let (from, to) = if end == "head" { (next, last) } else { (last, next) };
                    ledger.ask(NOW, from, to, TIMEOUT, ()).unwrap();
                    last = next;
                }
                ledger
            });
        });
    }
}

/// Each asker is a task, and sends 200 bytes that a second task sends back.
fn round_trip(criterion: &mut Criterion, name: &str, runtime: &Runtime) {
    let mut group = criterion.benchmark_group(name);
    let mut bench = |name, run: fn(u64) -> tokio::task::JoinHandle<Duration>| {
        group.bench_function(name, |timer| {
            timer.iter_custom(|count| runtime.block_on(async { run(count).await.unwrap() }))
        });
    };
    bench("channel", |count| tokio::spawn(by_channel(count)));
    bench("rsactor", |count| tokio::spawn(by_rsactor(count)));
    bench("hub", |count| tokio::spawn(by_hub(count)));
}

async fn time<F: Future<Output = String>>(
    count: u64,
    mut ask: impl FnMut(String) -> F,
) -> Duration {
    let (text, started) = ("x".repeat(200), Instant::now());
    for _ in 0..count {
        assert_eq!(ask(text.clone()).await.len(), text.len());
    }
    started.elapsed()
}

async fn by_channel(count: u64) -> Duration {
    let (asks, mut inbox) = mpsc::channel::<(String, oneshot::Sender<String>)>(32);
    tokio::spawn(async move {
        while let Some((text, answer)) = inbox.recv().await {
            answer.send(text.as_str().into()).unwrap();
        }
    });
    time(count, |text| async {
        let (answer, answered) = oneshot::channel();
        asks.send((text, answer)).await.unwrap();
        answered.await.unwrap()
    })
    .await
}

async fn by_hub(count: u64) -> Duration {
    let hub = Hub::new();
    let (asker, echo) = (hub.join("asker").unwrap(), hub.join("echo").unwrap());
    tokio::spawn(async move {
        while let Some(ask) = echo.recv().await {
            echo.reply(&ask, ask.text()).await.unwrap();
        }
    });
    let elapsed =
        time(count, |text| async { asker.ask("echo", text).await.unwrap().into_text() }).await;
    hub.close();
    elapsed
}

#[derive(Actor)]
struct Echo;

#[message_handlers]
impl Echo {
    #[handler]
    async fn echo(&mut self, text: String, _: &ActorRef<Self>) -> String {
        text.as_str().into()
    }
}

/// rsactor looks for cycles only when one actor asks another.
#[derive(Actor)]
struct Asker(ActorRef<Echo>);

#[message_handlers]
impl Asker {
    #[handler]
    async fn run(&mut self, count: u64, _: &ActorRef<Self>) -> Duration {
        time(count, |text| async { self.0.ask(text).await.unwrap() }).await
    }
}

async fn by_rsactor(count: u64) -> Duration {
    let (echo, _) = rsactor::spawn::<Echo>(Echo);
    let (asker, _) = rsactor::spawn::<Asker>(Asker(echo));
    asker.ask(count).await.unwrap()
}
