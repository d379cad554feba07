//! The tracker of a process tree against its model, and the memory watch.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use unwedge_core::Instant;
use unwedge_core::run::internal::{Measure, MemoryUsage, MemoryWatch, Pid, total_memory};
use unwedge_verification::tree::{Scenario, Script, explore, play};

fn search(moves: usize, wanted: impl Fn(&Scenario) -> bool) {
    let scenarios = Vec::from_iter(Scenario::all().into_iter().filter(wanted));
    let schedules: usize = scenarios.iter().map(|scenario| explore(*scenario, moves)).sum();
    println!("{} scenarios, {schedules} schedules", scenarios.len());
    assert!(schedules > scenarios.len() * 10);
}

#[test]
fn search_one_move() {
    search(1, |_| true);
}

#[test]
fn search_two_moves_during_a_drop() {
    search(2, |scenario| {
        let system = scenario.system;
        scenario.script == Script::Drop && system.is_slow && system.lists_children
    });
}

#[test]
#[ignore = "it takes minutes"]
fn deep_search_two_moves() {
    search(2, |_| true);
}

proptest! {
    #![proptest_config(super::seeded(10_000))]

    #[test]
    fn many_moves(script in vec(any::<u8>(), 2..50)) {
        play(&script);
    }
}

#[test]
fn memory_is_over_only_if_each_measure_says_so() {
    let cases: [(&[u64], bool); 4] = [
        (&[100], false),
        (&[101, 100], false),
        (&[999, 101, 100], false),
        (&[101, 101, 101], true),
    ];
    for (sums, is_over) in cases {
        let mut asked = Vec::new();
        let measure_bytes = |measure| {
            asked.push(measure);
            sums[asked.len() - 1]
        };
        assert_eq!(MemoryWatch::new(100).check(measure_bytes), is_over, "{sums:?}");
        let in_order = [Measure::Resident, Measure::Proportional, Measure::Proportional];
        assert_eq!(asked, in_order[..sums.len()]);
    }
}

#[test]
fn memory_is_checked_more_often_near_the_limit_but_for_a_fifth_of_the_time_at_most() {
    let at = |millis| Instant::ZERO + Duration::from_millis(millis);
    for (used_mib, took, wait) in [(0, 0, 100), (824, 0, 50), (1023, 0, 10), (1023, 7, 28)] {
        let mut watch = MemoryWatch::new(1024 << 20);
        assert!(!watch.check(|_| used_mib << 20));
        assert_eq!(watch.next_check(at(5), at(5 + took)), at(5 + took + wait));
    }
}

#[test]
fn where_shares_are_hidden_only_what_cannot_be_shared_adds_up() {
    let started = |pid, anonymous| MemoryUsage {
        pid: Pid(pid),
        parent: Some(Pid(1)),
        group: Some(Pid(2)),
        is_fork: false,
        touched: 0,
        anonymous,
        shared: 0,
        measured: None,
    };
    let fork = |pid, anonymous| MemoryUsage {
        parent: Some(Pid(2)),
        is_fork: true,
        ..started(pid, anonymous)
    };
    let mapping = |pid| MemoryUsage { shared: 40, ..started(pid, 1) };
    let shown = |pid| MemoryUsage { measured: Some(25), ..fork(pid, 40) };
    let cases: [(&[MemoryUsage], u64); 7] = [
        (&[started(2, 40), started(3, 40)], 80),
        (&[started(2, 40), fork(3, 40), fork(4, 39)], 40),
        (&[started(2, 5), fork(3, 45), fork(4, 45)], 85),
        (&[started(2, 40), MemoryUsage { touched: 99, ..fork(3, 40) }], 80),
        (&[fork(3, 40), fork(4, 41)], 41),
        (&[mapping(2), mapping(3)], 42),
        (&[shown(3), shown(4)], 50),
    ];
    for (processes, total) in cases {
        assert_eq!(total_memory(processes), total, "{processes:?}");
    }
}
