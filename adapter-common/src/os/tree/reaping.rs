//! Reaping: of each run's child, and of the orphans that we adopt as PID 1 or a subreaper.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Mutex, RwLock};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, RawPid, WaitOptions, waitpid};

use crate::os::sys;
use crate::runtime::ForeignChild;
use crate::sync::lock;

static AWAITED: Mutex<BTreeSet<RawPid>> = Mutex::new(BTreeSet::new());

/// Shared by all who are starting a child.
static STARTS: RwLock<()> = RwLock::new(());

pub(super) enum Ended {
    Reaped(ExitStatus),
    /// The host ignores SIGCHLD, or reaps children that are not its own.
    ReapedElsewhere,
}

/// A child that its run will reap.
pub(super) struct Awaited {
    pid: Pid,
    /// The runtime's handle on it, through which alone it may then be reaped.
    handle: Option<Box<dyn ForeignChild>>,
}

impl Awaited {
    pub(super) fn new(pid: Pid, handle: Option<Box<dyn ForeignChild>>) -> Self {
        lock(&AWAITED).insert(pid.as_raw_pid());
        Self { pid, handle }
    }

    /// Reaps it if it has ended.
    pub(super) fn try_wait(&mut self) -> Option<Ended> {
        let status = match &mut self.handle {
            Some(handle) => handle.try_wait(),
            None => match waitpid(Some(self.pid), WaitOptions::NOHANG) {
                Ok(ended) => Ok(ended.map(|(_, status)| ExitStatus::from_raw(status.as_raw()))),
                Err(error) => Err(error.into()),
            },
        };
        match status {
            Ok(None) => None,
            Ok(Some(status)) => Some(Ended::Reaped(status)),
            Err(_) => Some(Ended::ReapedElsewhere),
        }
    }

    /// Waits for its end, unless a runtime will once its handle is dropped.
    pub(super) fn wait(self) {
        if self.handle.is_none() {
            let _ = retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
        }
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        lock(&AWAITED).remove(&self.pid.as_raw_pid());
    }
}

/// Reaps a child that has ended, unless a run waits for it, or is just starting and may be about to.
pub(super) fn reap_orphan(pid: Pid) -> bool {
    let Ok(_no_starts) = STARTS.try_write() else { return false };
    !lock(&AWAITED).contains(&pid.as_raw_pid())
        && waitpid(Some(pid), WaitOptions::NOHANG).is_ok_and(|ended| ended.is_some())
}

/// Keeps a child that `work` starts from being taken for an orphan, until `work` has waited for it or
/// has made it [`Awaited`].
pub(crate) fn starting<T>(work: impl FnOnce() -> T) -> T {
    let _starting = STARTS.read();
    work()
}

/// Reaps the children that have ended and that no run waits for. False if one that a run has yet to
/// reap stood in the way.
pub fn reap_orphans() -> bool {
    std::iter::from_fn(sys::ended_child).all(reap_orphan)
}
