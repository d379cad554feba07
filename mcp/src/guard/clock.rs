//! The guard's two clocks: real time, and *server time*.
//!
//! Server time stands still while the server cannot be blamed for a delay, because it waits for a
//! person, or for the client to read. `--timeout` and `--startup-timeout` are measured in server
//! time, and `--max-time` in real time.

use core::ops::Add;
use core::time::Duration;

use unwedge_core::Instant;

/// A point in server time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ServerTime(Instant);

impl Add<Duration> for ServerTime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration)
    }
}

/// The time of the guard's latest input, on both clocks. Neither ever goes back.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Clock {
    pub(super) real: Instant,
    pub(super) server: ServerTime,
    /// Whether server time stands still until the next input.
    pub(super) is_paused: bool,
}

impl Clock {
    /// Moves both clocks on to `now`. An earlier `now` moves neither, as `duration_since` is then zero.
    pub(super) fn advance(&mut self, now: Instant) {
        if !self.is_paused {
            self.server = self.server + now.duration_since(self.real);
        }
        self.real = self.real.max(now);
    }

    /// Converts a deadline in server time to real time, assuming that no new pause comes first.
    /// Returns `None` if server time is paused before the deadline.
    pub(super) fn real_deadline(&self, deadline: ServerTime) -> Option<Instant> {
        let remaining = deadline.0.duration_since(self.server.0);
        if self.is_paused && !remaining.is_zero() {
            return None;
        }
        Some(self.real + remaining)
    }
}
