//! An ask and a slot within one process, beside the peers.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion};
use rsactor::{Actor, ActorRef, message_handlers};
use smol::future::poll_once;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, mpsc, oneshot};
use unwedge_benches::{QUICK, repeat};
use unwedge_tokio::{Hub, Pool};

fn main() {
    let mut criterion = unwedge_benches::criterion();
    let one_thread = Builder::new_current_thread().enable_all().build().unwrap();
    let two_threads = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    round_trip(&mut criterion, "one-thread", &one_thread);
    round_trip(&mut criterion, "two-threads", &two_threads);
    pools(&mut criterion, &one_thread);
}

/// Taking a free slot and giving it back, and a long queue for one.
fn pools(criterion: &mut Criterion, runtime: &Runtime) {
    let mut group = criterion.benchmark_group("pool");
    let (semaphore, hub, lock) = (Semaphore::new(1), Hub::new(), Pool::lock("db"));
    let session = hub.join("holder").unwrap();
    bench_async(&mut group, "semaphore", runtime, async || {
        drop(black_box(semaphore.acquire().await.unwrap()));
    });
    bench_async(&mut group, "hub", runtime, async || {
        drop(black_box(session.acquire(&lock).await.unwrap()));
    });
    bench_async(&mut group, "task", runtime, async || {
        drop(black_box(session.task().acquire(&lock).await.unwrap()));
    });

    group.sample_size(10);
    for length in [1_000, 10_000] {
        let join = |number| hub.join(format!("{length}-{number}")).unwrap();
        let waiters = Vec::from_iter((0..if QUICK { 10 } else { length }).map(join));
        bench_async(&mut group, &format!("queue-{length}"), runtime, async || {
            let held = session.acquire(&lock).await.unwrap();
            let mut queue = Vec::from_iter(waiters.iter().map(|waiter| waiter.acquire(&lock)));
            for claim in &mut queue {
                assert!(poll_once(claim).await.is_none());
            }
            drop(held);
            for claim in queue {
                drop(claim.await.unwrap());
            }
        });
    }
}

fn bench_async(
    group: &mut BenchmarkGroup<'_, WallTime>,
    name: &str,
    runtime: &Runtime,
    work: impl AsyncFn(),
) {
    group.bench_function(name, |timer| {
        timer.iter_custom(|count| runtime.block_on(repeat(count, &work)));
    });
}

/// Each asker is a task, and sends 200 bytes that a second task sends back.
fn round_trip(criterion: &mut Criterion, name: &str, runtime: &Runtime) {
    let mut group = criterion.benchmark_group(name);
    let mut bench = |name, run: fn(u64) -> tokio::task::JoinHandle<Duration>| {
        group.bench_function(name, |timer| {
            timer.iter_custom(|count| runtime.block_on(async { run(count).await.unwrap() }));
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
