//! The ledger's pools and waits for any, against the oracle and at their limits.

use std::time::Duration;

use unwedge_core::*;
use unwedge_ledger_checks::{Bounds, Kinds, LedgerRig, Mix, USUAL_CASES, explore, play};

use crate::asks::FOUR_ASKS;

const NOW: Instant = Instant::ZERO;
const LONG: Duration = Duration::from_secs(600);

const SLOTS: Bounds = Bounds { ticks: 0, kinds: Kinds { pools: 2, ..Kinds::NONE }, ..FOUR_ASKS };
const ANY: Bounds =
    Bounds { waits: 3, kinds: Kinds { pools: 1, any: true, ..Kinds::NONE }, ..SLOTS };
const TIME: Bounds = Bounds {
    sessions: 2,
    waits: 3,
    timeouts: &[1],
    ticks: 1,
    kinds: Kinds { pools: 1, pauses: true, ..Kinds::NONE },
    ..SLOTS
};
const RELEASED: Bounds = Bounds {
    sessions: 2,
    unusual: 2,
    kinds: Kinds { any: true, released: true, ..Kinds::NONE },
    ..ANY
};

fn search(bounds: Bounds, cases: &[&str]) {
    let (explored, tally) = explore(bounds);
    println!("{bounds:?}: {explored:?}");
    tally.assert_reached(cases);
}

#[test]
fn search_a_lock_and_a_pool_of_two() {
    search(SLOTS, &USUAL_CASES[..5]);
}

#[test]
fn search_waits_for_any() {
    search(ANY, &USUAL_CASES[4..7]);
}

#[test]
fn search_timeouts_and_reclaims() {
    search(TIME, &["a grant", "a refused reclaim", "a cycle through a paused queue"]);
}

#[test]
fn search_released_asks() {
    search(RELEASED, &["a refused return to blocking", "a wait for any ask"]);
}

#[test]
#[ignore = "takes minutes"]
fn deep_search_five_waits() {
    search(Bounds { waits: 5, ..SLOTS }, &USUAL_CASES[..5]);
}

#[test]
#[ignore = "takes minutes"]
fn deep_search_all_together() {
    let kinds = Kinds { pools: 2, any: true, released: true, ..Kinds::NONE };
    search(Bounds { unusual: 1, kinds, ..ANY }, &USUAL_CASES);
}

#[test]
fn long_schedules() {
    let tally = crate::scripts::<4, _>(1000, 300, |bytes, tally| {
        play::<LedgerRig>(Mix::Pools, bytes, tally);
    });
    tally.assert_complete(5, &[]);
    tally.assert_reached(&USUAL_CASES);
    tally.assert_reached(&["a refused reclaim", "a wait for any ask"]);
}

fn sessions(ledger: &mut Ledger, count: usize) -> Vec<SessionId> {
    (0..count).map(|_| ledger.join()).collect()
}

#[test]
fn a_pool_needs_a_name_and_one_size() {
    let mut ledger = Ledger::new();
    let me = ledger.join();
    let mut claim = |name: &str, slots| ledger.try_acquire(NOW, me, &Pool::new(name, slots), ());
    let longest = "n".repeat(MAX_POOL_NAME);
    for (name, slots) in [("a", 0), ("a", MAX_SLOTS + 1), (" ", 1), (&format!("{longest}n"), 1)] {
        assert_eq!(claim(name, slots), Err(Refusal::InvalidPool));
    }
    claim(&longest, MAX_SLOTS).unwrap();
    let held = claim("db", 2).unwrap();
    let refusal = claim("db", 3).unwrap_err();
    assert_eq!(refusal.to_string(), "pool \"db\" is in use with a size of 2, not 3");
    ledger.cancel(NOW, me, held).unwrap();
    ledger.try_acquire(NOW, me, &Pool::new("db", 3), ()).unwrap();
}

#[test]
fn the_first_to_reclaim_a_pool_gives_it_its_size() {
    let (mut ledger, lock, pair) = (Ledger::new(), Pool::lock("db"), Pool::new("db", 2));
    let (holder, newcomer) = (ledger.join(), ledger.join());
    ledger.pause_grants(NOW + LONG);
    let queued = ledger.acquire(NOW, newcomer, &lock, LONG, ()).unwrap();
    ledger.reclaim(NOW, holder, &pair, ()).unwrap();
    let ended = ledger.poll_event();
    assert!(
        matches!(ended, Some(LedgerEvent::ClaimEnded(id, Ending::OtherSize, _)) if id == queued)
    );

    let queued = ledger.acquire(NOW, newcomer, &pair, LONG, ()).unwrap();
    assert!(matches!(ledger.reclaim(NOW, newcomer, &lock, ()), Err(Refusal::OtherSize { .. })));
    assert_eq!((ledger.size_of(&lock), ledger.waiter(queued)), (Some(2), Some(newcomer)));
}

#[test]
fn pools_and_a_sessions_claims_are_limited() {
    let mut ledger = Ledger::new();
    let all = sessions(&mut ledger, MAX_POOLS / MAX_WAITS + 1);
    let lock = |number: usize| Pool::lock(number.to_string());
    for number in 0..MAX_POOLS {
        ledger.try_acquire(NOW, all[number / MAX_WAITS], &lock(number), ()).unwrap();
    }
    let (full, free) = (all[0], all[all.len() - 1]);
    assert_eq!(ledger.acquire(NOW, full, &lock(MAX_WAITS), LONG, ()), Err(Refusal::TooManyClaims));
    assert_eq!(ledger.acquire(NOW, free, &lock(MAX_POOLS), LONG, ()), Err(Refusal::TooManyPools));
    ledger.acquire(NOW, free, &lock(0), LONG, ()).unwrap();
}

/// Looking through the queue for each claim, or for each of the holder's asks, would take hours.
#[test]
fn the_longest_queue_builds_and_drains_in_order() {
    let (mut ledger, lock) = (Ledger::new(), Pool::lock("db"));
    let (all, idle) = (sessions(&mut ledger, MAX_QUEUE + 1), ledger.join());
    let claims =
        Vec::from_iter(all.iter().map(|&by| ledger.acquire(NOW, by, &lock, LONG, ()).unwrap()));
    assert_eq!(ledger.acquire(NOW, idle, &lock, LONG, ()), Err(Refusal::QueueFull));
    let refusal = ledger.ask(NOW, all[0], all[MAX_QUEUE], LONG, ());
    assert!(matches!(refusal, Err(Refusal::Deadlock { cycle, .. }) if cycle.len() == 2));
    for at in 0..MAX_QUEUE {
        ledger.ask(NOW, all[at], idle, LONG, ()).unwrap();
        ledger.leave(NOW, all[at]);
        assert_eq!(ledger.poll_event(), Some(LedgerEvent::Granted(claims[at + 1])));
        assert!(matches!(ledger.poll_event(), Some(LedgerEvent::ClaimEnded(..))));
    }
}

/// Each holds a lock and waits for that of the one before. Going through the chain for each link
/// would take minutes.
#[test]
fn a_chain_of_locks_grows_from_either_end() {
    const LINKS: usize = MAX_POOLS;
    let lock = |number: usize| Pool::lock(number.to_string());
    for order in [Vec::from_iter(1..LINKS), Vec::from_iter((1..LINKS).rev())] {
        let mut ledger = Ledger::new();
        let all = sessions(&mut ledger, LINKS);
        let hold = |(number, &holder)| ledger.try_acquire(NOW, holder, &lock(number), ()).unwrap();
        let held = Vec::from_iter(all.iter().enumerate().map(hold));
        for number in order {
            ledger.acquire(NOW, all[number], &lock(number - 1), LONG, ()).unwrap();
        }
        let refusal = ledger.acquire(NOW, all[0], &lock(LINKS - 1), LONG, ());
        assert!(matches!(refusal, Err(Refusal::Deadlock { cycle, .. }) if cycle.len() == LINKS));
        // As a broker does when their connections end.
        for claim in held {
            let stand_in = ledger.join();
            ledger.hand_over(NOW, claim, stand_in).unwrap();
        }
    }
}

#[test]
fn waits_for_any_and_their_members_are_limited() {
    let mut ledger = Ledger::new();
    let (me, others) = (ledger.join(), sessions(&mut ledger, MAX_MEMBERS + 1));
    assert_eq!(ledger.declare_any(NOW, me, &[], ()), Err(Refusal::InvalidMembers));
    assert_eq!(ledger.declare_any(NOW, me, &others, ()), Err(Refusal::InvalidMembers));
    let widest = ledger.declare_any(NOW, me, &others[1..], ()).unwrap();
    assert_eq!(ledger.any_wait(widest).unwrap().to(), &others[1..]);
    (1..MAX_WAITS).for_each(|_| _ = ledger.declare_any(NOW, me, &others[..1], ()).unwrap());
    assert_eq!(ledger.declare_any(NOW, me, &others[..1], ()), Err(Refusal::TooManyWaits));
}
