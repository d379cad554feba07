//! The containment against its model, and the memory watch.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use unwedge_core::Instant;
use unwedge_core::run::internal::{Measure, MemoryWatch};
use unwedge_verification::containment::{Scenario, Script, explore, play};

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
    search(2, |it| it.script == Script::Drop && it.system.is_slow && !it.system.has_subreaper);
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
    use Measure::{Proportional, Resident};
    let cases: [(&[u64], bool); 4] = [
        (&[100], false),
        (&[101, 100], false),
        (&[999, 101, 100], false),
        (&[101, 101, 101], true),
    ];
    for (sums, is_over) in cases {
        let mut asked = Vec::new();
        let measure = |how| {
            asked.push(how);
            sums[asked.len() - 1]
        };
        assert_eq!(MemoryWatch::new(100).check(measure), is_over, "{sums:?}");
        assert_eq!(asked, [Resident, Proportional, Proportional][..sums.len()]);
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
