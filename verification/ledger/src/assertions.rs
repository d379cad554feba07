//! The properties. Each takes what the shipped code showed, and panics if it is wrong.

use unwedge_core::{Dependency, Ending};

use super::state::{has, pool_named, set_of};
use super::{Action, Oracle, POOLS, Rig, Seat, State, Ticks, Verdict, WaitNo};

/// 1: nobody is stuck.
pub fn nobody_stuck(state: &State) {
    assert_eq!(state.stuck(), 0, "a deadlock was missed: {state:?}");
}

/// 2: a wait is refused for deadlock if and only if it would leave someone stuck.
pub fn verdict(found: Verdict, expected: Verdict) {
    let fault = match (found, expected) {
        _ if found == expected => return,
        (_, Verdict::Deadlock) => "a deadlock was missed",
        (Verdict::Deadlock, _) => "a false refusal",
        _ => "a wrong verdict",
    };
    panic!("{fault}: {found:?}, where the oracle says {expected:?}");
}

/// 2: the path that a refusal names is real, starts with the refused wait, and is stuck.
pub fn real_cycle(oracle: &Oracle, action: Action, cycle: &[Seat], how: &[Dependency<Seat>]) {
    let (state, seats) = (oracle.refused(), set_of(cycle.iter().copied()));
    assert_eq!(seats.count_ones() as usize, cycle.len(), "{cycle:?} names a session twice");
    assert_eq!(seats & !state.stuck(), 0, "not all of {cycle:?} would be stuck");
    assert_eq!(cycle.len(), how.len(), "{how:?} does not explain {cycle:?}");
    let links = cycle.iter().zip(cycle.iter().cycle().skip(1)).zip(how);
    let waits = Vec::from_iter(links.map(|((&from, &to), how)| waits_for(state, from, to, how)));
    assert!(waits.iter().all(|it| !it.is_empty()), "{cycle:?} by {how:?} is not in {state:?}");
    let starts_right = match action {
        Action::Reclaim { by, .. } | Action::HandOver { to: by, .. } => cycle[0] == by,
        Action::Block { wait, .. } => waits[0].contains(&wait),
        _ => waits[0].contains(&oracle.admitted()),
    };
    assert!(starts_right, "{cycle:?} does not start with the refused wait");
}

/// The waits by which `from` depends on `to` in just this way.
fn waits_for(state: &State, from: Seat, to: Seat, how: &Dependency<Seat>) -> Vec<WaitNo> {
    match how {
        Dependency::Any { among, .. } => {
            let among = set_of(among.iter().copied());
            let own = state.any.iter().filter(|it| it.from == from && has(among, to));
            own.filter(|it| it.among == among).map(|it| it.number).collect()
        }
        Dependency::Slot { pool, slots, holders, .. } => {
            let pool = pool_named(pool);
            assert_eq!((*slots, holders), (POOLS[pool].1, &state.holders(pool).collect()));
            let claims = state.claims_by_pool().into_iter().filter(|it| it.pool == pool);
            let behind = claims.skip_while(|it| it.by != to).skip(1);
            behind.filter(|it| it.by == from && it.deadline.is_some()).map(|it| it.number).collect()
        }
        _ => {
            let link = (from, to, *how == Dependency::Ask);
            let edges = state.waits.iter().filter(|it| it.blocking);
            edges
                .filter(|it| (it.from, it.to, it.deadline.is_some()) == link)
                .map(|it| it.number)
                .collect()
        }
    }
}

/// 3: the waits are exactly the live ones. `found` has its claims by pool, and each queue in order.
pub fn same_state(found: &State, expected: &State) {
    assert_eq!(found.waits, expected.waits, "an edge is missing or a phantom");
    assert_eq!(found.any, expected.any, "a wait for any is missing or a phantom");
    assert!(found.claims.len() <= expected.claims.len(), "a slot is leaked: {found:?}");
    assert_eq!(found.claims, expected.claims_by_pool(), "a claim is missing or out of its order");
}

/// 3: no pool has more holders than slots, nor a free slot beside a waiter unless it `is_paused`.
pub fn slots_add_up(state: &State, is_paused: bool) {
    for claim in &state.claims {
        let holders = state.holders(claim.pool).count();
        assert!(holders <= POOLS[claim.pool].1, "more holders than slots: {state:?}");
        let is_idle = claim.deadline.is_some() && state.has_free_slot(claim.pool);
        assert!(!is_idle || is_paused, "a free slot beside a waiter: {state:?}");
    }
}

/// 4: each wait ends once, when and as it should.
pub fn same_endings(found: &mut [(WaitNo, Ending)], expected: &[(WaitNo, Ending)]) {
    found.sort_unstable();
    assert_eq!(found, expected, "the wrong waits ended");
}

/// 4: the next timer is the earliest deadline.
pub fn earliest_timer(timer: Option<Ticks>, deadlines: impl Iterator<Item = Ticks>) {
    assert_eq!(timer, deadlines.min(), "the timer is not the earliest deadline");
}

/// 5: past all deadlines every ask and every wait for a slot has ended, and once everyone has left nothing remains.
pub fn drains(mut rig: impl Rig, schedule: &mut Vec<Action>) {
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
