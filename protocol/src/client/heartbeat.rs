//! How a holder without a lease finds out that it has lost its broker, also if no socket says so.
//!
//! The broker keeps its slot for [`RECLAIM_TIME`] after their connection has ended. The last ping that
//! it answered was sent before that end, and the next at most [`INTERVAL`] later. So the holder knows
//! within that and [`HOLD_TIME`], and has the rest to stop in.

use super::HOLD_TIME;
use crate::limits::RECLAIM_TIME;
use crate::prelude::*;

const INTERVAL: Duration = Duration::from_millis(500);

const _: () = assert!(INTERVAL.as_millis() + HOLD_TIME.as_millis() < RECLAIM_TIME.as_millis());

/// A ping's number. Never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ping(pub(super) u64);

#[derive(Clone, Debug, Default)]
pub(super) struct Heartbeat {
    latest: Ping,
    /// When the next is due, while it beats.
    next: Option<Instant>,
    /// With the deadline of each, oldest first.
    unanswered: VecDeque<(Ping, Instant)>,
}

impl Heartbeat {
    /// Has a ping go out at once, and returns it.
    pub(super) fn start(&mut self, now: Instant) -> Ping {
        self.next = Some(now);
        Ping(self.latest.0 + 1)
    }

    /// Returns the time until which slots still count as held, if the connection has ended `now`.
    pub(super) fn stop(&mut self, now: Instant) -> Instant {
        self.next = None;
        let oldest = mem::take(&mut self.unanswered).pop_front();
        oldest.map_or(now + HOLD_TIME, |(_, due)| due)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.unanswered.front().map(|&(_, due)| due).into_iter().chain(self.next).min()
    }

    /// The ping that is to be sent now.
    pub(super) fn poll_ping(&mut self, now: Instant) -> Option<Ping> {
        self.next.take_if(|due| now >= *due)?;
        self.next = Some(now + INTERVAL);
        self.latest.0 += 1;
        self.unanswered.push_back((self.latest, now + HOLD_TIME));
        Some(self.latest)
    }

    /// Forgets the pings that are overdue, and tells whether there were any.
    pub(super) fn take_overdue(&mut self, now: Instant) -> bool {
        let before = self.unanswered.len();
        self.unanswered.retain(|&(_, due)| now < due);
        self.unanswered.len() < before
    }

    /// Notes an answer, and tells whether it has come in time.
    pub(super) fn answered(&mut self, now: Instant, ping: Ping) -> bool {
        let in_time = self.unanswered.iter().any(|&(sent, due)| sent == ping && now < due);
        self.unanswered.retain(|&(sent, _)| sent > ping);
        in_time
    }
}
