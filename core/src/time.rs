//! `Instant`, the time that callers pass to the state machines.

use core::ops::{Add, Sub};
use core::time::Duration;

/// A point on the caller's monotonic clock. Arithmetic saturates, about 584 years after
/// [`Self::ZERO`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(
    /// Nanoseconds since [`Self::ZERO`].
    u64,
);

impl Instant {
    /// The clock's origin. Every other instant is this plus a duration.
    pub const ZERO: Self = Self(0);

    /// The time from `earlier` to this instant, or zero if `earlier` is later.
    pub const fn duration_since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(saturating_nanos(span)))
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(saturating_nanos(span)))
    }
}

#[inline]
fn saturating_nanos(span: Duration) -> u64 {
    u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)
}
