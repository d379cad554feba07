//! The two clocks of a guard.

use crate::prelude::*;

/// A point on the server's clock, which stands still while the server waits for the client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ServerTime(Instant);

impl core::ops::Add<Duration> for ServerTime {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0 + span)
    }
}

/// The moment of the latest input.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Clock {
    pub(super) real: Instant,
    pub(super) server: ServerTime,
    pub(super) is_paused: bool,
}

impl Clock {
    pub(super) fn advance(&mut self, now: Instant) {
        if !self.is_paused {
            self.server = self.server + now.duration_since(self.real);
        }
        self.real = self.real.max(now);
    }

    /// When the server's clock will show `time`, unless it is paused before that.
    pub(super) fn when(&self, time: ServerTime) -> Option<Instant> {
        let left = time.0.duration_since(self.server.0);
        (!self.is_paused || left.is_zero()).then(|| self.real + left)
    }
}
