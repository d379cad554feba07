//! The parts of the router that `Messages` and `Mailer` work on.

use unwedge_core::SessionId;

use super::Config;
use super::connections::Connections;
use super::history::History;
use super::identity::Connected;
use super::key::Key;
use super::roster::Roster;
use super::waits::Waits;
use crate::Now;
use crate::store::DiskJobs;

/// Parts of the router, borrowed for one operation.
pub(crate) struct Context<'a> {
    pub(crate) now: Now,
    pub(crate) config: &'a Config,
    pub(crate) roster: &'a Roster,
    pub(crate) waits: &'a mut Waits,
    pub(crate) conns: &'a mut Connections,
    pub(crate) disk: &'a mut DiskJobs,
    pub(crate) history: &'a mut History,
}

/// Makes a `&mut Context` from a router's fields.
///
/// A method would borrow the whole router. This leaves `messages` and `mailer` free to be borrowed
/// at the same time, and lets the caller keep references into the roster.
macro_rules! context {
    ($router:ident) => {
        &mut $crate::broker::context::Context {
            now: $router.now,
            config: &$router.config,
            roster: &$router.roster,
            waits: &mut $router.waits,
            conns: &mut $router.conns,
            disk: &mut $router.disk,
            history: &mut $router.history,
        }
    };
}
pub(crate) use context;

impl<'a> Context<'a> {
    /// A session that is connected, and can be written to.
    ///
    /// After a failed write, a session stays in the roster as connected until its remaining input
    /// has been read. It can get no more frames, so this returns `None` for it.
    pub(crate) fn reachable(&self, id: SessionId) -> Option<Connected<'a>> {
        let session = self.roster.connected(id)?;
        if self.conns.is_writable(session.conn) { Some(session) } else { None }
    }

    /// Queues the `message` frame of the message `key`, and notes its delivery in the history.
    pub(crate) fn deliver(&mut self, key: &Key, receiver: Connected, frame: &str) {
        self.history.mark_delivered(key, receiver, self.roster.departure_count());
        self.conns.send_message(receiver.conn, frame);
    }
}
