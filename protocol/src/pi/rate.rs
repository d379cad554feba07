//! pi's rate limit: a burst of 240 frames, and 120 a second.

use crate::prelude::*;

/// One connection's token bucket.
#[derive(Clone, Debug, Default)]
pub(crate) struct RateLimit {
    full_at: Instant,
}

impl RateLimit {
    const FRAME: Duration = Duration::from_nanos(1_000_000_000 / 120);

    /// Counts a frame, and tells whether it is within the limit.
    pub(crate) fn allows(&mut self, now: Instant) -> bool {
        self.full_at = self.full_at.max(now) + Self::FRAME;
        self.full_at.duration_since(now) <= Self::FRAME * 240
    }
}
