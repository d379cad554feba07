//! Marks as the soft values of resource limits.
//!
//! A limit is inherited through `fork`, `exec` and `setsid`. Few programs reset these limits, and any
//! user can read them in `/proc`. Three limits can hold a mark without limiting anything: Linux ignores
//! `RLIMIT_LOCKS` and `RLIMIT_RSS`, and a mark in `RLIMIT_RTTIME` allows a real-time thread to run for
//! 70,000 years.
//!
//! A run uses the first of the three that is still unlimited in its host, so that the processes of a
//! run inside a run keep the marks of both. If none is unlimited, the run overwrites the innermost mark.
//!
//! A process in nested runs could get SIGTERM from each of them, and some programs skip their clean-up
//! at a second one. So the first run to send it records that in the process itself, in the low bits that
//! its innermost mark leaves spare: see [`record_first_sigterm`].

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use rustix::io::Errno;
use rustix::process::{Pid, Resource, geteuid, getrlimit, setrlimit};

use super::procfs;
use crate::os::sys::{self, SoftLimit};
use crate::os::tree::Mark;
use crate::os::unix::tree::pids::to_core;

/// A resource limit that can hold a mark.
#[derive(Clone, Copy)]
struct Limit {
    resource: Resource,
    /// Its name in `/proc/PID/limits`.
    label: &'static str,
}

const LIMIT_COUNT: usize = 3;

/// The limits, in the order in which nested runs use them.
const LIMITS: [Limit; LIMIT_COUNT] = [
    Limit { resource: Resource::Locks, label: "Max file locks" },
    Limit { resource: Resource::Rttime, label: "Max realtime timeout" },
    Limit { resource: Resource::Rss, label: "Max resident set" },
];

/// For each of [`LIMITS`], whether this process can set it to a mark. The gVisor sandbox allows only
/// the last.
static CAN_BE_SET: LazyLock<[bool; LIMIT_COUNT]> = LazyLock::new(|| LIMITS.map(can_be_set));

fn can_be_set(limit: Limit) -> bool {
    let values = getrlimit(limit.resource);
    // Setting a mark also sets the hard limit to unlimited (see `SoftLimit`), which must not undo one
    // that the user has set.
    let has_hard_limit = values.maximum.is_some();
    if has_hard_limit {
        return false;
    }
    // Setting the limit to its present values changes nothing, and shows whether that is allowed.
    setrlimit(limit.resource, values).is_ok()
}

/// The limit that carries the marks of this host's runs.
#[derive(Clone, Copy)]
pub(super) struct Carrier {
    /// Its index in [`LIMITS`].
    index: usize,
    /// Whether no other limit is free, so that a run inside one of ours would overwrite our mark.
    may_be_overwritten: bool,
}

impl Carrier {
    /// Chooses the limit. There may be none, as a limit that the user has set is never overwritten.
    pub(super) fn of_this_host() -> Option<Self> {
        let soft_values = LIMITS.map(|limit| getrlimit(limit.resource).current);

        let is_free = |index: &usize| CAN_BE_SET[*index] && soft_values[*index].is_none();
        let mut free_indices = (0..LIMIT_COUNT).filter(is_free);
        if let Some(index) = free_indices.next() {
            let is_last_free = free_indices.next().is_none();
            return Some(Self { index, may_be_overwritten: is_last_free });
        }

        // Nested runs fill the limits in order, so the last mark is that of the innermost run.
        let innermost_mark = soft_values.iter().rposition(|value| mark_in(*value).is_some())?;
        Some(Self { index: innermost_mark, may_be_overwritten: true })
    }

    /// The limit to set in a child so that it carries `mark`.
    pub(super) fn limit_for(self, mark: Mark) -> SoftLimit {
        SoftLimit { resource: LIMITS[self.index].resource, value: mark.bits() }
    }
}

/// What a process's limits say about whether it carries a run's mark.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Evidence {
    Marked,
    Unmarked,
    /// The limits lack the mark, but the process may have lost it. Only its variables can tell.
    Inconclusive,
}

/// The soft values of [`LIMITS`] in one process.
#[derive(Clone, Copy)]
pub(super) struct MarkLimits {
    pid: Pid,
    /// The values, in the order of [`LIMITS`]. One that could not be read as a number is `None`.
    values: [Option<u64>; LIMIT_COUNT],
}

impl MarkLimits {
    pub(super) fn of(pid: Pid) -> Self {
        let mut values = [None; LIMIT_COUNT];
        for (index, limit) in LIMITS.iter().enumerate() {
            match sys::soft_limit(pid, limit.resource) {
                Ok(value) => values[index] = Some(value),
                // The system call is refused unless all of the process's user and group ids are ours,
                // which those of `ssh-agent` are not. We may still be allowed to signal it.
                Err(Errno::PERM) => return Self::read_from_proc(pid),
                // The process is gone, or the system lacks this limit.
                Err(_) => {}
            }
        }
        Self { pid, values }
    }

    /// The slower way to read the limits, which works for any user's process. If the process is gone or
    /// hidden, all its values are `None`.
    fn read_from_proc(pid: Pid) -> Self {
        let text = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap_or_default();
        let soft_value = |limit: Limit| {
            let columns = procfs::field(&text, limit.label)?;
            columns.split(' ').next()?.parse().ok()
        };
        Self { pid, values: LIMITS.map(soft_value) }
    }

    /// Whether the process carries the mark of a run whose host uses `carrier`.
    pub(super) fn evidence(self, mark: Mark, carrier: Option<Carrier>) -> Evidence {
        let marks = self.values.map(mark_in);
        if marks.contains(&Some(mark)) {
            return Evidence::Marked;
        }
        // Without a carrier, the mark was never put into a limit.
        let Some(carrier) = carrier else { return Evidence::Inconclusive };

        let may_have_lost_mark = match marks[carrier.index] {
            // The other mark is that of an unrelated run, unless a run inside ours had no free limit.
            Some(_other_mark) => carrier.may_be_overwritten,
            // `su` may reset all limits as it switches to another user. The mark is then left only in
            // the process's variables, which a host of another user can read only if it is root.
            None => geteuid().is_root() && belongs_to_an_ordinary_user(self.pid),
        };
        if may_have_lost_mark { Evidence::Inconclusive } else { Evidence::Unmarked }
    }
}

/// Records in a process's limits that it is about to be sent SIGTERM.
///
/// Returns `false` if that was already recorded, by a run around ours or inside it. The caller must then
/// not send SIGTERM again. A process with no mark in its limits has no room for a record, and always
/// gives `true`.
pub(super) fn record_first_sigterm(pid: Pid) -> bool {
    let values = MarkLimits::of(pid).values;
    for (limit, value) in LIMITS.into_iter().zip(values).rev() {
        let Some(innermost_mark) = mark_in(value) else { continue };

        // Children that the process starts later inherit its limits, and must not seem to have had
        // SIGTERM too. So the record is no plain flag, but a non-zero number made from the pid. One
        // such child in 4,095 has the same number by chance, and gets only the later SIGKILL.
        let record = u64::from(to_core(pid).0) % Mark::SPARE_BITS + 1;
        let recorded_value = innermost_mark.bits() | record;
        if value == Some(recorded_value) {
            return false;
        }

        let new_limit = SoftLimit { resource: limit.resource, value: recorded_value };
        #[expect(
            clippy::let_underscore_must_use,
            reason = "at worst the process gets a second SIGTERM; this module must not log"
        )]
        let _ = sys::set_soft_limit_of(pid, new_limit);
        return true;
    }
    true
}

/// The mark in a limit's value, if it holds one.
fn mark_in(value: Option<u64>) -> Option<Mark> {
    Mark::from_bits(value?)
}

/// Whether a process is known to belong to a user other than root.
fn belongs_to_an_ordinary_user(pid: Pid) -> bool {
    fs::metadata(format!("/proc/{pid}")).is_ok_and(|folder| folder.uid() != 0)
}
