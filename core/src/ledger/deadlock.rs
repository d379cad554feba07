//! The rule for deadlock: every new wait is judged here.
//!
//! Nobody is stuck before a new wait. So only its waiter, the *origin*, and those who depend on the
//! origin can become stuck through it. That happens exactly if the wait cannot be satisfied for as
//! long as the origin does not finish. Three methods decide that. They agree, and the cheapest one
//! that applies is used:
//!
//! 1. A wait for another session that has no wait and no claim is safe. This is the usual case.
//! 2. While all waits are for single sessions, a deadlock is a cycle: see [`find_cycle`].
//! 3. With waits for slots or for any of several, a cycle can be harmless: see [`Stuck`].
//!
//! `verification/proof` proves the rule on a model, and compares this code with that.

use alloc::vec;
use alloc::vec::Vec;

use super::cycle_search::find_cycle;
use super::edges::Edges;
use super::stuck::Stuck;
use super::types::{EdgeKind, Refusal, SessionId};
use super::view::{Budget, Target, View};
use crate::Dependency;

/// Refuses a new wait of `origin` for `target`, if that would leave someone stuck.
#[inline]
pub(super) fn check_new_wait<'a, T>(
    view: View<'a, T>,
    origin: SessionId,
    target: Target<'a>,
) -> Result<(), Refusal> {
    if let Target::Session(to, _) = target
        && to != origin
        && view.is_idle(to)
    {
        return Ok(());
    }
    search(view, origin, target)
}

/// Refuses if a wait that `origin` has already can no longer be satisfied. That can happen when it
/// gets a slot out of turn, since the pool's queue then depends on it.
pub(super) fn check_open_waits<T>(view: View<'_, T>, origin: SessionId) -> Result<(), Refusal> {
    let dependents = view.dependents(origin, Budget::UNLIMITED).expect("the budget is unlimited");
    let stuck = Stuck::find(view, origin, dependents);
    let unmet = stuck.unmet_waits_of(origin);
    if unmet.is_empty() {
        return Ok(());
    }
    stuck.refuse(unmet)
}

/// Methods 2 and 3, apart so that method 1 is small enough to inline.
fn search<'a, T>(view: View<'a, T>, origin: SessionId, target: Target<'a>) -> Result<(), Refusal> {
    let has_only_edges = !view.pools.has_queued_claims() && view.any_waits.is_empty();
    if has_only_edges && let Target::Session(to, kind) = target {
        return match find_cycle(view.edges, origin, to, view.answered) {
            Some(cycle) => Err(refusal_for_cycle(view.edges, cycle, kind)),
            None => Ok(()),
        };
    }

    // `Stuck` needs all who depend on the origin, and those may be many. But a wait that does not
    // lead back to the origin is safe, however many they are. So the two walks take turns, each time
    // with twice the budget, and the cost is that of the smaller side. A newcomer to a long queue
    // has no dependents, and a chain of locks grows from either end in constant time for each link.
    let mut steps = 1;
    loop {
        if let Ok(dependents) = view.dependents(origin, Budget(steps)) {
            let stuck = Stuck::find(view, origin, dependents);
            if stuck.can_satisfy(target) {
                return Ok(());
            }
            return stuck.refuse(vec![target]);
        }
        // Only "no" settles it. After "maybe", the next rounds go on until `dependents` fits.
        if let Ok(false) = view.may_depend_on(target, origin, Budget(steps)) {
            return Ok(());
        }
        steps *= 2;
    }
}

/// The refusal for a cycle whose first link is the new wait, and whose others are in `edges`.
fn refusal_for_cycle<T>(edges: &Edges<T>, cycle: Vec<SessionId>, new_wait: EdgeKind) -> Refusal {
    let mut dependencies = Vec::with_capacity(cycle.len());
    dependencies.push(Dependency::from(new_wait));
    for position in 1..cycle.len() {
        let waiter = cycle[position];
        let target = cycle[(position + 1) % cycle.len()];
        dependencies.push(edges.kind_between(waiter, target).into());
    }
    Refusal::Deadlock { cycle, dependencies }
}
