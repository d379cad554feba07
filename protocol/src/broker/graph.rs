//! The answer to `graph`.

use unwedge_core::Edge;

use super::asks::Asks;
use super::roster::Roster;
use crate::frame::{BrokerFrame, Text, WirePeer, encode};
use crate::limits;
use crate::prelude::*;

/// A large graph takes several frames, all from the same moment.
pub(super) fn pages(
    now: Instant,
    roster: &Roster,
    asks: &Asks,
    scope: &str,
    id: Text,
) -> Vec<String> {
    let (mut edges, mut unlisted) = (Vec::new(), BTreeSet::new());
    for wait in asks.waits().filter(|wait| wait.is_blocking()) {
        let ends = [wait.from(), wait.to()];
        let [Some(from), Some(to)] = ends.map(|id| roster.identity(id)) else { continue };
        if from.scope == scope {
            edges.push(Edge::new(now, wait, &from.id, &to.id));
            let is_unlisted = |&id: &_| roster.connected(id).is_none_or(|it| it.who.one_shot);
            unlisted.extend(ends.into_iter().filter(is_unlisted));
        }
    }
    let ids = roster.listed(scope).map(|session| session.id).chain(unlisted);
    let mut sessions = ids.filter_map(|id| Some(WirePeer::from(&roster.peer(id)?))).peekable();
    let (mut edges, mut frames, mut more) = (edges.into_iter().peekable(), Vec::new(), true);
    while more {
        let (page, links) = (take_page(&mut sessions), take_page(&mut edges));
        more = sessions.peek().is_some() || edges.peek().is_some();
        frames.push(
            BrokerFrame::Graph { request_id: id, sessions: page, edges: links, more }.encode(),
        );
    }
    frames
}

/// The next items, up to about a quarter of a frame.
fn take_page<T: Serialize>(items: &mut impl Iterator<Item = T>) -> Vec<T> {
    let mut bytes = 0;
    let next = || {
        (bytes < limits::FRAME / 4).then(|| items.next())?.inspect(|it| bytes += encode(it).len())
    };
    core::iter::from_fn(next).collect()
}
