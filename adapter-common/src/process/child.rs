//! `Child`: the process that a run started, its group and its exit status.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpid, waitid};

use super::reaping::Awaited;
use super::system::{CrashGuard, System, signal_pid};
use super::threads;
use crate::runtime::{ForeignChild, Interest, Io, recv};
use crate::sync::lock;
use crate::sys;

type SharedFd = Arc<dyn AsFd + Send + Sync>;

/// A run's child. The driver reaps it and the sweeper signals it, each under one short lock, so
/// that no signal follows the reaping.
pub(super) struct Child {
    pid: Pid,
    subreaper: Option<Pid>,
    system: &'static dyn System,
    state: Mutex<ChildState>,
}

struct ChildState {
    /// What we spawned, until it is reaped: the child, or its subreaper.
    spawned: Option<Awaited>,
    /// Where the subreaper tells the child's status.
    link: Option<UnixStream>,
    pidfd: Option<SharedFd>,
    /// `Some` once it has ended, with its status unless that is lost.
    ended: Option<Option<ExitStatus>>,
    /// `None` once the group was seen empty: its number may then be another's.
    group: Option<Option<CrashGuard>>,
}

/// What becomes of the processes that a subreaper still has when its run is over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Remaining {
    LiveOn,
    Killed,
}

impl Child {
    /// Takes charge of a process that has just started. With a `link`, that is a subreaper.
    pub(super) fn new(
        own: Pid,
        link: Option<UnixStream>,
        system: &'static dyn System,
    ) -> io::Result<Self> {
        let pid = link
            .as_ref()
            .map_or(Ok(own), read_pid)
            .inspect_err(|_| Awaited::new(own, None).kill())?;
        let subreaper = link.as_ref().map(|_| own);
        let (spawned, group) = (Some(Awaited::new(own, None)), Some(system.crash_guard(pid)));
        let state = ChildState { spawned, link, pidfd: None, ended: None, group };
        Ok(Self { pid, subreaper, system, state: Mutex::new(state) })
    }

    /// Takes charge of a runtime's child. One that is reaped already gets a pid that no process has.
    pub(super) fn adopt(mut handle: Box<dyn ForeignChild>, system: &'static dyn System) -> Self {
        const NONE: Pid = Pid::from_raw(i32::MAX).unwrap();
        let pid = handle.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        // Its number names no group unless it leads one, and we could have joined that.
        let leads = pid.filter(|&pid| sys::group_of(getpid()) != Some(pid));
        let (group, pid) = (leads.map(|pid| system.crash_guard(pid)), pid.unwrap_or(NONE));
        let spawned = Some(Awaited::new(pid, Some(handle)));
        let state = ChildState { spawned, link: None, pidfd: None, ended: None, group };
        Self { pid, subreaper: None, system, state: Mutex::new(state) }
    }

    /// A descriptor that becomes readable when the child exits.
    pub(super) fn watch<I: Io>(&self) -> io::Result<Arc<I>> {
        let mut state = lock(&self.state);
        let pidfd = self.system.pidfd(self.pid);
        if let Some(link) = &state.link {
            let watch = I::new(link.try_clone()?.into())?;
            state.pidfd = pidfd.map(|pidfd| Arc::new(pidfd) as SharedFd);
            return Ok(Arc::new(watch));
        }
        match pidfd.map(I::new) {
            Some(Ok(pidfd)) => {
                let pidfd = Arc::new(pidfd);
                state.pidfd = Some(pidfd.clone());
                Ok(pidfd)
            }
            _ => I::new(watch_from_a_thread(self.pid)?).map(Arc::new),
        }
    }

    pub(super) fn pid(&self) -> Pid {
        self.pid
    }

    pub(super) fn subreaper(&self) -> Option<Pid> {
        self.subreaper
    }

    pub(super) fn status(&self) -> Option<ExitStatus> {
        lock(&self.state).ended.flatten()
    }

    /// Ready once the child has exited, and is reaped.
    pub(super) fn poll_exit(&self, cx: &mut Context<'_>, watch: &impl Io) -> Poll<()> {
        let reaped = |_: BorrowedFd<'_>| match self.reap() {
            true => Ok(()),
            false => Err(io::ErrorKind::WouldBlock.into()),
        };
        match watch.poll_io(cx, Interest::Read, reaped) {
            Poll::Ready(Ok(())) => Poll::Ready(()),
            // A reactor fails only as it shuts down, and then the run is about to be dropped.
            Poll::Ready(Err(_)) | Poll::Pending => Poll::Pending,
        }
    }

    /// Reaps the child if it has ended, and tells whether it has.
    pub(super) fn reap(&self) -> bool {
        lock(&self.state).reap()
    }

    /// Whether the child or another process has not ended.
    pub(super) fn is_alive(&self, pid: Pid) -> bool {
        if pid == self.pid { !self.reap() } else { self.system.is_alive(pid) }
    }

    /// Signals the child, unless it has been reaped.
    pub(super) fn signal(&self, signal: Signal) -> bool {
        let mut state = lock(&self.state);
        !state.reap() && signal_pid(self.pid, signal)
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
        let pidfd = state.pidfd.as_ref().map(|pidfd| pidfd.as_fd());
        let answers = state.group.is_some()
            && self.system.signal_group(self.pid, pidfd, signal) != Err(Errno::SRCH);
        if !answers && state.ended.is_some() {
            state.group = None;
        }
        answers
    }

    /// Lets go of the group and the descriptors. With a subreaper, it waits for that to die.
    pub(super) fn release(&self, remaining: Remaining) {
        let mut state = lock(&self.state);
        state.reap();
        let (link, spawned) = (state.link.take(), state.spawned.take());
        (state.group, state.pidfd) = (None, None);
        state.ended.get_or_insert(None);
        drop(state);
        let Some(spawned) = spawned else { return };
        if link.is_some() && remaining == Remaining::LiveOn {
            spawned.kill();
        } else {
            // One that outlasted SIGKILL is reaped whenever it does end.
            let _ = threads::spawn("unwedge-wait", || spawned.wait());
        }
    }
}

impl ChildState {
    fn reap(&mut self) -> bool {
        match (self.ended, &self.link, &mut self.spawned) {
            (None, Some(link), _) => {
                let mut raw = [0; 4];
                self.ended = match recv(link.as_fd(), &mut raw) {
                    Ok(4) => Some(Some(ExitStatus::from_raw(i32::from_ne_bytes(raw)))),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
                    // Someone has killed the subreaper.
                    _ => Some(None),
                };
            }
            (None, None, Some(child)) => {
                self.ended = child.try_wait();
                self.spawned.take_if(|_| self.ended.is_some());
            }
            _ => {}
        }
        self.ended.is_some()
    }
}

fn read_pid(mut link: &UnixStream) -> io::Result<Pid> {
    let mut raw = [0; 4];
    link.read_exact(&mut raw)?;
    link.set_nonblocking(true)?;
    Pid::from_raw(i32::from_ne_bytes(raw)).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// A socket that a thread shuts when the child exits, for systems that have no pidfd.
fn watch_from_a_thread(child: Pid) -> io::Result<OwnedFd> {
    let (ours, theirs) = UnixStream::pair()?;
    threads::spawn("unwedge-wait", move || {
        // macOS tells of a stop even if it was not asked. So every system is, and behaves alike.
        let wait = |options| retry_on_intr(|| waitid(WaitId::Pid(child), options));
        let changes = WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT;
        while wait(changes).is_ok_and(|it| it.is_some_and(|change| change.stopped())) {
            let _ = wait(WaitIdOptions::STOPPED | WaitIdOptions::NOHANG);
        }
        let _ = theirs.shutdown(Shutdown::Both);
    })?;
    Ok(ours.into())
}
