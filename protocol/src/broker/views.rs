//! The answers to `list` and `graph`, within the scope of the session that asks.

use unwedge_core::Edge;

use super::context::Context;
use crate::frame::{BrokerFrame, Text, WirePeer, encode};
use crate::limits;
use crate::prelude::*;
use crate::session::Connected;

pub(super) fn list(cx: &mut Context, by: Connected, request_id: Text) {
    let sessions = cx.roster.listed(&by.who.scope).map(|it| Cow::Borrowed(it.profile)).collect();
    cx.conns.send(by.conn, &BrokerFrame::Sessions { request_id, sessions }.encode());
}

/// A large graph takes several frames, all from the same moment.
pub(super) fn graph(cx: &mut Context, by: Connected, id: Text) {
    let &mut Context { now, roster, .. } = cx;
    let (mut edges, mut unlisted) = (Vec::new(), BTreeSet::new());
    for wait in cx.asks.waits().filter(|wait| wait.is_blocking()) {
        let ends = [wait.from(), wait.to()];
        let [Some(from), Some(to)] = ends.map(|id| roster.identity(id)) else { continue };
        if from.scope == by.who.scope {
            edges.push(Edge::new(now.instant, wait, &from.id, &to.id));
            let is_unlisted = |&id: &_| roster.connected(id).is_none_or(|it| it.who.one_shot);
            unlisted.extend(ends.into_iter().filter(is_unlisted));
        }
    }
    let ids = roster.listed(&by.who.scope).map(|session| session.id).chain(unlisted);
    let mut sessions = ids.filter_map(|id| Some(WirePeer::from(&roster.peer(id)?))).peekable();
    let (mut edges, mut more) = (edges.into_iter().peekable(), true);
    while more {
        let page = (take_page(&mut sessions), take_page(&mut edges));
        more = sessions.peek().is_some() || edges.peek().is_some();
        let frame = BrokerFrame::Graph { request_id: id, sessions: page.0, edges: page.1, more };
        cx.conns.send(by.conn, &frame.encode());
    }
}

/// The next items, up to about a quarter of a frame.
fn take_page<T: Serialize>(items: &mut impl Iterator<Item = T>) -> Vec<T> {
    let mut room = limits::FRAME / 4;
    let next =
        || (room > 0).then(|| items.next())?.inspect(|it| room -= encode(it).len().min(room));
    core::iter::from_fn(next).collect()
}
