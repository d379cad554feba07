//! What the users of pools may see: by what they were told, never more holders than slots.

use std::time::Duration;

use unwedge_core::{Graph, Instant};

use crate::asks::assertions::slots_add_up;
use crate::asks::state::{pool_named, set_of};
use crate::asks::{AnyWait, Claim, POOLS, PoolNo, State, Wait};

/// How long a new broker grants nothing, by the docs.
const RECLAIM_TIME: Duration = Duration::from_secs(3);

/// What has happened since all was last calm.
#[derive(Clone, Debug, Default)]
pub(super) struct Slots {
    /// Time has passed in which no bytes moved.
    pub(super) has_stalled: bool,
    /// Time has passed in which no timer fired.
    pub(super) has_frozen: bool,
    /// The broker's machine has lost all that it knew of holders, who go on elsewhere.
    pub(super) has_lost_power: bool,
    is_down: bool,
    restarted: Option<Instant>,
}

/// Whether a process is on another machine than the broker, and so has no lease.
pub(super) fn is_remote(process: usize) -> bool {
    process % 3 == 1
}

impl Slots {
    pub(super) fn broker_ends(&mut self, power_cut: bool) {
        self.has_lost_power |= power_cut;
        self.is_down = true;
    }

    pub(super) fn broker_runs(&mut self, now: Instant) {
        if std::mem::take(&mut self.is_down) {
            self.restarted = Some(now);
        }
    }

    pub(super) fn has_restarted(&self) -> bool {
        self.restarted.is_some()
    }

    /// A user has been granted a slot, and these processes now think that they hold one. The one
    /// excuse while the power stays on is that of a remote holder that was frozen.
    pub(super) fn granted(&self, pool: PoolNo, holders: impl Iterator<Item = usize>) {
        let sure =
            Vec::from_iter(holders.filter(|&process| !(self.has_frozen && is_remote(process))));
        let is_within = sure.len() <= POOLS[pool].1;
        assert!(is_within || self.has_lost_power, "more holders than slots: {sure:?}");
    }

    /// Nothing is under way. The broker's `state` must have exactly the claims that are `held`.
    pub(super) fn calm(&mut self, now: Instant, state: &State, mut held: Vec<Claim>) {
        slots_add_up(state, self.restarted.is_some_and(|at| now < at + RECLAIM_TIME));
        let mut in_graph = state.claims.clone();
        for claims in [&mut in_graph, &mut held] {
            claims.sort_by_key(|claim| (claim.pool, claim.deadline, claim.by));
        }
        assert_eq!(in_graph, held, "a slot is leaked, or its holder was not told of its loss");
        self.has_stalled = false;
        self.has_frozen = false;
        self.has_lost_power = false;
    }
}

/// A graph in the oracle's terms, with no numbers or times. A task counts as its session.
pub(super) fn state_of(graph: &Graph, session: impl Fn(&str) -> Option<usize>) -> State {
    let seat = |id: &str| {
        let id = id.split_once('@').map_or(id, |(_, session)| session);
        session(id).unwrap_or_else(|| panic!("{id} is no known session"))
    };
    let waits = graph.edges().iter().map(|edge| {
        let from = seat(edge.from());
        let to = seat(edge.to());
        let deadline = edge.remaining().map(|_| 0);
        Wait { number: 0, from, to, since: 0, deadline, blocking: true }
    });
    let any = graph.any_waits().iter().map(|wait| {
        let among = set_of(wait.to().iter().map(|id| seat(id)));
        AnyWait { number: 0, from: seat(wait.from()), among, since: 0 }
    });
    let claims = graph.pools().iter().flat_map(|state| {
        let pool = pool_named(state.pool().name());
        let held = state.holders().iter();
        let all = held.map(|id| (id, None)).chain(state.queue().iter().map(|id| (id, Some(0))));
        all.map(move |(id, deadline)| Claim { number: 0, by: seat(id), pool, deadline })
    });
    State { waits: waits.collect(), any: any.collect(), claims: claims.collect() }
}
