//! Reading from connections: when to read, and when a connection's input must wait.
//!
//! A *turn* is one call of `Router::handle_input`, which handles a bounded number of frames.

use core::mem;

use unwedge_core::Instant;

use super::{CloseReason, Connection, Connections, Phase};
use crate::broker::Need;
use crate::frame::{Decoder, Dialect};
use crate::{ConnId, limits};

/// How much of a connection's input waits for its disk jobs. A later variant holds back more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pause {
    #[default]
    Nothing,
    /// Nothing more is read from the socket. Frames that were read already are still handled, so
    /// that consecutive mail shares one sync.
    Reads,
    /// No frame is handled.
    Frames,
}

impl Connection {
    /// Whether its frames must wait: for the disk, or until it has read more of its own output.
    fn frames_are_paused(&self) -> bool {
        // A connection in its last reads (see `mod.rs`) is not paused for its output. It is closed
        // only after those reads, so a pause could keep it open for ever.
        let is_overflowing =
            self.overflow_bytes >= limits::OVERFLOW_PAUSE && self.last_reads.is_none();
        self.pause == Pause::Frames || is_overflowing
    }

    fn need(&self) -> Need {
        if self.phase == Phase::InputEnded {
            return Need::Nothing;
        }
        if self.phase == Phase::Closing {
            // A closing connection is still read, only to discard its input and to see its end.
            let may_shut_down = self.outbox.pending().is_empty() && !self.awaits_replacement;
            return if may_shut_down { Need::Shutdown } else { Need::Input };
        }

        if self.frames_are_paused() {
            Need::Nothing
        } else if self.decoder.is_ready() {
            Need::Turn
        } else if self.pause == Pause::Reads {
            Need::Nothing
        } else if self.last_reads.is_some() {
            Need::SilenceCheck
        } else {
            Need::Input
        }
    }
}

impl Connections {
    pub(crate) fn need(&self, id: ConnId) -> Need {
        self.by_id.get(&id).map_or(Need::Nothing, Connection::need)
    }

    /// Adds bytes to a connection's input, and lends out its decoder until [`Self::end_turn`], so
    /// that the router can change the connections while it holds a frame.
    ///
    /// Returns `None` if the connection is closed, and its input is discarded.
    pub(crate) fn begin_turn(&mut self, now: Instant, id: ConnId, bytes: &[u8]) -> Option<Decoder> {
        let conn = self.open_mut(id)?;

        // Only a turn that brings bytes uses up a last read. The frames from one read can take many
        // further turns, as when each waits for the disk, and must all be handled.
        if !bytes.is_empty()
            && let Some(reads_left) = &mut conn.last_reads
        {
            if *reads_left == 0 {
                self.close_after_last_reads(now, id);
                return None;
            }
            *reads_left -= 1;
        }

        conn.decoder.push(bytes);
        Some(mem::take(&mut conn.decoder))
    }

    /// Whether the connection's next frame may be handled now.
    pub(crate) fn may_handle_frame(&self, id: ConnId) -> bool {
        self.by_id.get(&id).is_some_and(|conn| conn.is_open() && !conn.frames_are_paused())
    }

    /// Takes back the decoder that [`Self::begin_turn`] has lent out.
    pub(crate) fn end_turn(&mut self, id: ConnId, decoder: Decoder) {
        if let Some(conn) = self.open_mut(id) {
            conn.decoder = decoder;
        }
    }

    /// Notes that a read has found nothing, which ends a connection's last reads.
    pub(crate) fn handle_silence(&mut self, now: Instant, id: ConnId) {
        if self.need(id) == Need::SilenceCheck {
            self.close_after_last_reads(now, id);
        }
    }

    fn close_after_last_reads(&mut self, now: Instant, id: ConnId) {
        // Last reads have only two causes: a late `register`, and a failed write.
        if self.is_writable(id) {
            self.close_with_reason(now, id, &CloseReason::RegisterTimeout);
        } else {
            self.close(now, id);
        }
    }

    /// Counts a frame against pi's rate limit, and tells whether it is within that limit. Unwedge
    /// clients are exempt.
    pub(crate) fn count_frame(&mut self, now: Instant, id: ConnId) -> bool {
        let Some(conn) = self.by_id.get_mut(&id) else { return true };
        if conn.dialect == Dialect::Unwedge {
            return true;
        }
        if conn.next_frame_counted {
            conn.next_frame_counted = false;
            return true;
        }
        conn.rate_limit.count_frame(now)
    }

    /// Holds back at least this much of a connection's input, until [`Self::resume`].
    pub(crate) fn pause(&mut self, id: ConnId, pause: Pause) {
        if let Some(conn) = self.by_id.get_mut(&id) {
            conn.pause = conn.pause.max(pause);
        }
    }

    /// Pauses a connection whose frame has been put back, to be handled again after
    /// [`Self::resume`].
    pub(crate) fn defer_frame(&mut self, id: ConnId) {
        if let Some(conn) = self.by_id.get_mut(&id) {
            conn.pause = Pause::Frames;
            conn.next_frame_counted = true;
        }
    }

    pub(crate) fn resume(&mut self, id: ConnId) {
        if let Some(conn) = self.by_id.get_mut(&id) {
            conn.pause = Pause::Nothing;
        }
    }

    /// The connections whose input waits for the disk.
    pub(crate) fn paused(&self) -> impl Iterator<Item = ConnId> {
        self.by_id.iter().filter(|(_, conn)| conn.pause != Pause::Nothing).map(|(&id, _)| id)
    }
}
