//! Writing to connections, and bounding the memory that a slow reader can take.
//!
//! A connection's *backlog* is the bytes that wait to be written to it. What happens once the
//! backlog is at its limit depends on the frame:
//!
//! | Frame | Queued by | At the limit |
//! | --- | --- | --- |
//! | A message | [`Connections::send_message`] | The caller checks for room first, and refuses the message or leaves it on the disk. |
//! | An answer to the client's own request | [`Connections::send`] | It is queued. After [`limits::OVERFLOW_PAUSE`] more bytes, the client's requests wait. |
//! | News that the client must get | [`Connections::notify`] | It is queued. After [`limits::OVERFLOW_CLOSE`] more bytes, the connection is closed. |
//! | News that the client can do without | [`Connections::send_if_room`] | It is dropped. |
//!
//! When all backlogs together are too large, the connections that have stalled longest are
//! *evicted*: their output is discarded, as if a write had failed.

use unwedge_core::SessionId;

use super::{Connections, Phase};
use crate::broker::Event;
use crate::frame::Dialect;
use crate::{ConnId, limits};

/// Queueing frames.
impl Connections {
    /// Queues a frame, unless the connection is closed or cannot be written to.
    pub(crate) fn send(&mut self, id: ConnId, frame: &str) {
        let limit = self.backlog_limit();
        let Some(conn) = self.by_id.get_mut(&id) else { return };
        if !conn.is_open() || conn.write_failed {
            return;
        }
        // Evictions normally wait for `poll_change`. One input can queue a frame for each of many
        // connections before then, so past this higher limit a stalled connection goes at once.
        if self.total_backlog > limits::BACKLOG_CEILING && conn.stalled_since.is_some() {
            self.evict(id);
            return;
        }

        let old_backlog = conn.outbox.size();
        if conn.outbox.push(frame).is_err() {
            // The frame is over the size limit, and would disconnect its receiver, so it is
            // dropped. Messages are measured before they get here. This is for a frame that relays
            // what a client has made huge, such as a receipt that is a whole frame long before the
            // broker adds its sender's profile.
            return;
        }
        let added = conn.outbox.size() - old_backlog;
        self.total_backlog += added;
        if old_backlog >= limit {
            conn.overflow_bytes += added;
        }
        self.attend(id);
    }

    /// Queues a frame that the client did not ask for, and must not miss. If the client is too far
    /// behind, its connection is closed instead.
    pub(crate) fn notify(&mut self, id: ConnId, frame: &str) {
        let Some(conn) = self.by_id.get(&id) else { return };
        if conn.overflow_bytes >= limits::OVERFLOW_CLOSE {
            self.overflowed.push(id);
        } else {
            self.send(id, frame);
        }
    }

    /// Queues a frame that a slow reader can do without.
    pub(crate) fn send_if_room(&mut self, id: ConnId, frame: &str) {
        if self.has_room(id) {
            self.send(id, frame);
        }
    }

    /// Queues a `message` frame. For an unwedge client, it counts as unread until [`Self::credit`].
    pub(crate) fn send_message(&mut self, id: ConnId, frame: &str) {
        if let Some(conn) = self.by_id.get_mut(&id)
            && conn.dialect == Dialect::Unwedge
        {
            conn.unread_bytes += frame.len();
        }
        self.send(id, frame);
    }

    /// Notes that a client's user has read this many bytes of messages.
    pub(crate) fn credit(&mut self, id: ConnId, bytes: u64) {
        if let Some(conn) = self.by_id.get_mut(&id) {
            let bytes = usize::try_from(bytes).unwrap_or(usize::MAX);
            conn.unread_bytes = conn.unread_bytes.saturating_sub(bytes);
        }
    }

    /// Whether a connection exists, and no write to it has failed.
    pub(crate) fn is_writable(&self, id: ConnId) -> bool {
        self.by_id.get(&id).is_some_and(|conn| !conn.write_failed)
    }

    /// Whether a connection can be written to, and its backlog is within the limit.
    pub(crate) fn has_room(&self, id: ConnId) -> bool {
        let limit = self.backlog_limit();
        self.by_id.get(&id).is_some_and(|conn| !conn.write_failed && conn.outbox.size() < limit)
    }

    /// As [`Self::has_room`], for a message that will also take room in its client's inbox.
    pub(crate) fn has_room_in_inbox(&self, id: ConnId) -> bool {
        self.has_room(id)
            && self.by_id.get(&id).is_some_and(|conn| conn.unread_bytes < limits::BACKLOG)
    }

    /// The limit on each connection's backlog, which is lower while the total is high.
    fn backlog_limit(&self) -> usize {
        if self.total_backlog < limits::ALL_BACKLOG {
            limits::BACKLOG
        } else {
            limits::TIGHT_BACKLOG
        }
    }
}

/// The driver's writes.
impl Connections {
    /// The bytes to write to a connection next.
    pub(crate) fn output(&self, id: ConnId) -> &[u8] {
        self.by_id.get(&id).map_or(&[], |conn| conn.outbox.pending())
    }

    /// How many bytes wait to be written to a connection.
    pub(crate) fn backlog(&self, id: ConnId) -> usize {
        self.by_id.get(&id).map_or(0, |conn| conn.outbox.size())
    }

    /// How many bytes have ever been written to a connection.
    pub(crate) fn written_bytes(&self, id: ConnId) -> u64 {
        self.by_id.get(&id).map_or(0, |conn| conn.outbox.written())
    }

    /// Notes that `count` bytes were written. Returns the connection's session, which may now have
    /// room for more mail.
    pub(crate) fn handle_written(&mut self, id: ConnId, count: usize) -> Option<SessionId> {
        let limit = self.backlog_limit();
        let conn = self.by_id.get_mut(&id)?;
        conn.outbox.advance(count);
        self.total_backlog -= count;

        self.write_clock += 1;
        let has_output = !conn.outbox.pending().is_empty();
        conn.stalled_since = if has_output { Some(self.write_clock) } else { None };
        if conn.outbox.size() < limit {
            conn.overflow_bytes = 0;
        }

        let phase = conn.phase;
        // A connection that has replaced another has now written its `registered`, or begun to.
        if conn.replaces.is_some() {
            self.finish_replacement(id);
        }
        if let Phase::Registered(session) = phase {
            return Some(session);
        }
        self.remove_if_finished(id);
        None
    }

    /// Discards a connection's output, and begins its last reads.
    pub(crate) fn handle_write_error(&mut self, id: ConnId) {
        let Some(conn) = self.by_id.get_mut(&id) else { return };
        self.total_backlog -= conn.outbox.size();
        conn.outbox.discard();
        conn.write_failed = true;
        conn.overflow_bytes = 0;
        conn.stalled_since = None;
        conn.begin_last_reads();

        self.finish_replacement(id);
        self.remove_if_finished(id);
    }

    /// Evicts the connections that have stalled longest, while the total backlog is too large.
    pub(super) fn evict_stalled_readers(&mut self) {
        while self.total_backlog > limits::BACKLOG_EVICT
            && let Some(id) = self.longest_stalled()
        {
            self.evict(id);
        }
    }

    fn longest_stalled(&self) -> Option<ConnId> {
        let stalled = self.by_id.iter().filter_map(|(&id, conn)| Some((conn.stalled_since?, id)));
        stalled.min().map(|(_, id)| id)
    }

    fn evict(&mut self, id: ConnId) {
        let note = "connection dropped: it has stopped reading, and the total backlog is full";
        self.events.push_back(Event::Log(note.into()));
        self.handle_write_error(id);
        self.attend(id);
    }
}
