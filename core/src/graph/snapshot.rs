//! Takes a [`Graph`] from a [`Ledger`].

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::{AnyEdge, Edge, Graph, OpenAsk, PoolState};
use crate::{Instant, Ledger, Peer, SessionId, Wait};

impl Graph {
    /// The waits in `ledger`, with those of each awaited task shown as its parent's.
    ///
    /// `peer_of` names a session, or returns `None` for one whose waits are to be left out, such as
    /// one in another scope. `is_read` tells whether an ask's target has read it.
    ///
    /// The result lists only background tasks as its sessions. The caller knows which real sessions
    /// are to be listed, and adds them with [`Self::with_sessions`].
    #[doc(hidden)]
    pub fn of<T>(
        now: Instant,
        ledger: &Ledger<T>,
        peer_of: impl FnMut(SessionId) -> Option<Peer>,
        is_read: impl Fn(&Wait<T>) -> Option<bool>,
    ) -> Self {
        let mut snapshot = Snapshot { now, ledger, peer_of, background_tasks: BTreeMap::new() };
        let edges = snapshot.edges();
        let any_waits = snapshot.any_waits();
        let pools = snapshot.pools();
        let open_asks = snapshot.open_asks(is_read);
        let sessions = snapshot.background_tasks.into_values().collect();
        Self { sessions, edges, any_waits, pools, open_asks, activities: Vec::new() }
    }
}

/// The arguments of [`Graph::of`], and what it collects on the way.
struct Snapshot<'a, T, F> {
    now: Instant,
    ledger: &'a Ledger<T>,
    peer_of: F,
    /// The background tasks that the graph has named so far.
    background_tasks: BTreeMap<SessionId, Peer>,
}

impl<T, F: FnMut(SessionId) -> Option<Peer>> Snapshot<'_, T, F> {
    /// This and [`Self::open_asks`] must list the blocking asks in the same order, and leave out
    /// the same ones: see [`Graph::open_asks`]. No ask has a task as its target.
    fn edges(&mut self) -> Vec<Edge> {
        let mut edges = Vec::new();
        for (_, wait) in self.ledger.waits() {
            // Only its parent waits for an awaited task. The graph shows that task under the
            // parent's id, so this edge would lead from the parent to itself.
            let target_is_awaited_task = self.ledger.parent_of(wait.to()).is_some();
            if !wait.is_blocking() || target_is_awaited_task {
                continue;
            }
            let Some(from) = self.shown_id(wait.from()) else { continue };
            let Some(to) = self.shown_id(wait.to()) else { continue };
            edges.push(Edge {
                from,
                to,
                age_ms: millis_between(wait.since(), self.now),
                remaining_ms: wait.deadline().map(|due| millis_between(self.now, due)),
            });
        }
        edges
    }

    fn any_waits(&mut self) -> Vec<AnyEdge> {
        let mut any_waits = Vec::new();
        for (_, wait) in self.ledger.any_waits() {
            let Some(from) = self.shown_id(wait.from()) else { continue };
            let to = wait.to().iter().filter_map(|&member| self.shown_id(member)).collect();
            any_waits.push(AnyEdge { from, to, age_ms: millis_between(wait.since(), self.now) });
        }
        any_waits
    }

    fn pools(&mut self) -> Vec<PoolState> {
        let mut pools = Vec::new();
        'pools: for (pool, claims) in self.ledger.pools() {
            let mut state = PoolState::empty(pool.name(), pool.slots());
            for claim in claims {
                // All claims on a pool come from one scope. So if `peer_of` leaves out one claimant,
                // the whole pool belongs to a scope that this graph must not show.
                let Some(id) = self.shown_id(claim.session()) else { continue 'pools };
                if claim.is_held() {
                    state.holders.push(id);
                } else {
                    state.queue.push(id);
                }
            }
            pools.push(state);
        }
        pools
    }

    /// In the ledger's order, like [`Self::edges`], as readers pair the two lists by position.
    fn open_asks(&mut self, is_read: impl Fn(&Wait<T>) -> Option<bool>) -> Vec<OpenAsk> {
        let mut open_asks = Vec::new();
        for (_, wait) in self.ledger.waits() {
            // Only an ask has a deadline.
            let Some(due) = wait.deadline() else { continue };
            let Some(from) = self.shown_id(wait.from()) else { continue };
            let Some(to) = self.shown_id(wait.to()) else { continue };
            open_asks.push(OpenAsk {
                from,
                to,
                age_ms: millis_between(wait.since(), self.now),
                remaining_ms: millis_between(self.now, due),
                released: !wait.is_blocking(),
                read: is_read(wait),
            });
        }
        open_asks
    }

    /// The id under which the graph shows a session or a task, or `None` if it is left out. A
    /// background task gets an id of its own, and is noted for the graph's list of sessions.
    fn shown_id(&mut self, mut actor: SessionId) -> Option<String> {
        // Climb through the awaited tasks, to a session or a background task.
        while let Some(parent) = self.ledger.parent_of(actor) {
            actor = parent;
        }
        let session = self.ledger.session_of(actor);
        let peer = (self.peer_of)(session)?;
        if actor == session {
            return Some(peer.id().into());
        }

        let id = format!("task{}@{}", actor.serial(), peer.id());
        let name = peer.name().map(String::from);
        // Like a one-shot client, the task is in no list of sessions, and its name is only a label.
        // `Peer::is_one_shot` stands for both.
        let is_one_shot = true;
        self.background_tasks.insert(actor, Peer::from_parts(id.clone(), name, is_one_shot));
        Some(id)
    }
}

fn millis_between(earlier: Instant, later: Instant) -> u64 {
    later.duration_since(earlier).as_millis() as u64
}
