//! The parts of the router that a request passes through, lent for one step.

use unwedge_core::SessionId;

use super::Config;
use super::asks::Asks;
use super::connections::Connections;
use super::history::History;
use super::key::Key;
use super::roster::Roster;
use crate::Now;
use crate::session::Connected;
use crate::store::Disk;

pub(super) struct Context<'a> {
    pub(super) now: Now,
    pub(super) config: &'a Config,
    pub(super) roster: &'a Roster,
    pub(super) asks: &'a mut Asks,
    pub(super) conns: &'a mut Connections,
    pub(super) disk: &'a mut Disk,
    pub(super) history: &'a mut History,
}

impl<'a> Context<'a> {
    /// A session that cannot be written to is as good as gone, though its last input is read.
    pub(super) fn reachable(&self, session: SessionId) -> Option<Connected<'a>> {
        self.roster.connected(session).filter(|it| self.conns.is_writable(it.conn))
    }

    /// Gives a receiver the frame of a message.
    pub(super) fn deliver(&mut self, key: &Key, to: Connected, frame: &str) {
        self.history.route(key, to, self.roster.departures());
        self.conns.deliver(to.conn, frame);
    }
}
