//! Looking without touching: `list`, `graph` and `status`.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use super::dispatch::Caller;
use super::failure::peer_json;
use super::{Router, limits};
use crate::wire::Json;
use crate::{BrokerStatus, Edge};

#[derive(Clone, Debug, Default)]
pub(super) struct Counters {
    pub(super) open_asks: usize,
    pub(super) messages: usize,
    pub(super) asks: usize,
    pub(super) replies: usize,
    pub(super) deadlocks_refused: usize,
    pub(super) asks_expired: usize,
}

impl Router {
    pub(super) fn list(&mut self, by: Caller, answer: Json) {
        let sessions =
            self.roster.scope_of(by.member).listed.values().map(|&id| self.roster.profile(id));
        self.say(by.conn, &answer.array("sessions", sessions).finish());
    }

    /// A large graph takes several frames, all from the same moment.
    pub(super) fn graph(&mut self, by: Caller, answer: &Json) {
        let who = |id| self.roster[id].identity();
        let waits = self.ledger.waits().map(|(_, wait)| wait);
        let waits: Vec<_> = waits
            .filter(|wait| wait.is_blocking() && who(wait.from()).scope == who(by.member).scope)
            .collect();
        let ends = waits.iter().flat_map(|wait| [wait.from(), wait.to()]);
        let unlisted: BTreeSet<_> =
            ends.filter(|&id| who(id).one_shot || self.roster.stay(id).is_none()).collect();
        let members = self.roster.scope_of(by.member).listed.values().chain(&unlisted);
        let mut sessions = members.map(|&id| peer_json(&who(id).peer())).peekable();
        let edge = |wait: &&crate::Wait<_>| {
            Edge::new(self.now.instant, wait, &who(wait.from()).id, &who(wait.to()).id)
        };
        let mut edges = waits.iter().map(|wait| Json::encode(&edge(wait))).peekable();
        let mut frames = Vec::new();
        let mut more = true;
        while more {
            let page = answer
                .clone()
                .array("sessions", take_page(&mut sessions))
                .array("edges", take_page(&mut edges));
            more = sessions.peek().is_some() || edges.peek().is_some();
            frames.push(page.boolean("more", more).finish());
        }
        frames.iter().for_each(|frame| self.say(by.conn, frame));
    }

    pub(super) fn status(&mut self, by: Caller, answer: Json) {
        self.say(by.conn, &answer.raw("status", &Json::encode(&self.broker_status())).finish());
    }

    /// The broker's version, limits and counters.
    pub fn broker_status(&self) -> BrokerStatus {
        let counters = [
            ("connections", self.conns.len()),
            ("sessions", self.roster.connected()),
            ("absent_sessions", self.roster.absent().len()),
            ("waits", self.ledger.waits().len()),
            ("open_asks", self.counters.open_asks),
            ("queued_mail", self.post.len()),
            ("remembered_messages", self.history.len()),
            ("messages", self.counters.messages),
            ("asks", self.counters.asks),
            ("replies", self.counters.replies),
            ("deadlocks_refused", self.counters.deadlocks_refused),
            ("asks_expired", self.counters.asks_expired),
        ];
        let named = |&(name, value): &(&str, usize)| (String::from(name), value as u64);
        let ask_timeout = ("ask_timeout_ms".into(), self.config.ask_timeout.as_millis() as u64);
        BrokerStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: self.config.pid,
            uptime_ms: self.now.instant.duration_since(self.started).as_millis() as u64,
            limits: limits::ALL.iter().map(named).chain([ask_timeout]).collect(),
            counters: counters.iter().map(named).collect(),
        }
    }
}

/// The next items, up to about a quarter of a frame.
fn take_page(items: &mut impl Iterator<Item = String>) -> impl Iterator<Item = String> {
    let mut bytes = 0;
    core::iter::from_fn(move || {
        (bytes < limits::FRAME / 4).then(|| items.next())?.inspect(|item| bytes += item.len() + 1)
    })
}
