//! Reaping this process's children: those of runs, and the orphans that it adopts as PID 1 or as a
//! subreaper (a process that has asked Linux to make it the parent of its orphaned descendants).
//!
//! To the system, both are just children. If a run's child were reaped as an orphan, the run would lose
//! its exit status. So each run lists its child in [`RUN_CHILDREN`], and holds [`STARTS`] from before
//! the child exists until it is listed.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Mutex, PoisonError, RwLock};

use rustix::process::{Pid, RawPid, WaitOptions, waitpid};

use crate::os::sys;
use crate::runtime::ForeignChild;
use crate::sync::lock;

/// The pid of each [`UnreapedChild`].
static RUN_CHILDREN: Mutex<BTreeSet<RawPid>> = Mutex::new(BTreeSet::new());

/// Locked for reading while a child is being started, and for writing while an orphan is reaped.
static STARTS: RwLock<()> = RwLock::new(());

/// The result of an attempt to reap a child.
pub(crate) enum WaitResult {
    StillAlive,
    Reaped(ExitStatus),
    /// The child is gone without a status: the host ignores SIGCHLD, or reaps every child that ends.
    ReapedElsewhere,
}

/// A child that its run has yet to reap. While this exists, the child is not taken for an orphan.
pub(crate) struct UnreapedChild {
    pid: Pid,
    /// The runtime's handle on an adopted child. Such a child is reaped only through that handle.
    handle: Option<Box<dyn ForeignChild>>,
}

impl UnreapedChild {
    pub(crate) fn new(pid: Pid, handle: Option<Box<dyn ForeignChild>>) -> Self {
        lock(&RUN_CHILDREN).insert(pid.as_raw_pid());
        Self { pid, handle }
    }

    /// Reaps the child if it has ended.
    pub(crate) fn try_wait(&mut self) -> WaitResult {
        let status = match &mut self.handle {
            Some(handle) => handle.try_wait(),
            None => try_wait(self.pid),
        };
        match status {
            Ok(None) => WaitResult::StillAlive,
            Ok(Some(status)) => WaitResult::Reaped(status),
            // A wait that does not block fails only with `ECHILD`: the process is no longer our child.
            Err(_) => WaitResult::ReapedElsewhere,
        }
    }

    /// Blocks until the child ends, and reaps it. An adopted child is left to its runtime, which reaps
    /// it once its handle is dropped.
    pub(crate) fn wait(self) {
        if self.handle.is_none() {
            sys::wait_and_reap(self.pid);
        }
    }
}

impl Drop for UnreapedChild {
    fn drop(&mut self) {
        lock(&RUN_CHILDREN).remove(&self.pid.as_raw_pid());
    }
}

/// Runs `start_child`, and reaps no orphan meanwhile.
///
/// Before it returns, `start_child` must either have waited for the child that it starts, or have made
/// it an [`UnreapedChild`].
pub(crate) fn without_reaping_orphans<T>(start_child: impl FnOnce() -> T) -> T {
    let _guard = STARTS.read().unwrap_or_else(PoisonError::into_inner);
    start_child()
}

/// Whether orphaned processes become our children, as when we are the first process of a container.
pub fn adopts_orphans() -> bool {
    #[cfg(target_os = "linux")]
    if let Ok(Some(_)) = rustix::process::child_subreaper() {
        return true;
    }
    rustix::process::getpid().is_init()
}

/// Reaps the children that have ended and that belong to no run.
///
/// The system shows only one ended child at a time. So this returns `false` if it comes to one that a
/// run has yet to reap, or may be about to list. The caller should then try again shortly.
pub fn reap_orphans() -> bool {
    while let Some(pid) = sys::ended_child() {
        let was_reaped = reap_orphan(pid);
        if !was_reaped {
            return false;
        }
    }
    true
}

/// Reaps a child that has ended, unless it may belong to a run. Returns whether it was reaped.
pub(crate) fn reap_orphan(pid: Pid) -> bool {
    let Ok(_no_child_is_starting) = STARTS.try_write() else { return false };
    if lock(&RUN_CHILDREN).contains(&pid.as_raw_pid()) {
        return false;
    }
    matches!(try_wait(pid), Ok(Some(_)))
}

/// Reaps a child of this process if it has ended, without blocking.
fn try_wait(pid: Pid) -> io::Result<Option<ExitStatus>> {
    let ended = waitpid(Some(pid), WaitOptions::NOHANG)?;
    Ok(ended.map(|(_pid, status)| ExitStatus::from_raw(status.as_raw())))
}
