//! What waits to be written to each connection, and what happens to one that does not read it.

use super::connection::{Conn, Connections, LAST_READS, Phase};
use super::dispatch::Offence;
use super::{ConnId, Now, Router, limits};

impl Connections {
    fn backlog_limit(&self) -> usize {
        if self.backlog < limits::ALL_BACKLOG { limits::BACKLOG } else { limits::TIGHT_BACKLOG }
    }

    pub(super) fn is_deaf(&self, id: ConnId) -> bool {
        self.all.get(&id).is_none_or(|conn| conn.deaf)
    }

    /// Whether a connection is too far behind to be given anything that can be refused.
    pub(super) fn is_behind(&self, id: ConnId) -> bool {
        self.all
            .get(&id)
            .is_none_or(|conn| conn.deaf || conn.outbox.pending().len() >= self.backlog_limit())
    }

    /// How many bytes have been written, and how many will have been when all that is queued is.
    pub(super) fn progress(&self, id: ConnId) -> (u64, u64) {
        self.all.get(&id).map_or((0, u64::MAX), |Conn { outbox, .. }| {
            (outbox.written(), outbox.written() + outbox.pending().len() as u64)
        })
    }
}

impl Router {
    /// The bytes to write to a connection.
    pub fn output(&self, id: ConnId) -> &[u8] {
        self.conns.all.get(&id).map_or(&[], |conn| conn.outbox.pending())
    }

    /// Notes that the first `count` bytes of [`Self::output`] were written.
    pub fn handle_written(&mut self, now: Now, id: ConnId, count: usize) {
        let limit = self.conns.backlog_limit();
        let Some(conn) = self.conns.all.get_mut(&id) else { return };
        conn.outbox.advance(count);
        self.conns.backlog -= count;
        if conn.outbox.pending().len() < limit {
            conn.overflow = 0;
        }
        match conn.phase {
            Phase::Registered(member) if self.post.has_mail(member) => {
                self.step(now, |router| router.move_mail(member));
            }
            _ => self.drop_if_finished(id),
        }
    }

    /// Notes that a connection cannot be written to. What it has already sent still counts.
    pub fn handle_write_error(&mut self, id: ConnId) {
        let Some(conn) = self.conns.all.get_mut(&id) else { return };
        self.conns.backlog -= conn.outbox.pending().len();
        conn.outbox.discard();
        (conn.deaf, conn.overflow) = (true, 0);
        conn.last_reads.get_or_insert(LAST_READS);
        self.drop_if_finished(id);
    }

    /// Queues a frame. One that is over the limit is dropped, as it would disconnect its receiver;
    /// whatever matters has been measured before it gets here.
    pub(super) fn say(&mut self, id: ConnId, frame: &str) {
        let limit = self.conns.backlog_limit();
        let Some(conn) =
            self.conns.all.get_mut(&id).filter(|conn| !conn.deaf && !conn.is_closing())
        else {
            return;
        };
        let before = conn.outbox.pending().len();
        if conn.outbox.push(frame).is_ok() {
            let size = conn.outbox.pending().len() - before;
            self.conns.backlog += size;
            conn.overflow += if before >= limit { size } else { 0 };
            self.attend(id);
        }
    }

    /// Queues a frame that the connection did not ask for, and that nobody can be refused.
    pub(super) fn notify(&mut self, id: ConnId, frame: &str) {
        match self.conns.all.get(&id) {
            Some(conn) if conn.overflow >= limits::OVERFLOW_CLOSE => self.conns.overflowed.push(id),
            _ => self.say(id, frame),
        }
    }

    /// Closing is put off until here, so that no session leaves in the middle of another's step.
    pub(super) fn close_one_overflowed(&mut self) -> bool {
        let Some(id) = self.conns.overflowed.pop() else { return false };
        self.expel(id, &Offence::Limit("this connection has stopped reading".into()));
        true
    }
}
