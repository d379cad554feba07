//! Reaping: of each run's child, and of the orphans that we adopt as PID 1 or a subreaper.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Mutex, RwLock};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, RawPid, Signal, WaitOptions, waitpid};

use super::system::signal_pid;
use crate::sync::lock;
use crate::sys;

static AWAITED: Mutex<BTreeSet<RawPid>> = Mutex::new(BTreeSet::new());

static HOLDS: RwLock<()> = RwLock::new(());

/// A child that its run will reap.
pub(super) struct Awaited(Pid);

impl Awaited {
    pub(super) fn new(child: Pid) -> Self {
        lock(&AWAITED).insert(child.as_raw_pid());
        Self(child)
    }

    /// Reaps it if it has ended. The status is lost if the host ignores SIGCHLD or reaps at large.
    pub(super) fn try_wait(&self) -> Option<Option<ExitStatus>> {
        let ended = waitpid(Some(self.0), WaitOptions::NOHANG).transpose()?;
        Some(ended.ok().map(|(_, status)| ExitStatus::from_raw(status.as_raw())))
    }

    pub(super) fn wait(self) {
        let _ = retry_on_intr(|| waitpid(Some(self.0), WaitOptions::empty()));
    }

    /// Kills it if it still lives, and reaps it.
    pub(super) fn kill(self) {
        if self.try_wait().is_none() && signal_pid(self.0, Signal::KILL) {
            self.wait();
        }
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        lock(&AWAITED).remove(&self.0.as_raw_pid());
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
