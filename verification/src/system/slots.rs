//! What the users of pools may see: never more holders than slots, also across a crash.

use std::time::Duration;

use unwedge_core::{Graph, Instant};

use crate::asks::assertions::slots_add_up;
use crate::asks::state::{has, pool_named, set_of};
use crate::asks::{AnyWait, Claim, POOLS, PoolNo, Seats, State, Wait};

/// How long the holders have, by the docs.
const RECLAIM_TIME: Duration = Duration::from_secs(3);

/// What has happened since all was last calm that may have cost a holder its slot unawares.
#[derive(Clone, Debug, Default)]
pub(super) struct Slots {
    /// Those whose own connection may have ended.
    disturbed: Seats,
    /// From when a later broker may grant anew.
    at_risk: Option<Instant>,
    is_down: bool,
    restarted: Option<Instant>,
}

impl Slots {
    pub(super) fn disturb(&mut self, session: usize) {
        self.disturbed |= 1 << session;
    }

    /// A power cut takes the marker too.
    pub(super) fn broker_ends(&mut self, now: Instant, power_cut: bool) {
        let due = if power_cut { now } else { now + RECLAIM_TIME };
        (self.at_risk, self.is_down) = (Some(self.at_risk.map_or(due, |it| it.min(due))), true);
    }

    pub(super) fn broker_runs(&mut self, now: Instant) {
        if std::mem::take(&mut self.is_down) {
            self.restarted = Some(now);
        }
    }

    pub(super) fn has_restarted(&self) -> bool {
        self.restarted.is_some()
    }

    /// A user has been granted a slot, and these sessions now think that they hold one.
    pub(super) fn granted(&self, now: Instant, pool: PoolNo, holders: impl Iterator<Item = usize>) {
        let sure = Vec::from_iter(holders.filter(|&session| !has(self.disturbed, session)));
        let excused = self.at_risk.is_some_and(|from| now >= from);
        assert!(sure.len() <= POOLS[pool].1 || excused, "more holders than slots: {sure:?}");
    }

    /// Nothing is under way. The broker's `state` must have exactly the claims that users `hold`.
    pub(super) fn calm(&mut self, now: Instant, state: &State, hold: Vec<Claim>) {
        slots_add_up(state, self.restarted.is_some_and(|at| now < at + RECLAIM_TIME));
        let mut both = [state.claims.clone(), hold];
        both.iter_mut().for_each(|claims| claims.sort_by_key(|it| (it.pool, it.deadline, it.by)));
        assert_eq!(both[0], both[1], "a slot is leaked, or its holder was not told of its loss");
        (self.disturbed, self.at_risk) = (0, None);
    }
}

/// A graph in the oracle's terms, with no numbers or times.
pub(super) fn state_of(graph: &Graph, session: impl Fn(&str) -> Option<usize>) -> State {
    let seat = |id: &str| session(id).unwrap_or_else(|| panic!("{id} is no known session"));
    let waits = graph.edges().iter().map(|edge| {
        let (from, to, deadline) =
            (seat(edge.from()), seat(edge.to()), edge.remaining().map(|_| 0));
        Wait { number: 0, from, to, since: 0, deadline, blocking: true }
    });
    let any = graph.any_waits().iter().map(|wait| {
        let among = set_of(wait.to().iter().map(|id| seat(id)));
        AnyWait { number: 0, from: seat(wait.from()), among, since: 0 }
    });
    let claims = graph.pools().iter().flat_map(|state| {
        let (pool, held) = (pool_named(state.pool().name()), state.holders().iter());
        let all = held.map(|id| (id, None)).chain(state.queue().iter().map(|id| (id, Some(0))));
        all.map(move |(id, deadline)| Claim { number: 0, by: seat(id), pool, deadline })
    });
    State { waits: waits.collect(), any: any.collect(), claims: claims.collect() }
}
