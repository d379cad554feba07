//! The answers to `list`, `graph` and `status`, which change nothing.

use alloc::borrow::Cow;
use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;
use core::iter::Peekable;
use core::time::Duration;

use serde::Serialize;
use unwedge_core::{BrokerStatus, Edge, Instant};

use super::asks::Asks;
use super::connections::Connections;
use super::driver::Config;
use super::messages::Messages;
use super::roster::Roster;
use crate::frame::{BrokerFrame, Text, WirePeer, encode};
use crate::limits;

pub(super) fn list(roster: &Roster, scope: &str, request_id: Text) -> String {
    let sessions = roster.listed(scope).map(|session| Cow::Borrowed(session.profile)).collect();
    BrokerFrame::Sessions { request_id, sessions }.encode()
}

/// A large graph takes several frames, all from the same moment.
pub(super) fn graph(
    now: Instant,
    (roster, asks): (&Roster, &Asks),
    scope: &str,
    request_id: Text,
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
        frames.push(BrokerFrame::Graph { request_id, sessions: page, edges: links, more }.encode());
    }
    frames
}

/// The next items, up to about a quarter of a frame.
fn take_page<T: Serialize>(items: &mut Peekable<impl Iterator<Item = T>>) -> Vec<T> {
    let mut bytes = 0;
    let next = || {
        (bytes < limits::FRAME / 4).then(|| items.next())?.inspect(|it| bytes += encode(it).len())
    };
    core::iter::from_fn(next).collect()
}

pub(super) fn status(
    (config, uptime): (&Config, Duration),
    (conns, roster, asks, messages): (&Connections, &Roster, &Asks, &Messages),
) -> BrokerStatus {
    let counters = [
        ("connections", conns.len()),
        ("sessions", roster.counts().0),
        ("absent_sessions", roster.counts().1),
        ("waits", asks.waits().len()),
        ("open_asks", asks.counters().open),
        ("queued_mail", messages.mail().counts().1),
        ("remembered_messages", messages.counts().0),
        ("messages", messages.counts().1),
        ("asks", asks.counters().asks),
        ("replies", asks.counters().replies),
        ("deadlocks_refused", asks.counters().refused),
        ("asks_expired", asks.counters().expired),
    ];
    let limits =
        [limits::ALL, &[("ask_timeout_ms", config.ask_timeout.as_millis() as u64)]].concat();
    BrokerStatus::new(config.pid, uptime, [&limits, &counters.map(|(name, it)| (name, it as u64))])
}
