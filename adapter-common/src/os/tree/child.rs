//! `Child`: the process that a run started, its group and its exit status.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::sync::Mutex;

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpid, waitid};

use super::reaping::{Awaited, Ended};
use crate::os::sys;
use crate::os::threads;
use crate::os::tree::system::{System, signal_pid};
use crate::runtime::{ForeignChild, Io};
use crate::sync::lock;

/// A run's child. The driver reaps it and the sweeper signals it, each under one short lock, so
/// that no signal follows the reaping.
pub(super) struct Child {
    pid: Pid,
    system: &'static dyn System,
    state: Mutex<ChildState>,
}

struct ChildState {
    /// `None` once it is reaped.
    awaited: Option<Awaited>,
    status: Option<ExitStatus>,
    pidfd: Option<OwnedFd>,
    /// False once the group was seen empty: its number may then be another's.
    has_group: bool,
}

impl Child {
    /// Takes charge of a process that has just started.
    pub(super) fn new(pid: Pid, pidfd: Option<OwnedFd>, system: &'static dyn System) -> Self {
        let pidfd = pidfd.or_else(|| system.pidfd(pid));
        let awaited = Some(Awaited::new(pid, None));
        let state = ChildState { awaited, status: None, pidfd, has_group: true };
        Self { pid, system, state: Mutex::new(state) }
    }

    /// Takes charge of a runtime's child. One that is reaped already gets a pid that no process has.
    pub(super) fn adopt(mut handle: Box<dyn ForeignChild>, system: &'static dyn System) -> Self {
        const NONE: Pid = Pid::from_raw(i32::MAX).unwrap();
        let pid = handle.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).unwrap_or(NONE);
        // Its number names no group unless it leads one, and we could have joined that.
        let has_group = pid != NONE && sys::group_of(getpid()) != Some(pid);
        let awaited = Some(Awaited::new(pid, Some(handle)));
        let state = ChildState { awaited, status: None, pidfd: system.pidfd(pid), has_group };
        Self { pid, system, state: Mutex::new(state) }
    }

    /// A descriptor that becomes readable when the child exits.
    pub(super) fn watch<I: Io>(&self) -> io::Result<I> {
        let copy = lock(&self.state).pidfd.as_ref().map(OwnedFd::try_clone).transpose()?;
        match copy.map(I::for_reading) {
            Some(Ok(pidfd)) => Ok(pidfd),
            _ => I::new(watch_from_a_thread(self.pid)?),
        }
    }

    pub(super) fn pid(&self) -> Pid {
        self.pid
    }

    pub(super) fn status(&self) -> Option<ExitStatus> {
        lock(&self.state).status
    }

    /// Reaps the child if it has ended, and tells whether it has.
    pub(super) fn reap(&self) -> bool {
        lock(&self.state).reap(self.system)
    }

    /// Whether the child or another process has not ended.
    pub(super) fn is_alive(&self, pid: Pid) -> bool {
        if pid == self.pid { !self.reap() } else { self.system.is_alive(pid) }
    }

    /// Signals the child, unless it has been reaped.
    pub(super) fn signal(&self, signal: Signal) -> bool {
        let mut state = lock(&self.state);
        !state.reap(self.system) && signal_pid(self.pid, signal)
    }

    /// Signals the child's group, or the child alone if it leads none. False if neither is there.
    pub(super) fn signal_job(&self, signal: Signal) -> bool {
        self.signal_group(Some(signal)) || self.signal(signal)
    }

    /// Signals the child's group, or with `None` only asks. False if it has no members.
    ///
    /// Without a pidfd for the group, asking often after the child is reaped is what keeps a signal
    /// from reaching a later group of the same number.
    pub(super) fn signal_group(&self, signal: Option<Signal>) -> bool {
        let mut state = lock(&self.state);
        let pidfd = state.pidfd.as_ref().map(OwnedFd::as_fd);
        let answers = state.has_group
            && self.system.signal_group(self.pid, pidfd, signal) != Err(Errno::SRCH);
        if !answers && state.awaited.is_none() {
            state.has_group = false;
        }
        answers
    }

    /// Lets go of the group and the descriptor.
    pub(super) fn release(&self) {
        let mut state = lock(&self.state);
        state.reap(self.system);
        state.has_group = false;
        state.pidfd = None;
        if let Some(survivor) = state.awaited.take() {
            // It is reaped whenever it does end. Without a thread, it stays a zombie then.
            let _ = threads::spawn("unwedge-wait", || survivor.wait());
        }
    }
}

impl ChildState {
    fn reap(&mut self, system: &dyn System) -> bool {
        let Some(awaited) = &mut self.awaited else { return true };
        self.status = match awaited.try_wait() {
            None => return false,
            Some(Ended::Reaped(status)) => Some(status),
            Some(Ended::ReapedElsewhere) => {
                self.pidfd.as_ref().and_then(|pidfd| system.lost_status(pidfd.as_fd()))
            }
        };
        self.awaited = None;
        true
    }
}

/// A socket that a thread shuts when the child exits, for systems that have no pidfd.
fn watch_from_a_thread(child: Pid) -> io::Result<OwnedFd> {
    let (ours, theirs) = UnixStream::pair()?;
    threads::spawn("unwedge-wait", move || {
        // macOS tells of a stop even if it was not asked. So every system is, and behaves alike.
        let wait = |options| retry_on_intr(|| waitid(WaitId::Pid(child), options));
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        while wait(peek | WaitIdOptions::STOPPED).is_ok() {
            // gVisor passes a stop off as an exit, but only to one who has asked for stops.
            match wait(peek | WaitIdOptions::NOHANG) {
                Ok(Some(change)) if change.stopped() => {}
                Ok(None) => {}
                Ok(Some(_)) | Err(_) => break,
            }
            // Takes the news of the stop, so that the next wait blocks.
            let _ = wait(WaitIdOptions::STOPPED | WaitIdOptions::NOHANG);
        }
        let _ = theirs.shutdown(Shutdown::Both);
    })?;
    Ok(ours.into())
}
