//! Marks as the soft values of resource limits.
//!
//! A limit is inherited through `fork`, `exec` and `setsid`, no daemon thinks of resetting it, and we
//! may read it wherever we may send a signal. Linux ignores two of these three, and a mark in the
//! third allows a real-time thread 70,000 years. A run takes the first that is free, so that runs
//! inside runs keep the marks around them. If none is, it takes over the last mark's.

use std::sync::LazyLock;

use rustix::process::{Pid, Resource, getpid};

use crate::process::mark::Mark;
use crate::sys::{self, SoftLimit};

/// Those that can be set. gVisor allows only the last.
static RESOURCES: LazyLock<Vec<Resource>> = LazyLock::new(|| {
    let can_be_set = |resource: &Resource| {
        let limit = rustix::process::getrlimit(*resource);
        limit.maximum.is_none() && rustix::process::setrlimit(*resource, limit).is_ok()
    };
    CANDIDATES.into_iter().filter(can_be_set).collect()
});

const CANDIDATES: [Resource; 3] = [Resource::Locks, Resource::Rttime, Resource::Rss];

/// The limit that is to carry a new run's mark. One that the user has set is never taken.
pub(super) fn limit_for(mark: Mark) -> Option<SoftLimit> {
    let is_free = |resource: &Resource| rustix::process::getrlimit(*resource).current.is_none();
    let resource = match RESOURCES.iter().copied().find(is_free) {
        Some(free) => free,
        None => innermost(getpid())?.resource,
    };
    Some(SoftLimit { resource, value: mark.bits() })
}

/// The marks in a process's limits, the outermost first.
#[derive(Clone, Copy)]
pub(super) struct Marks([Option<Mark>; 3]);

impl Marks {
    pub(super) fn of(pid: Pid) -> Self {
        Self(CANDIDATES.map(|resource| sys::soft_limit(pid, resource).and_then(Mark::from_bits)))
    }

    pub(super) fn has(self, mark: Mark) -> bool {
        self.0.contains(&Some(mark))
    }

    /// Whether they show the process to be in another run that is beside ours, and not around it or
    /// inside it. Then its variables need not be read.
    pub(super) fn rule_out(self, mark: Mark, ours: Self) -> bool {
        // The last limit is left out, as a run inside ours may have taken that over.
        let first_free = ours.0[..2].iter().position(Option::is_none);
        first_free.is_some_and(|index| self.0[index].is_some()) && !self.has(mark)
    }
}

/// Notes in a process that it is being sent SIGTERM. False if a run around ours, or inside it, has
/// done so before.
pub(super) fn claim_sigterm(pid: Pid) -> bool {
    let Some(limit) = innermost(pid) else { return true };
    if limit.value & Mark::FLAG != 0 {
        return false;
    }
    // If this fails, the worst is a second SIGTERM.
    let _ = sys::set_soft_limit(Some(pid), SoftLimit { value: limit.value | Mark::FLAG, ..limit });
    true
}

fn innermost(pid: Pid) -> Option<SoftLimit> {
    for resource in CANDIDATES.into_iter().rev() {
        if let Some(value) = sys::soft_limit(pid, resource)
            && Mark::from_bits(value).is_some()
        {
            return Some(SoftLimit { resource, value });
        }
    }
    None
}
