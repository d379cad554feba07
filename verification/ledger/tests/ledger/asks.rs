//! The ledger against the oracle, and at its limits.

use std::time::Duration;

use unwedge_core::{Ending, Instant, Ledger, MAX_WAITS, Refusal};
use unwedge_ledger_checks::{Bounds, Kinds, LedgerRig, Mix, Verdict, explore, play};

pub const FOUR_ASKS: Bounds = Bounds {
    sessions: 3,
    waits: 4,
    timeouts: &[2],
    ticks: 2,
    rejoins: 0,
    unusual: 0,
    kinds: Kinds::NONE,
};
const EVERY_KIND: Bounds =
    Bounds { waits: 2, timeouts: &[1, 2], rejoins: 1, unusual: 2, ..FOUR_ASKS };

fn search(bounds: Bounds) {
    let (explored, tally) = explore(bounds);
    println!("{bounds:?}: {explored:?}");
    let unreachable: &[_] = if bounds.unusual == 0 { &[Verdict::NotAnAsk] } else { &[] };
    tally.assert_complete(bounds.sessions.min(bounds.waits + 1), unreachable);
}

#[test]
fn search_four_asks() {
    search(FOUR_ASKS);
}

#[test]
fn search_every_kind_of_wait() {
    search(EVERY_KIND);
}

#[test]
#[ignore = "takes minutes"]
fn deep_search_four_sessions() {
    search(Bounds { sessions: 4, ..FOUR_ASKS });
}

#[test]
#[ignore = "takes minutes"]
fn deep_search_every_kind_of_wait() {
    search(Bounds { waits: 3, unusual: 3, ..EVERY_KIND });
}

#[test]
fn long_schedules() {
    crate::scripts::<4, _>(200, 600, |bytes, tally| play::<LedgerRig>(Mix::Asks, bytes, tally))
        .assert_complete(10, &[]);
}

#[test]
fn the_limit_on_waits_counts_only_a_sessions_own_open_ones() {
    let (mut ledger, now) = (Ledger::default(), Instant::ZERO);
    let [busy, target, other] = [(); 3].map(|()| ledger.join());
    let waits: Vec<_> = (0..MAX_WAITS).map(|_| ledger.declare(now, busy, target, ())).collect();
    assert!(waits.iter().all(Result::is_ok));

    let before = ledger.clone();
    assert_eq!(ledger.declare(now, busy, other, ()), Err(Refusal::TooManyWaits));
    assert_eq!(ledger, before);

    let ask = ledger.ask(now, other, busy, Duration::MAX, ()).unwrap();
    assert_eq!(ledger.reply_and_ask(now, busy, ask, Duration::MAX, ()), Err(Refusal::TooManyWaits));
    assert!(ledger.get(ask).is_some(), "a refused reply leaves its ask open");

    ledger.cancel(now, busy, waits[0].clone().unwrap()).unwrap();
    assert!(ledger.reply_and_ask(now, busy, ask, Duration::MAX, ()).is_ok());
}

#[test]
fn a_disconnect_spares_only_the_chosen_waits() {
    let (mut ledger, now) = (Ledger::new(), Instant::ZERO);
    let (waiter, target) = (ledger.join(), ledger.join());
    let [spared, ended] =
        [true, false].map(|tag| ledger.declare(now, waiter, target, tag).unwrap());
    ledger.disconnect(now, target, |wait| *wait.tag());
    assert!(ledger.get(spared).is_some());
    let end = ledger.poll_ended().unwrap();
    assert_eq!((end.id(), end.ending(), ledger.poll_ended()), (ended, Ending::TargetLeft, None));
}

#[test]
fn a_timeout_beyond_the_clock_saturates() {
    let mut ledger = Ledger::new();
    let (asker, target) = (ledger.join(), ledger.join());
    let now = Instant::ZERO + Duration::from_secs(1);
    let ask = ledger.ask(now, asker, target, Duration::MAX, ()).unwrap();
    ledger.handle_timeout(now + Duration::from_secs(100 * 365 * 86_400));
    assert!(ledger.get(ask).is_some());
    assert_eq!(ledger.poll_timeout(), Some(Instant::ZERO + Duration::MAX));
}

/// Recursion would overflow the stack, and a search from the wrong end would take minutes.
#[test]
fn a_ring_of_fifty_thousand_is_refused_with_its_whole_path() {
    let (mut ledger, now) = (Ledger::new(), Instant::ZERO);
    let mut ring: Vec<_> = (0..50_000).map(|_| ledger.join()).collect();
    let links: Vec<_> = ring.windows(2).collect();
    let (head, tail) = links.split_at(links.len() / 2);
    for link in head.iter().chain(tail.iter().rev()) {
        ledger.declare(now, link[0], link[1], ()).unwrap();
    }
    ring.rotate_right(1);
    let refusal = ledger.declare(now, ring[0], ring[1], ());
    assert!(matches!(refusal, Err(Refusal::Deadlock { cycle, .. }) if cycle == ring));
}

/// Each of the 64 layers doubles the number of paths, so a search must visit a session only once.
#[test]
fn a_ladder_of_diamonds_is_searched_in_one_pass() {
    let (mut ledger, now) = (Ledger::new(), Instant::ZERO);
    let layers: Vec<_> = (0..64).map(|_| [ledger.join(), ledger.join()]).collect();
    for pair in layers.windows(2) {
        for (from, to) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            ledger.declare(now, pair[0][from], pair[1][to], ()).unwrap();
        }
    }
    let refusal = ledger.declare(now, layers[63][0], layers[0][0], ());
    assert!(matches!(refusal, Err(Refusal::Deadlock { cycle, .. }) if cycle.len() == 64));
}
