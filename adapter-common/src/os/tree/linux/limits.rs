//! Marks as the soft values of resource limits.
//!
//! A limit is inherited through `fork`, `exec` and `setsid`, no daemon thinks of resetting it, and
//! anyone may read it. Linux ignores two of these three, and a mark in the
//! third allows a real-time thread 70,000 years. A run takes the first that is free, so that runs
//! inside runs keep the marks around them. If none is, it takes over the last mark's.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use rustix::io::Errno;
use rustix::process::{Pid, Resource, geteuid, getrlimit, setrlimit};

use super::procfs;
use crate::os::sys::{self, SoftLimit};
use crate::os::tree::mark::Mark;
use crate::os::tree::system::to_core;

/// The limits in the order in which they are taken, each with its name in `/proc/PID/limits`.
const LIMITS: [(Resource, &str); 3] = [
    (Resource::Locks, "Max file locks"),
    (Resource::Rttime, "Max realtime timeout"),
    (Resource::Rss, "Max resident set"),
];

/// Which of them can be set. gVisor allows only the last.
static CAN_BE_SET: LazyLock<[bool; 3]> = LazyLock::new(|| {
    LIMITS.map(|(resource, _)| {
        let limit = getrlimit(resource);
        limit.maximum.is_none() && setrlimit(resource, limit).is_ok()
    })
});

/// The limit that carries the marks of this host's runs.
#[derive(Clone, Copy)]
pub(super) struct Carrier {
    index: usize,
    /// Whether none is free after it, so that a run inside ours takes it over.
    is_last: bool,
}

impl Carrier {
    /// A limit that the user has set is never taken, so there may be none.
    pub(super) fn of_this_host() -> Option<Self> {
        let values = LIMITS.map(|(resource, _)| getrlimit(resource).current);
        let mut free = (0..LIMITS.len()).filter(|&at| CAN_BE_SET[at] && values[at].is_none());
        if let Some(index) = free.next() {
            return Some(Self { index, is_last: free.next().is_none() });
        }
        let index = values.iter().rposition(|value| value.and_then(Mark::from_bits).is_some())?;
        Some(Self { index, is_last: true })
    }

    pub(super) fn with(self, mark: Mark) -> SoftLimit {
        SoftLimit { resource: LIMITS[self.index].0, value: mark.bits() }
    }
}

/// What a process's limits say of whether it is a run's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Evidence {
    For,
    Against,
    /// Only its variables can tell.
    None,
}

/// The soft values of those limits in one process.
#[derive(Clone, Copy)]
pub(super) struct Limits([Option<u64>; 3]);

impl Limits {
    pub(super) fn of(pid: Pid) -> Self {
        let mut values = [None; 3];
        for (value, (resource, _)) in values.iter_mut().zip(LIMITS) {
            match sys::soft_limit(pid, resource) {
                Ok(soft) => *value = Some(soft),
                // Its ids are not all ours, as with `ssh-agent`. We may still be able to signal it.
                Err(Errno::PERM) => return Self::listed(pid),
                Err(_) => {}
            }
        }
        Self(values)
    }

    fn listed(pid: Pid) -> Self {
        let text = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap_or_default();
        Self(LIMITS.map(|(_, name)| procfs::field(&text, name)?.split(' ').next()?.parse().ok()))
    }

    pub(super) fn evidence(self, pid: Pid, mark: Mark, carrier: Option<Carrier>) -> Evidence {
        let marks = self.0.map(|value| value.and_then(Mark::from_bits));
        if marks.contains(&Some(mark)) {
            return Evidence::For;
        }
        let Some(carrier) = carrier else { return Evidence::None };
        let may_have_lost_it = match marks[carrier.index] {
            Some(_another) => carrier.is_last,
            // `su` may reset all limits. Only root can read the variables that it has passed on.
            None => {
                geteuid().is_root()
                    && fs::metadata(format!("/proc/{pid}")).is_ok_and(|owner| owner.uid() != 0)
            }
        };
        if may_have_lost_it { Evidence::None } else { Evidence::Against }
    }
}

/// Notes in a process that it is being sent SIGTERM. False if a run around ours, or inside it, has
/// done so before.
pub(super) fn claim_sigterm(pid: Pid) -> bool {
    // It is made from the pid, since the process's later children inherit it.
    let note = u64::from(to_core(pid).0) % Mark::NOTE + 1;
    for (value, (resource, _)) in Limits::of(pid).0.into_iter().zip(LIMITS).rev() {
        let Some(innermost) = value.and_then(Mark::from_bits) else { continue };
        let noted = innermost.bits() | note;
        if value == Some(noted) {
            return false;
        }
        // If this fails, the worst is a second SIGTERM.
        let _ = sys::set_soft_limit(Some(pid), SoftLimit { resource, value: noted });
        break;
    }
    true
}
