//! The ledger by itself. `ratios` also builds this file against 0.1.0.

use std::hint::black_box;
use std::time::Duration;

use criterion::Criterion;
use unwedge_benches::QUICK;
use unwedge_core::{Instant, Ledger, SessionId};

const NOW: Instant = Instant::ZERO;
const TIMEOUT: Duration = Duration::from_secs(600);

fn main() {
    let mut criterion = unwedge_benches::criterion();
    ledger(&mut criterion);
    chain(&mut criterion);
}

fn ledger(criterion: &mut Criterion) {
    let (mut group, mut ledger) =
        (criterion.benchmark_group(env!("CARGO_CRATE_NAME")), Ledger::new());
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
