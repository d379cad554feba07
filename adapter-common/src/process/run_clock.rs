//! `RunClock`: the real clock, less the time for which a run was paused.
//!
//! The supervisor is given only this clock's times. So a pause puts off all of a run's deadlines,
//! and the supervisor need not know about pauses.

use std::time::Duration;

use unwedge_core::Instant;

use crate::clock::real_now;

/// A clock that can be paused. Until its first pause, it shows the real time.
#[derive(Clone, Copy, Default)]
pub(super) struct RunClock {
    /// The total length of the pauses that have ended.
    lag: Duration,
    /// When the current pause began, on the real clock.
    paused_at: Option<Instant>,
}

impl RunClock {
    pub(super) fn now(self) -> Instant {
        self.to_run_time(real_now())
    }

    /// Converts a real time. Only the total of the pauses is known, so a time from before the last
    /// resume comes out too early. While the clock is paused, any time gives the start of the pause.
    pub(super) fn to_run_time(self, real_time: Instant) -> Instant {
        let real_time = self.paused_at.unwrap_or(real_time);
        let since_origin = real_time.duration_since(Instant::ZERO);
        Instant::ZERO + since_origin.saturating_sub(self.lag)
    }

    /// The real time at which this clock will show `run_time`, or `None` while it is paused.
    pub(super) fn to_real_time(self, run_time: Instant) -> Option<Instant> {
        if self.is_paused() { None } else { Some(run_time + self.lag) }
    }

    pub(super) fn is_paused(self) -> bool {
        self.paused_at.is_some()
    }

    pub(super) fn pause(&mut self) {
        debug_assert!(!self.is_paused(), "the clock is paused already");
        self.paused_at = Some(real_now());
    }

    pub(super) fn resume(&mut self) {
        if let Some(paused_at) = self.paused_at.take() {
            self.lag += real_now().duration_since(paused_at);
        }
    }
}
