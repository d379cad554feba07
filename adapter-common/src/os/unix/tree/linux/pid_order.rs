//! The order in which the kernel hands out pids.
//!
//! Pids are handed out in turn, and wrap around at `pid_max`. So the processes that started between two
//! moments are among the pids between the last one handed out at each moment, and no older process need
//! be looked at. That holds only until the pids have come full circle.
//!
//! # Ruling out a full circle
//!
//! The kernel skips the pids that are in use. So to come full circle from some moment, each pid must
//! have been in use at that moment, or been handed out since. The kernel counts the forks on this
//! machine, new threads included, and the threads that exist. From those counts we know at least how many
//! forks had *freed* their pid again by a moment. All other forks up to a later moment may be part of
//! the circle, and if they are fewer than `pid_max / 2`, it is not full.
//!
//! The other half is a margin for the forks during a search, as the count is too slow to read twice.

use std::fs;
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::process::{Pid, RawPid};

use super::procfs;
use crate::os::sys;
use crate::os::unix::tree::Origin;
use crate::sync::lock;

/// A position in the order in which pids are handed out.
#[derive(Clone, Copy)]
pub(super) struct Position {
    /// The pid that was handed out last.
    pub(super) last_pid: RawPid,
    /// The count of freed pids, as read at or before that moment.
    pub(super) freed_pids: u64,
    /// The count of forks, which was read with `freed_pids`. Only the end of a window needs it.
    pub(super) forks: Option<u64>,
}

impl Position {
    /// The present position, if the system tells.
    pub(super) fn now() -> Option<Self> {
        // The count is read first, so that a window that starts here cannot seem to have fewer forks
        // than it has.
        let forks = fork_count()?;
        let freed_pids = freed_pids(forks)?;
        Some(Self { last_pid: last_pid()?, freed_pids, forks: Some(forks) })
    }

    /// The position just before a run's child started, if that is known.
    pub(super) fn before_child(origin: Origin) -> Option<Self> {
        let child = origin.child?;
        let freed_pids = origin.start.freed_pids?;
        Some(Self { last_pid: child.as_raw_pid() - 1, freed_pids, forks: None })
    }
}

/// The pids that were handed out between two positions.
pub(super) struct PidWindow {
    /// One range, or two if the pids have wrapped around.
    ranges: Vec<RangeInclusive<RawPid>>,
}

impl PidWindow {
    /// Returns `None` if an argument is unknown, or if the pids may have come full circle.
    pub(super) fn between(
        from: Option<Position>,
        to: Option<Position>,
        pid_max: Option<RawPid>,
    ) -> Option<Self> {
        let from = from?;
        let to = to?;
        let pid_max = pid_max?;

        let used_pids = to.forks?.checked_sub(from.freed_pids)?;
        if used_pids >= u64::from(pid_max.unsigned_abs() / 2) {
            return None;
        }

        let first = from.last_pid + 1;
        let has_wrapped = to.last_pid < from.last_pid;
        let ranges = if has_wrapped {
            vec![first..=pid_max, 1..=to.last_pid]
        } else {
            vec![first..=to.last_pid]
        };
        Some(Self { ranges })
    }

    pub(super) fn contains(&self, pid: RawPid) -> bool {
        self.ranges.iter().any(|range| range.contains(&pid))
    }

    pub(super) fn len(&self) -> RawPid {
        self.ranges.iter().map(|range| range.end() + 1 - range.start()).sum()
    }

    /// The pids that are in use, oldest first. The kernel is asked about each only when its turn comes.
    pub(super) fn probe(&self) -> impl Iterator<Item = Pid> {
        self.ranges.iter().cloned().flat_map(pids_in_use)
    }
}

/// Whether some process or thread that started after `child`, and still exists, may satisfy `is_match`.
///
/// This is a quick check, which a run makes on its runtime when its child exits. It returns `false`
/// only after it has tried each newer pid. If that would take long, it returns `true` without trying.
pub(super) fn newer_process_may_match(
    child: Pid,
    child_age: Duration,
    is_match: impl Fn(Pid) -> bool,
) -> bool {
    /// Each pid costs a system call or a few, so this keeps the check well below a millisecond.
    const MAX_PIDS: RawPid = 64;
    /// Stands in for the count of forks, which is too slow to read here. To go through the usual 32,768
    /// or more pids in this time, a machine would have to fork 650,000 times a second.
    const MAX_AGE: Duration = Duration::from_millis(50);

    if child_age > MAX_AGE {
        return true;
    }

    // A process can fork and exit while we probe. Its child then has a later pid, so this goes on until
    // no new pid has been handed out.
    let mut probed_up_to = child.as_raw_pid();
    loop {
        let Some(last) = last_pid() else { return true };
        if last == probed_up_to {
            return false;
        }

        let has_wrapped = last < probed_up_to;
        let are_too_many = last - child.as_raw_pid() > MAX_PIDS;
        if has_wrapped || are_too_many || pids_in_use(probed_up_to + 1..=last).any(&is_match) {
            return true;
        }
        probed_up_to = last;
    }
}

/// The pids in a range that a process or a thread has. This also finds other users' processes where
/// `/proc` hides them.
fn pids_in_use(pids: RangeInclusive<RawPid>) -> impl Iterator<Item = Pid> {
    pids.filter_map(Pid::from_raw).filter(|&pid| sys::exists(pid))
}

/// The pid that was handed out last in our pid namespace. Not every kernel tells.
pub(super) fn last_pid() -> Option<RawPid> {
    read_number("/proc/sys/kernel/ns_last_pid")
}

/// The number at which pids wrap around.
pub(super) fn pid_max() -> Option<RawPid> {
    read_number("/proc/sys/kernel/pid_max")
}

fn read_number(path: &str) -> Option<RawPid> {
    let text = fs::read_to_string(path).ok()?;
    text.trim().parse().ok()
}

/// A recent count of the freed pids, for the position at which a run starts.
///
/// The count is cached, because `/proc/stat` is slow to read on a large machine. An old count is safe:
/// it only makes more pids seem to have been used since.
pub(super) fn cached_freed_pids() -> Option<u64> {
    /// A guess. With an older count, searches would have to list all of `/proc` more often.
    const MAX_AGE: Duration = Duration::from_secs(1);

    struct Reading {
        taken_at: Instant,
        freed_pids: Option<u64>,
    }
    static CACHE: Mutex<Option<Reading>> = Mutex::new(None);

    let mut cache = lock(&CACHE);
    if let Some(reading) = &*cache
        && reading.taken_at.elapsed() <= MAX_AGE
    {
        return reading.freed_pids;
    }
    let taken_at = Instant::now();
    let freed_pids = fork_count().and_then(freed_pids);
    *cache = Some(Reading { taken_at, freed_pids });
    freed_pids
}

/// At least how many of the `forks` that were just counted have given their pid back by now.
fn freed_pids(forks: u64) -> Option<u64> {
    /// Its own, and those of its process group and its Unix session, whose leaders may have exited.
    const MAX_PIDS_PER_THREAD: u64 = 3;

    // The fourth field is the runnable threads, a slash, and all threads.
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    let (_runnable, threads) = load.split(' ').nth(3)?.split_once('/')?;
    let threads: u64 = threads.parse().ok()?;
    Some(forks.saturating_sub(threads * MAX_PIDS_PER_THREAD))
}

/// The number of forks since boot, if the system tells.
fn fork_count() -> Option<u64> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let count: u64 = procfs::field(&stat, "processes ")?.parse().ok()?;
    // Some sandboxes always say 0.
    if count > 0 { Some(count) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pids_in_use_shorten_the_circle() {
        let window_after_100_forks = |pids_in_use: u64| {
            let from = Position { last_pid: 500, freed_pids: 9000 - pids_in_use, forks: None };
            let to = Position { last_pid: 510, freed_pids: 0, forks: Some(9100) };
            PidWindow::between(Some(from), Some(to), Some(1000))
        };
        assert_eq!(window_after_100_forks(50).map(|window| window.len()), Some(10));
        assert!(window_after_100_forks(910).is_none());
    }
}
