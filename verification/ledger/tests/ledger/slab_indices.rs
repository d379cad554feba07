//! Slab indices are used again, and neither ids nor the ledger's standard traits show that.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use unwedge_core::{Instant, Ledger, WaitId};

const NOW: Instant = Instant::ZERO;

/// Two waits begin and end in `order`, which decides the index of a third that stays.
fn after_reuse(order: [usize; 2], tag: &'static str) -> (Ledger<&'static str>, [WaitId; 3]) {
    let mut ledger = Ledger::new();
    let (a, b) = (ledger.join(), ledger.join());
    let ended = [(); 2].map(|()| ledger.declare(NOW, a, b, "ended").unwrap());
    for index in order {
        ledger.cancel(NOW, a, ended[index]).unwrap();
        ledger.poll_ended().unwrap();
    }
    let open = ledger.declare(NOW, a, b, tag).unwrap();
    (ledger, [ended[0], ended[1], open])
}

fn hash(ledger: &Ledger<&str>) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(ledger)
}

#[test]
fn the_same_waits_in_other_indices_are_equal() {
    let [(one, _), (other, _)] = [[0, 1], [1, 0]].map(|order| after_reuse(order, "open"));
    assert_eq!(one, other);
    assert_eq!(hash(&one), hash(&other));
    assert_eq!(format!("{one:?}"), format!("{other:?}"));
}

#[test]
fn other_waits_in_the_same_indices_differ() {
    let [(one, _), (other, _)] = ["one", "other"].map(|tag| after_reuse([0, 1], tag));
    assert_ne!(one, other);
    assert_ne!(hash(&one), hash(&other));
    assert_ne!(format!("{one:?}"), format!("{other:?}"));
}

#[test]
fn ids_are_ordered_and_printed_by_age() {
    let (_, ids) = after_reuse([1, 0], "open");
    for (age, id) in ids.iter().enumerate() {
        assert_eq!(format!("{id:?}"), format!("WaitId({age})"));
        for (other_age, other) in ids.iter().enumerate() {
            assert_eq!(id.partial_cmp(other), age.partial_cmp(&other_age));
            assert_eq!(id.cmp(other), age.cmp(&other_age));
        }
    }
}

#[test]
fn sessions_have_indices_of_their_own_which_are_used_again() {
    let mut ledger = Ledger::<()>::new();
    let (stays, leaves) = (ledger.join(), ledger.join());
    assert_ne!(stays.index(), leaves.index());
    ledger.leave(NOW, leaves);
    let newcomer = ledger.join();
    assert_eq!(newcomer.index(), leaves.index());
    assert!(newcomer > leaves);
}
