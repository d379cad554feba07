//! A run's memory limit: [`MemoryWatch`] decides when to measure and whether the limit is passed, and
//! [`total_memory`] adds up what the processes hold without counting a shared page twice.

use alloc::collections::BTreeMap;
use core::time::Duration;

use super::process_table::Pid;
use crate::Instant;

/// A way to measure the memory of a run's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Measure {
    /// Cheap, but too high: it counts a shared page once for each process that has it.
    Resident,
    /// Slow, and counts a shared page once in all.
    Proportional,
}

/// The memory that one process holds. All sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryUsage {
    /// The process.
    pub pid: Pid,
    /// Its parent.
    pub parent: Option<Pid>,
    /// Its process group.
    pub group: Option<Pid>,
    /// What the process adds to the total, if the system tells. When this is `None`,
    /// [`total_memory`] estimates it from the fields below.
    pub measured: Option<u64>,
    /// Its anonymous pages, such as its heap and stack, each counted in full.
    pub anonymous: u64,
    /// Its pages of shared memory, each counted in full.
    pub shared: u64,
    /// Whether it has not called `exec` since its `fork`, so that it may share its parent's pages.
    pub is_fork: bool,
    /// For a fork, an estimate of the pages that it has written to, and so no longer shares. It comes
    /// from the count of page faults, so it can be too high or too low.
    pub touched: u64,
}

/// The memory that these processes hold together, in bytes.
///
/// For the processes whose part is not [measured](MemoryUsage::measured), it gives a low estimate:
///
/// - They are all taken to map the same shared memory, so only the largest amount counts.
/// - A fork is taken to share with its parent all that it has not touched.
/// - Forks in one process group whose parents have exited are taken to share those untouched pages
///   with each other.
pub fn total_memory(processes: &[MemoryUsage]) -> u64 {
    let by_pid: BTreeMap<Pid, &MemoryUsage> =
        processes.iter().map(|usage| (usage.pid, usage)).collect();
    let mut total = 0;
    let mut largest_shared = 0;
    let mut largest_orphan_by_group: BTreeMap<Option<Pid>, u64> = BTreeMap::new();

    for usage in processes {
        if let Some(measured) = usage.measured {
            total += measured;
            continue;
        }

        largest_shared = largest_shared.max(usage.shared);
        if !usage.is_fork {
            total += usage.anonymous;
            continue;
        }

        let private = usage.touched.min(usage.anonymous);
        let inherited = usage.anonymous - private;
        total += private;
        if let Some(parent) = usage.parent.and_then(|pid| by_pid.get(&pid)) {
            // `touched` can be too low, as it counts a huge page like a small one. But a fork cannot
            // share more with its parent than the parent has.
            total += inherited.saturating_sub(parent.anonymous);
        } else {
            // The parent has exited, so nobody has counted the inherited pages yet.
            let largest = largest_orphan_by_group.entry(usage.group).or_default();
            *largest = inherited.max(*largest);
        }
    }

    let shared_by_orphans: u64 = largest_orphan_by_group.values().sum();
    total + largest_shared + shared_by_orphans
}

/// Decides when to measure a run's memory, and whether the run is over its limit.
#[derive(Clone, Debug)]
pub struct MemoryWatch {
    limit: u64,
    /// How far below the limit the run was at the latest measurement.
    headroom: u64,
}

impl MemoryWatch {
    /// The fastest growth that the watch plans for: 4 GiB a second, a guess at how fast one process can
    /// fill new pages. The next check comes when a run that grows this fast would reach its limit.
    const BYTES_PER_MILLISECOND: u64 = 4 << 20;

    /// The bounds on the time between checks, both guesses. The shortest keeps a run near its limit from
    /// being measured without a break. The longest catches a run that grows faster than planned for.
    const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
    const LONGEST_INTERVAL: Duration = Duration::from_millis(100);

    /// The wait after a check is at least this many times as long as the check took. So checks take
    /// at most a fifth of a core.
    const IDLE_FACTOR: u32 = 4;

    /// Watches for more than `limit` bytes.
    pub fn new(limit: u64) -> Self {
        Self { limit, headroom: limit }
    }

    /// Whether the run is over its limit. `measure_bytes` measures the whole run.
    pub fn check(&mut self, mut measure_bytes: impl FnMut(Measure) -> u64) -> bool {
        // The cheap measure errs on the high side, so if it is within the limit, the run is too. The slow
        // one is taken twice, as it can be too high for a moment: if one of two processes that share a
        // page exits after it was read, the page counts half for that one and in full for the other.
        for measure in [Measure::Resident, Measure::Proportional, Measure::Proportional] {
            let used = measure_bytes(measure);
            self.headroom = self.limit.saturating_sub(used);
            if used <= self.limit {
                return false;
            }
        }
        true
    }

    /// When to check again, after a check that took from `began` until `now`.
    pub fn next_check(&self, began: Instant, now: Instant) -> Instant {
        let time_to_limit = Duration::from_millis(self.headroom / Self::BYTES_PER_MILLISECOND);
        let interval = time_to_limit.clamp(Self::SHORTEST_INTERVAL, Self::LONGEST_INTERVAL);
        let idle_time = now.duration_since(began) * Self::IDLE_FACTOR;
        now + interval.max(idle_time)
    }
}
