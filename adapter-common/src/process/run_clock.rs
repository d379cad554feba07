//! `RunClock`: the real clock, less the time for which a run was paused.

use std::time::Duration;

use unwedge_core::Instant;

use crate::clock::real_now;

#[derive(Clone, Copy, Default)]
pub(super) struct RunClock {
    behind: Duration,
    /// On the real clock.
    paused_at: Option<Instant>,
}

impl RunClock {
    pub(super) fn now(self) -> Instant {
        self.at(real_now())
    }

    /// What it showed at a recent time on the real clock.
    pub(super) fn at(self, real: Instant) -> Instant {
        Instant::ZERO + self.paused_at.unwrap_or(real).duration_since(Instant::ZERO + self.behind)
    }

    /// When it will show `time`, on the real clock.
    pub(super) fn when(self, time: Instant) -> Option<Instant> {
        self.paused_at.is_none().then(|| time + self.behind)
    }

    pub(super) fn is_paused(self) -> bool {
        self.paused_at.is_some()
    }

    /// False if it was paused already.
    pub(super) fn pause(&mut self) -> bool {
        let was_running = self.paused_at.is_none();
        self.paused_at.get_or_insert_with(real_now);
        was_running
    }

    /// False if it was not paused.
    pub(super) fn resume(&mut self) -> bool {
        self.paused_at.take().map(|at| self.behind += real_now().duration_since(at)).is_some()
    }
}
