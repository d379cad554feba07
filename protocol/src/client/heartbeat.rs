//! The pings by which a holder without a lease notices that it has lost its broker, even if the socket
//! has only gone silent.
//!
//! The holder sends a ping every [`INTERVAL`], and gives its slot up if one stays unanswered for
//! [`HOLD_TIME`]. That is early enough, for this reason. The last ping that the broker answered was
//! sent before the broker saw the connection end. So the next one is overdue at most
//! `INTERVAL + HOLD_TIME` after that end. The broker reserves the slot for [`RECLAIM_TIME`], which is
//! longer, and the holder has the difference to stop its work in.

use alloc::collections::VecDeque;
use core::time::Duration;

use unwedge_core::Instant;

use super::{HOLD_TIME, earliest};
use crate::limits::RECLAIM_TIME;

/// The time from one ping to the next. It leaves the holder half a second to stop its work in.
const INTERVAL: Duration = Duration::from_millis(500);

const _: () = assert!(INTERVAL.as_millis() + HOLD_TIME.as_millis() < RECLAIM_TIME.as_millis());

/// A ping's number. Later pings have greater numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ping(pub(super) u64);

impl Ping {
    fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// The schedule of pings, and the deadlines of their answers.
///
/// # Invariants
/// - `unanswered` is in the order of sending, and has no ping later than `last_sent`.
/// - A stopped heartbeat has no unanswered pings.
#[derive(Clone, Debug, Default)]
pub(super) struct Heartbeat {
    last_sent: Ping,
    /// When the next ping is due. It is `None` while the heartbeat is stopped.
    next_ping_at: Option<Instant>,
    unanswered: VecDeque<SentPing>,
}

#[derive(Clone, Copy, Debug)]
struct SentPing {
    ping: Ping,
    /// When its answer is overdue.
    deadline: Instant,
}

impl Heartbeat {
    /// Makes the next ping due at once, which starts the heartbeat if it is stopped. Returns that ping.
    pub(super) fn ping_now(&mut self, now: Instant) -> Ping {
        self.next_ping_at = Some(now);
        self.last_sent.next()
    }

    pub(super) fn stop(&mut self) {
        self.next_ping_at = None;
        self.unanswered.clear();
    }

    /// Until when a slot may still be used, if the connection ends `now`.
    pub(super) fn hold_deadline(&self, now: Instant) -> Instant {
        // With a ping unanswered, the broker may have seen the end long before we do.
        self.answer_deadline().unwrap_or(now + HOLD_TIME)
    }

    /// When the oldest unanswered ping is overdue.
    fn answer_deadline(&self) -> Option<Instant> {
        self.unanswered.front().map(|oldest| oldest.deadline)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        earliest([self.answer_deadline(), self.next_ping_at])
    }

    /// The ping to send now, if one is due. From here on it counts as sent.
    pub(super) fn poll_ping(&mut self, now: Instant) -> Option<Ping> {
        let due = self.next_ping_at?;
        if now < due {
            return None;
        }
        self.next_ping_at = Some(now + INTERVAL);
        self.last_sent = self.last_sent.next();
        self.unanswered.push_back(SentPing { ping: self.last_sent, deadline: now + HOLD_TIME });
        Some(self.last_sent)
    }

    /// Forgets the pings whose answers are overdue, and returns whether there were any.
    pub(super) fn remove_overdue(&mut self, now: Instant) -> bool {
        let count_before = self.unanswered.len();
        self.unanswered.retain(|sent| now < sent.deadline);
        self.unanswered.len() < count_before
    }

    /// Notes the answer to `ping`, which settles all earlier pings too. Returns whether it is in time.
    pub(super) fn handle_answer(&mut self, now: Instant, ping: Ping) -> bool {
        let is_in_time =
            self.unanswered.iter().any(|sent| sent.ping == ping && now < sent.deadline);
        self.unanswered.retain(|sent| sent.ping > ping);
        is_in_time
    }

    pub(super) fn assert_invariants(&self) {
        assert!(self.unanswered.iter().is_sorted_by_key(|sent| sent.ping), "pings out of order");
        assert!(self.unanswered.iter().all(|sent| sent.ping <= self.last_sent), "an unsent ping");
        let is_stopped = self.next_ping_at.is_none();
        assert!(!is_stopped || self.unanswered.is_empty(), "a stopped heartbeat awaits an answer");
    }
}
