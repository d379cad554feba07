//! Reaping: of each run's child, and of the orphans that we adopt as PID 1 or a subreaper.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Mutex, RwLock};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, RawPid, Signal, WaitOptions, waitpid};

use super::system::signal_pid;
use crate::runtime::ForeignChild;
use crate::sync::lock;
use crate::sys;

static AWAITED: Mutex<BTreeSet<RawPid>> = Mutex::new(BTreeSet::new());

static HOLDS: RwLock<()> = RwLock::new(());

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

    /// Reaps it if it has ended. The status is lost if the host ignores SIGCHLD or reaps at large.
    pub(super) fn try_wait(&mut self) -> Option<Option<ExitStatus>> {
        if let Some(handle) = &mut self.handle {
            return handle.try_wait().transpose().map(Result::ok);
        }
        let ended = waitpid(Some(self.pid), WaitOptions::NOHANG).transpose()?;
        Some(ended.ok().map(|(_, status)| ExitStatus::from_raw(status.as_raw())))
    }

    /// Waits for its end, unless a runtime will once its handle is dropped.
    pub(super) fn wait(self) {
        if self.handle.is_none() {
            let _ = retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
        }
    }

    /// Kills it if it still lives, and reaps it.
    pub(super) fn kill(mut self) {
        if self.try_wait().is_none() && signal_pid(self.pid, Signal::KILL) {
            self.wait();
        }
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        lock(&AWAITED).remove(&self.pid.as_raw_pid());
    }
}

/// Reaps a child that has ended, unless a run waits for it.
pub(super) fn reap_orphan(pid: Pid) -> bool {
    !lock(&AWAITED).contains(&pid.as_raw_pid())
        && waitpid(Some(pid), WaitOptions::NOHANG).is_ok_and(|ended| ended.is_some())
}

/// Keeps [`reap_orphans`] from taking a child that `work` starts and waits for.
pub(super) fn held_off<T>(work: impl FnOnce() -> T) -> T {
    let _hold = HOLDS.read();
    work()
}

/// Reaps the children that have ended, for a host that starts all its own on this thread. False if
/// one that a run has yet to reap stood in the way.
pub fn reap_orphans() -> bool {
    HOLDS.try_write().is_ok_and(|_alone| std::iter::from_fn(sys::ended_child).all(reap_orphan))
}
