//! The answers to `list` and `graph`, within the scope of the session that asks.

use unwedge_core::Graph;

use super::context::Context;
use crate::frame::{BrokerFrame, Text, WirePeer, encode};
use crate::limits;
use crate::prelude::*;
use crate::session::Connected;

/// So many holders and as many waiters fit in a quarter of a frame, whatever their ids.
const POOL_PIECE: usize = 16;

pub(super) fn list(cx: &mut Context, by: Connected, request_id: Text) {
    let sessions = cx.roster.listed(&by.who.scope).map(|it| Cow::Borrowed(it.profile)).collect();
    cx.conns.send(by.conn, &BrokerFrame::Sessions { request_id, sessions }.encode());
}

/// A large graph takes several frames, all from the same moment.
pub(super) fn graph(cx: &mut Context, by: Connected, id: Text) {
    let &mut Context { now, roster, .. } = cx;
    let mut unlisted = BTreeSet::new();
    let graph = Graph::of(
        now.instant,
        cx.asks.ledger(),
        |session| {
            let session = cx.asks.holder(session);
            let who = roster.identity(session).filter(|who| who.scope == by.who.scope)?;
            unlisted
                .extend((who.one_shot || roster.connected(session).is_none()).then_some(session));
            Some(who.peer())
        },
        |ask| cx.asks.is_read(ask.tag()),
    );
    let ids = roster.listed(&by.who.scope).map(|session| session.id).chain(unlisted);
    let graph = graph.with_sessions(ids.filter_map(|id| roster.peer(id)));
    let mut sessions = graph.sessions().iter().map(WirePeer::from);
    let (mut edges, mut any_waits) =
        (graph.edges().iter().cloned(), graph.any_waits().iter().cloned());
    let mut pools = graph.pools().iter().flat_map(|pool| pool.pieces(POOL_PIECE));
    let mut open_asks = graph.open_asks().iter().cloned();
    let mut more = true;
    while more {
        let mut room = limits::FRAME / 2;
        let (sessions, edges) = (take(&mut sessions, &mut room), take(&mut edges, &mut room));
        let (any_waits, pools) = (take(&mut any_waits, &mut room), take(&mut pools, &mut room));
        let open_asks = take(&mut open_asks, &mut room);
        more = room == 0;
        let frame = BrokerFrame::Graph {
            request_id: id,
            sessions,
            edges,
            any_waits,
            pools,
            open_asks,
            more,
        };
        cx.conns.send(by.conn, &frame.encode());
    }
}

/// The next items, until they have used up the `room`. The last may take a quarter of a frame more.
fn take<T: Serialize>(items: &mut impl Iterator<Item = T>, room: &mut usize) -> Vec<T> {
    let next =
        || (*room > 0).then(|| items.next())?.inspect(|it| *room -= encode(it).len().min(*room));
    core::iter::from_fn(next).collect()
}
