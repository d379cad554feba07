//! `MemoryWatch`, which decides when to measure a run's memory and whether it is over its limit.

use core::time::Duration;

use crate::Instant;

/// A way to add up the memory of a run's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Measure {
    /// Cheap, and counts a shared page once for each process that has it.
    Resident,
    /// Slow, and counts a shared page once.
    Proportional,
}

/// Decides when to measure a run's memory, and whether it is over its limit.
#[derive(Clone, Debug)]
pub struct MemoryWatch {
    limit: u64,
    headroom: u64,
}

impl MemoryWatch {
    /// The growth, in bytes each millisecond, at which the next check comes just as the limit does.
    const GROWTH: u64 = 4 << 20;
    const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
    const LONGEST_INTERVAL: Duration = Duration::from_millis(100);

    /// Watches for more than `limit` bytes.
    pub fn new(limit: u64) -> Self {
        Self { limit, headroom: limit }
    }

    /// Whether the run is over its limit.
    pub fn check(&mut self, mut measure: impl FnMut(Measure) -> u64) -> bool {
        // Shares are not read in one instant, and one process's grows when another exits. So the
        // slow sum must be over twice.
        [Measure::Resident, Measure::Proportional, Measure::Proportional].into_iter().all(|how| {
            let used = measure(how);
            self.headroom = self.limit.saturating_sub(used);
            used > self.limit
        })
    }

    /// When to check again, after a check that took from `began` until `now`. Checks take at most a
    /// fifth of the time.
    pub fn next_check(&self, began: Instant, now: Instant) -> Instant {
        let interval = Duration::from_millis(self.headroom / Self::GROWTH)
            .clamp(Self::SHORTEST_INTERVAL, Self::LONGEST_INTERVAL);
        now + interval.max(now.duration_since(began) * 4)
    }
}
