//! Telling a run's own processes from those that only look like them: a server's workers, and a shared broker.

use std::iter::successors;

use rustix::process::{Pid, getpid};
use unwedge_core::run::internal::Process;

use super::Origin;
use super::pids::from_core;
use super::reaping::adopts_orphans;
use crate::os::sys;

/// The most ancestors that are followed. Parents are not all read at one moment, so with reused pids
/// they could form a loop. The number only has to be far above the depth of any real tree.
const MAX_ANCESTORS: usize = 4096;

pub(super) struct Ancestor {
    pub(super) parent: Option<Pid>,
    /// It is `None` if the system hides it.
    pub(super) started: Option<u64>,
}

/// Follows the process's ancestors up to the first that is older than the run. The process belongs to a
/// server unless that ancestor may have adopted it, as one of the run's orphans.
pub(super) fn belongs_to_a_server(
    process: &Process,
    origin: Origin,
    look_up: impl Fn(Pid) -> Option<Ancestor>,
) -> bool {
    let lineage = |first| successors(first, |&pid| look_up(pid)?.parent).take(MAX_ANCESTORS);

    // An orphan becomes the child of init. On Linux, its nearest ancestor that has asked to adopt orphans
    // (a *subreaper*) comes first. For the run's orphans, that may be the host or any of its ancestors.
    let host = getpid();
    let mut host_ancestors = Vec::new();
    if cfg!(target_os = "linux") {
        host_ancestors.extend(lineage(Some(host)).skip(1));
    }

    for pid in lineage(process.parent.and_then(from_core)) {
        if pid == host {
            // The line leads to the host without passing the run's child. So the host has either
            // adopted one of the run's orphans, or started this process apart from the run.
            return !adopts_orphans();
        }
        let may_have_adopted = pid.is_init() || host_ancestors.contains(&pid);
        if may_have_adopted || Some(pid) == origin.child {
            return false;
        }
        let started = look_up(pid).and_then(|ancestor| ancestor.started);
        if started.is_some_and(|started| started < origin.start.ticks) {
            return true;
        }
    }
    // The line broke off at a process that is gone or hidden, and no server was found.
    false
}

/// Whether a process has left the Unix session in which the run's processes begin. That is the host's, or
/// one that the child has founded.
pub(super) fn has_left_session(pid: Pid, origin: Origin) -> bool {
    let Some(session) = sys::session_of(pid) else { return false };
    Some(session) != origin.child && Some(session) != sys::session_of(getpid())
}
