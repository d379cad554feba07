//! pi-intercom's rate limit on the frames of one connection, with its numbers.

use core::time::Duration;

use unwedge_core::Instant;

const FRAMES_PER_SECOND: u64 = 120;
/// How many frames may come at once.
const BURST: u32 = 240;
/// The time in which the allowance for one frame comes back.
const TIME_PER_FRAME: Duration = Duration::from_nanos(1_000_000_000 / FRAMES_PER_SECOND);

/// A token bucket. Instead of counting tokens, it keeps the time at which the bucket is full again,
/// and each frame moves that time on.
#[derive(Clone, Debug, Default)]
pub(crate) struct RateLimit {
    full_at: Instant,
}

impl RateLimit {
    /// Counts a frame, and tells whether it is within the limit.
    pub(crate) fn count_frame(&mut self, now: Instant) -> bool {
        self.full_at = self.full_at.max(now) + TIME_PER_FRAME;
        self.full_at.duration_since(now) <= TIME_PER_FRAME * BURST
    }
}
