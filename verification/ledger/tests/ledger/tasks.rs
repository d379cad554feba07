//! The ledger's tasks: against the oracle, at their limit, and as people are shown them.

use std::time::Duration;

use unwedge_core::*;
use unwedge_ledger_checks::{Bounds, Kinds, LedgerRig, Mix, USUAL_CASES, explore, play};

use crate::asks::FOUR_ASKS;

const NOW: Instant = Instant::ZERO;
const LONG: Duration = Duration::from_secs(600);
const CASES: [&str; 3] = ["a cycle through a task", "a refused hand-over", "a grant"];

const TASKS: Bounds = Bounds {
    sessions: 3,
    waits: 3,
    ticks: 0,
    rejoins: 1,
    unusual: 2,
    kinds: Kinds { pools: 1, tasks: true, ..Kinds::NONE },
    ..FOUR_ASKS
};

fn search(bounds: Bounds) {
    let (explored, tally) = explore(bounds);
    println!("{bounds:?}: {explored:?}");
    tally.assert_reached(&CASES);
}

#[test]
fn search_a_task_and_a_lock() {
    search(TASKS);
}

#[test]
#[ignore = "takes minutes"]
fn deep_search_two_tasks() {
    search(Bounds { rejoins: 2, ..TASKS });
}

#[test]
fn long_schedules() {
    let tally = crate::scripts::<4, _>(1000, 300, |bytes, tally| {
        play::<LedgerRig>(Mix::Tasks, bytes, tally);
    });
    tally.assert_reached(&USUAL_CASES);
    tally.assert_reached(&CASES);
}

#[test]
fn a_session_has_a_limited_number_of_tasks() {
    let mut ledger = Ledger::new();
    let mut parent = ledger.join();
    for _ in 0..MAX_WAITS {
        parent = ledger.begin_task(NOW, parent, TaskKind::Awaited, ()).unwrap();
    }
    let refusal = ledger.begin_task(NOW, parent, TaskKind::Background, ());
    assert_eq!(refusal, Err(Refusal::TooManyTasks));
}

#[test]
fn a_task_is_shown_under_its_sessions_name() {
    let mut ledger = Ledger::new();
    let (a, b) = (ledger.join(), ledger.join());
    let peer = |id| {
        let name = [(a, "a"), (b, "b")].into_iter().find(|it| it.0 == id).unwrap().1;
        Some(Peer::new(name.to_uppercase(), name))
    };
    let outer = ledger.begin_task(NOW, a, TaskKind::Awaited, ()).unwrap();
    let inner = ledger.begin_task(NOW, outer, TaskKind::Awaited, ()).unwrap();
    let job = ledger.begin_task(NOW, b, TaskKind::Background, ()).unwrap();
    ledger.ask(NOW, inner, b, LONG, ()).unwrap();
    ledger.ask(NOW, job, a, LONG, ()).unwrap();

    let graph = Graph::of(NOW, &ledger, peer, |_| None);
    let [job] = graph.sessions() else { panic!("{graph:?}") };
    assert_eq!((job.name(), job.is_one_shot()), (Some("b"), true));
    let edges = Vec::from_iter(graph.edges().iter().map(|edge| (edge.from(), edge.to())));
    assert_eq!(edges, [("A", "B"), (job.id(), "A")]);

    let Err(Refusal::Deadlock { cycle, dependencies, .. }) = ledger.ask(NOW, b, a, LONG, ()) else {
        panic!("it was not refused");
    };
    let cycle = Cycle::of(&ledger, cycle, dependencies, peer);
    assert_eq!(cycle.to_string(), "b → a → b");
    assert_eq!(cycle.dependencies(), [Dependency::Ask, Dependency::Ask]);
}
