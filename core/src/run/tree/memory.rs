//! `MemoryWatch`, which decides when to measure a run's memory and whether it is over its limit.

use alloc::collections::BTreeMap;
use core::time::Duration;

use super::processes::Pid;
use crate::Instant;

/// A way to add up the memory of a run's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Measure {
    /// Cheap, and counts a shared page once for each process that has it.
    Resident,
    /// Slow, and counts a shared page once.
    Proportional,
}

/// The memory that one process holds, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// The process.
    pub pid: Pid,
    /// Its parent.
    pub parent: Option<Pid>,
    /// Its process group.
    pub group: Option<Pid>,
    /// Whether it has not called `exec` since its `fork`, so that it may share its parent's pages.
    pub is_fork: bool,
    /// For a fork, the pages that it has written to since, or more.
    pub touched: u64,
    /// Its anonymous pages, each in full.
    pub anonymous: u64,
    /// Its pages of shared memory, each in full.
    pub shared: u64,
    /// Both, with each page divided among those who have it. `None` if the system hides that.
    pub share: Option<u64>,
}

/// The memory that these processes hold together.
///
/// Where shares are hidden, a fork is taken to share with its parent all that it has not touched, and
/// all processes to map the same shared memory.
pub fn total_memory(processes: &[Usage]) -> u64 {
    let by_pid: BTreeMap<Pid, &Usage> = processes.iter().map(|usage| (usage.pid, usage)).collect();
    let mut total = 0;
    let mut largest_shared = 0;
    // Forks whose parent has exited may still share its pages with each other.
    let mut largest_orphan_by_group: BTreeMap<Option<Pid>, u64> = BTreeMap::new();
    for usage in processes {
        if let Some(share) = usage.share {
            total += share;
            continue;
        }
        largest_shared = largest_shared.max(usage.shared);
        if !usage.is_fork {
            total += usage.anonymous;
            continue;
        }
        let own = usage.touched.min(usage.anonymous);
        let inherited = usage.anonymous - own;
        total += own;
        if let Some(parent) = usage.parent.and_then(|pid| by_pid.get(&pid)) {
            // A huge page is touched only once, but what the parent lacks cannot be shared with it.
            total += inherited.saturating_sub(parent.anonymous);
        } else {
            let largest = largest_orphan_by_group.entry(usage.group).or_default();
            *largest = inherited.max(*largest);
        }
    }
    total + largest_shared + largest_orphan_by_group.values().sum::<u64>()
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
