//! The five properties. Each takes what the shipped code showed, and panics if it is wrong.

use unwedge_core::Ending;

use super::oracle::closure;
use super::{Action, Oracle, Rig, Seat, Ticks, Verdict, Wait, WaitNo};

/// 1: the graph has no cycle.
pub(super) fn acyclic(seats: usize, waits: &[Wait]) {
    for (seat, row) in closure(seats, waits.iter()).into_iter().enumerate() {
        assert!(row >> seat & 1 == 0, "a cycle runs through seat {seat}: {waits:?}");
    }
}

/// 2: a wait is refused for deadlock if and only if it would close a cycle.
pub(super) fn verdict(found: Verdict, expected: Verdict) {
    let fault = match (found, expected) {
        _ if found == expected => return,
        (_, Verdict::Deadlock) => "a deadlock was missed",
        (Verdict::Deadlock, _) => "a false refusal",
        _ => "a wrong verdict",
    };
    panic!("{fault}: {found:?}, where the oracle says {expected:?}");
}

/// 2: the path that a refusal names is real.
pub(super) fn real_cycle(oracle: &Oracle, action: Action, cycle: &[Seat]) {
    let (from, to, answered) = match action {
        Action::Ask { from, to, .. } | Action::Declare { from, to } => (from, to, None),
        Action::ReplyAndAsk { by, wait, .. } => (by, oracle.ends(wait).0, Some(wait)),
        _ => panic!("only a new wait can close a cycle"),
    };
    let mut links = cycle.iter().copied().zip(cycle.iter().copied().cycle().skip(1));
    assert_eq!(links.next(), Some((from, to)), "{cycle:?} does not start with the refused wait");
    for link in links {
        let mut edges = oracle.open().iter().filter(|w| w.blocking && Some(w.number) != answered);
        assert!(edges.any(|w| (w.from, w.to) == link), "{link:?} of {cycle:?} is not an edge");
    }
    let distinct = cycle.iter().fold(0_u64, |seen, seat| seen | 1 << seat).count_ones();
    assert_eq!(distinct as usize, cycle.len(), "{cycle:?} names a session twice");
}

/// 3: the edges are exactly the live waits.
pub(super) fn same_waits(found: &[Wait], expected: &[Wait]) {
    assert_eq!(found, expected, "an edge is missing or a phantom");
}

/// 4: each wait ends once, when and as it should.
pub(super) fn same_endings(found: &mut [(WaitNo, Ending)], expected: &[(WaitNo, Ending)]) {
    found.sort_unstable();
    assert_eq!(found, expected, "the wrong waits ended");
}

/// 4: the next timer is the earliest deadline.
pub(super) fn earliest_timer(timer: Option<Ticks>, deadlines: impl Iterator<Item = Ticks>) {
    assert_eq!(timer, deadlines.min(), "the timer is not the earliest deadline");
}

/// 5: past all deadlines every ask has ended, and once everyone has left nothing remains.
pub(super) fn drains(mut rig: impl Rig, schedule: &mut Vec<Action>) {
    let last = rig.oracle().deadlines().max().unwrap_or(0);
    let wait = [Action::Advance { ticks: last.saturating_sub(rig.oracle().now()) }, Action::Timer];
    let leave = (0..rig.oracle().seats()).map(|seat| Action::Leave { seat });
    for action in wait.into_iter().chain(leave) {
        schedule.push(action);
        rig.step(action);
        if action == Action::Timer {
            assert_eq!(rig.oracle().deadlines().next(), None, "an ask outlived every deadline");
        }
    }
    rig.assert_empty();
}
