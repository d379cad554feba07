//! The answers to `list`, `graph` and `status`. The first two show only the requester's scope.

use alloc::borrow::Cow;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use serde::Serialize;
use unwedge_core::{BrokerStatus, Graph, SessionId};

use super::Router;
use crate::frame::{BrokerFrame, Text, WirePeer, encode};
use crate::limits;

/// A `graph` frame takes no further item once it has this many bytes. The item that crosses the
/// line can add a quarter of a frame (see [`POOL_PIECE`], and `MAX_MEMBERS_BYTES` in
/// `waits/declared.rs`). That leaves a quarter for commas and the request's id.
const GRAPH_FRAME_BYTES: usize = limits::FRAME / 2;
/// A pool is sent in pieces of this many holders and as many waiters. Those 32 ids fit in a quarter
/// of a frame even if each has 1 KiB, and JSON's escapes make it six times as long.
const POOL_PIECE: usize = 16;

impl Router {
    /// The broker's version, limits and counters.
    pub fn broker_status(&self) -> BrokerStatus {
        let mut counters = self.waits.counters(self.now.instant).to_vec();
        counters.extend(self.mailer.counters());
        counters.push(("connections", self.conns.len()));
        counters.push(("sessions", self.roster.connected_count()));
        counters.push(("absent_sessions", self.roster.disconnected_count()));
        counters.extend(self.history.counters());
        let counters: Vec<_> = counters.iter().map(|&(name, count)| (name, count as u64)).collect();

        let mut limits = limits::ALL.to_vec();
        limits.push(("ask_timeout_ms", self.config.ask_timeout.as_millis() as u64));

        let uptime = self.now.instant.duration_since(self.started_at);
        BrokerStatus::new(self.config.pid, uptime, &limits, &counters)
    }

    pub(super) fn answer_list(&mut self, requester: SessionId, request_id: Text) {
        let Some(requester) = self.roster.connected(requester) else { return };
        let listed = self.roster.listed(&requester.identity.scope);
        let sessions = listed.map(|session| Cow::Borrowed(session.profile)).collect();
        self.conns.send(requester.conn, &BrokerFrame::Sessions { request_id, sessions }.encode());
    }

    /// Sends the wait graph. A large one takes several frames, all from the same moment.
    pub(super) fn answer_graph(&mut self, requester: SessionId, request_id: Text) {
        let Some(requester) = self.roster.connected(requester) else { return };
        let graph = self.graph_of_scope(&requester.identity.scope);

        let mut sessions = graph.sessions().iter().map(WirePeer::from);
        let mut edges = graph.edges().iter().cloned();
        let mut any_waits = graph.any_waits().iter().cloned();
        let mut pools = graph.pools().iter().flat_map(|pool| pool.pieces(POOL_PIECE));
        let mut open_asks = graph.open_asks().iter().cloned();
        let mut activities = graph.activities().iter().cloned();
        loop {
            let mut budget = FrameBudget { bytes_left: GRAPH_FRAME_BYTES };
            let frame = BrokerFrame::Graph {
                request_id,
                sessions: budget.take_from(&mut sessions),
                edges: budget.take_from(&mut edges),
                any_waits: budget.take_from(&mut any_waits),
                pools: budget.take_from(&mut pools),
                open_asks: budget.take_from(&mut open_asks),
                activities: budget.take_from(&mut activities),
                // Fields are evaluated in order, so this sees what the lists above have left. If
                // the last item has spent the budget, an empty frame follows.
                more: budget.is_spent(),
            };
            self.conns.send(requester.conn, &frame.encode());
            if !budget.is_spent() {
                return;
            }
        }
    }

    /// The waits in a scope, with its listed sessions, and with the other sessions that are in a
    /// wait.
    fn graph_of_scope(&self, scope: &str) -> Graph {
        // One-shot clients and disconnected sessions are in no list, so they are collected as
        // `Graph::of` comes across them.
        let mut unlisted = BTreeSet::new();
        let peer_in_scope = |actor| {
            let id = self.waits.session_shown_for(actor);
            let identity = self.roster.identity(id)?;
            if identity.scope != scope {
                return None;
            }
            if identity.one_shot || self.roster.connected(id).is_none() {
                unlisted.insert(id);
            }
            Some(identity.peer())
        };
        let graph = Graph::of(self.now.instant, self.waits.ledger(), peer_in_scope, |ask| {
            self.waits.is_ask_read(ask.tag())
        });

        let ids = self.roster.listed(scope).map(|session| session.id).chain(unlisted);
        let graph = graph.with_sessions(ids.filter_map(|id| self.roster.peer(id)));
        graph.with_activities(self.activities.in_scope(self.now.instant, &self.roster, scope))
    }
}

/// The room that is left in one `graph` frame.
struct FrameBudget {
    bytes_left: usize,
}

impl FrameBudget {
    fn is_spent(&self) -> bool {
        self.bytes_left == 0
    }

    /// Takes items until there are no more, or they have spent the budget.
    fn take_from<T: Serialize>(&mut self, items: &mut impl Iterator<Item = T>) -> Vec<T> {
        let mut taken = Vec::new();
        while !self.is_spent()
            && let Some(item) = items.next()
        {
            self.bytes_left = self.bytes_left.saturating_sub(encode(&item).len());
            taken.push(item);
        }
        taken
    }
}
