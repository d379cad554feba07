//! The broker's CPU and memory, beside nats-server and a bare relay. Linux only, for `/proc`.
//!
//! Every server is a process of its own, and its clients are blocking sockets on one thread. The
//! "time" of a benchmark is the CPU time of the server alone.

mod intercom;
mod peers;
mod server;

use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, SamplingMode};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use unwedge_benches::{QUICK, cpu_time, is_first_round, memory, record, times_scheduled};

use self::intercom::Broker;
use self::server::Server;

const TEXT: &str = match std::str::from_utf8(&[b'x'; 200]) {
    Ok(text) => text,
    Err(_) => unreachable!(),
};

fn main() {
    if let Some(socket) = std::env::var_os(peers::RELAY_SOCKET) {
        return peers::be_the_relay(socket.as_ref());
    }
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let mut criterion = unwedge_benches::criterion();
    let mut group = criterion.benchmark_group("broker");
    group.sampling_mode(SamplingMode::Flat);
    let (server, exchange) = peers::relay();
    bench(&mut group, "relay", &server, exchange);
    let (server, exchange) = peers::nats();
    bench(&mut group, "nats", &server, exchange);
    for pending in [0, 100, 1_000, 10_000, 100_000] {
        let broker = Broker::start();
        let _waiting = broker.leave_pending(if QUICK { pending / 100 } else { pending });
        let mut exchange = broker.pair();
        // Until the memory of finished messages is full, each exchange is cheaper than it will be.
        (0..if QUICK { 0 } else { 20_000 }).for_each(|_| exchange());
        bench(&mut group, &pending.to_string(), &broker.server, exchange);
    }
    for count in [300, 3000] {
        let time = Broker::start().chain_locks(if QUICK { count / 100 } else { count });
        record(&format!("lock-chain/{count}"), time.as_nanos() as f64);
    }
    for senders in [1, 32] {
        let time = Broker::start().send_mail(senders, if QUICK { 2 } else { 500 });
        record(&format!("mail/{senders}"), time.as_nanos() as f64);
    }
    if is_first_round() {
        idle();
    }
}

fn bench(
    group: &mut BenchmarkGroup<'_, WallTime>,
    name: &str,
    server: &Server,
    mut exchange: impl FnMut(),
) {
    group.bench_function(name, |timer| {
        timer.iter_custom(|count| {
            let before = cpu_time(server.pid());
            (0..count).for_each(|_| exchange());
            // The kernel adds a running thread's time only now and then.
            (cpu_time(server.pid()) - before).max(Duration::from_nanos(1))
        });
    });
}

fn idle() {
    let broker = Broker::start();
    let resident = || memory(broker.server.pid(), "VmRSS").unwrap();
    let (empty, count) = (resident(), if QUICK { 40 } else { 4000 });
    record("idle/resident", empty);
    let _sessions: Vec<_> = (0..count)
        .map(|n| broker.join(&format!("agent-{n}"), &format!("scope-{}", n % 4)))
        .collect();
    record("idle/each-session", (resident() - empty) / f64::from(count));

    // A newcomer's time to register has to run out first.
    let (settle, watch) = if QUICK { (0, 0) } else { (2, 10) };
    std::thread::sleep(Duration::from_secs(settle));
    let before = times_scheduled(broker.server.pid());
    std::thread::sleep(Duration::from_secs(watch));
    record("idle/wake-ups", (times_scheduled(broker.server.pid()) - before) as f64);
}
