//! [`Child`]: the process that a run has started or adopted, with its group and its exit status.
//!
//! A runtime supplies only readiness here. `tokio::process` and `async-process` reap a child when they
//! like, after which its pid and its group's id can be reused. So the run decides when to reap, and
//! keeps the pidfd through which it signals the group.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::sync::Mutex;
use std::task::{Context, Poll};

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getpid, waitid};
use unwedge_core::run::internal as core;

use super::System;
use super::pids::{from_number, signal_pid, to_system_signal};
use super::reaping::{UnreapedChild, WaitResult};
use crate::os::sys::{self, Spawned};
use crate::os::threads;
use crate::runtime::{ForeignChild, Interest, Io};
use crate::sync::lock;

/// A pid that no process has, for an adopted child that its runtime has already reaped. Real pids
/// are far smaller: on Linux, at most 2²².
const UNUSED_PID: Pid = Pid::from_raw(i32::MAX).expect("the number is positive");

/// A run's child, which the run and the thread of its tree's driver share.
///
/// # Invariants
///
/// - [`Self::signal`] never signals the child's pid once this type has reaped the child, as both happen
///   under the same lock.
/// - [`Self::signal_group`] signals nothing more once it has found the group empty after the reaping.
pub(crate) struct Child {
    pid: Pid,
    system: &'static dyn System,
    state: Mutex<ChildState>,
}

struct ChildState {
    /// The duty to reap the child. It is `None` once the child is reaped, or the run has closed.
    unreaped: Option<UnreapedChild>,
    /// How the child ended, once it is reaped and if the system has told.
    status: Option<ExitStatus>,
    /// A descriptor that refers to this very process even after its pid is reused. Only Linux has one.
    pidfd: Option<OwnedFd>,
    /// Whether a process group with the child's id, if there is one, is known to be the run's.
    owns_group: bool,
}

impl Child {
    /// Takes charge of a process that we have just started.
    pub(crate) fn new(spawned: Spawned, system: &'static dyn System) -> Self {
        let pid = spawned.pid;
        let state = ChildState {
            pidfd: spawned.pidfd.or_else(|| system.pidfd(pid)),
            unreaped: Some(UnreapedChild::new(pid, None)),
            status: None,
            owns_group: true,
        };
        Self { pid, system, state: Mutex::new(state) }
    }

    /// Takes charge of a child that a runtime has started. It is reaped through the runtime's handle.
    pub(crate) fn adopt(mut handle: Box<dyn ForeignChild>, system: &'static dyn System) -> Self {
        let pid = handle.id().and_then(from_number).unwrap_or(UNUSED_PID);
        // If the host has joined the child's group, a signal to that group would hit the host.
        let host_is_in_group = sys::group_of(getpid()) == Some(pid);
        let state = ChildState {
            unreaped: Some(UnreapedChild::new(pid, Some(handle))),
            status: None,
            pidfd: system.pidfd(pid),
            owns_group: pid != UNUSED_PID && !host_is_in_group,
        };
        Self { pid, system, state: Mutex::new(state) }
    }

    pub(crate) fn pid(&self) -> Pid {
        self.pid
    }

    /// How the child ended. It is `None` until the child is reaped, or if the status was lost.
    pub(crate) fn status(&self) -> Option<ExitStatus> {
        lock(&self.state).status
    }

    /// Registers with the runtime a descriptor that becomes readable when the child exits.
    pub(crate) fn watch_exit<I: Io>(&self) -> io::Result<ExitWatch<I>> {
        let pidfd = match &lock(&self.state).pidfd {
            Some(pidfd) => Some(pidfd.try_clone()?),
            None => None,
        };
        if let Some(pidfd) = pidfd
            && let Ok(watch) = I::for_reading(pidfd)
        {
            return Ok(ExitWatch(watch));
        }
        // There is no pidfd, or the reactor cannot watch one.
        I::new(watch_exit_from_a_thread(self.pid)?).map(ExitWatch)
    }

    /// Reaps the child if it has ended, and returns whether it has. After [`Self::close`] it returns
    /// `true`, even if the child has survived.
    pub(crate) fn try_reap(&self) -> bool {
        lock(&self.state).try_reap(self.system)
    }

    /// Signals the child, unless it has ended. Returns whether it was signalled.
    pub(crate) fn signal(&self, signal: Signal) -> bool {
        let mut state = lock(&self.state);
        let has_ended = state.try_reap(self.system);
        if has_ended {
            return false;
        }
        signal_pid(self.pid, signal)
    }

    /// Signals the child's group, or the child alone if it leads none. Returns whether either exists.
    pub(crate) fn signal_without_a_scan(&self, signal: core::Signal) -> bool {
        self.signal_group_or_child(to_system_signal(signal))
    }

    /// Sends SIGINT to the same processes.
    pub(crate) fn interrupt(&self) {
        self.signal_group_or_child(Signal::INT);
    }

    pub(crate) fn group_has_members(&self) -> bool {
        self.signal_group(None)
    }

    fn signal_group_or_child(&self, signal: Signal) -> bool {
        let group_exists = self.signal_group(Some(signal));
        if group_exists {
            return true;
        }
        self.signal(signal)
    }

    /// Signals the child's group, and returns whether it has members. With `None` it only checks.
    ///
    /// Some systems cannot signal a group through a pidfd, but only by its id. There, once the child is
    /// reaped and its group has emptied, an unrelated group could get that id and be signalled. The risk
    /// is small: each scan calls this method, so it soon finds the group empty, and then never uses the
    /// id again.
    pub(crate) fn signal_group(&self, signal: Option<Signal>) -> bool {
        let mut state = lock(&self.state);
        if !state.owns_group {
            return false;
        }

        let pidfd = state.pidfd.as_ref().map(OwnedFd::as_fd);
        let result = self.system.signal_group(self.pid, pidfd, signal);
        // Another error, such as `EPERM`, means that the group has members whom we may not signal.
        let has_members = result != Err(Errno::SRCH);
        // Until the child is reaped, its pid keeps the group's id from being reused.
        if !has_members && state.unreaped.is_none() {
            state.owns_group = false;
        }
        has_members
    }

    /// Gives up the group and the pidfd. A child that is still alive is reaped whenever it ends.
    pub(crate) fn close(&self) {
        let mut state = lock(&self.state);
        state.try_reap(self.system);
        state.owns_group = false;
        state.pidfd = None;

        let Some(survivor) = state.unreaped.take() else { return };
        let waiter = threads::spawn("unwedge-wait", || survivor.wait());
        // Logging runs the user's subscriber, which must not be called under our lock.
        drop(state);
        if let Err(error) = waiter {
            tracing::debug!(%error, "no thread waits for a surviving child, which stays a zombie");
        }
    }
}

impl ChildState {
    /// Reaps the child if it has ended, and returns whether it has.
    fn try_reap(&mut self, system: &dyn System) -> bool {
        let Some(unreaped) = &mut self.unreaped else { return true };
        match unreaped.try_wait() {
            WaitResult::StillAlive => return false,
            WaitResult::Reaped(status) => self.status = Some(status),
            WaitResult::ReapedElsewhere => {
                if let Some(pidfd) = &self.pidfd {
                    self.status = system.recover_status(pidfd.as_fd());
                }
            }
        }
        self.unreaped = None;
        true
    }
}

/// A descriptor that becomes readable when a child exits.
pub(crate) struct ExitWatch<I>(I);

impl<I: Io> ExitWatch<I> {
    /// Ready once the runtime has heard that the child has exited. The child is then reaped.
    pub(crate) fn poll(&self, cx: &mut Context<'_>, child: &Child) -> Poll<()> {
        let exited = self.0.poll_io(cx, Interest::Read, |_| {
            if child.try_reap() { Ok(()) } else { Err(io::ErrorKind::WouldBlock.into()) }
        });
        match exited {
            Poll::Ready(Ok(())) => Poll::Ready(()),
            // A reactor fails only as it shuts down, and then the run is about to be dropped.
            Poll::Ready(Err(_)) | Poll::Pending => Poll::Pending,
        }
    }
}

/// Returns a socket that becomes readable when the child exits, as a thread then shuts its other end.
fn watch_exit_from_a_thread(child: Pid) -> io::Result<OwnedFd> {
    let (watched_end, thread_end) = sys::between_spawns(UnixStream::pair)?;
    threads::spawn("unwedge-wait", move || {
        block_until_exit(child);
        // Closing would not be enough, as a `fork` of the host may hold a copy of this end.
        if let Err(error) = thread_end.shutdown(Shutdown::Both) {
            tracing::debug!(%error, "cannot announce a child's exit; its run has finished");
        }
    })?;
    Ok(watched_end.into())
}

/// Blocks until a child has exited, and leaves it unreaped.
///
/// macOS reports that a child has stopped even when asked only for exits. So that all systems take the
/// same path, this asks for stops too, and skips them.
fn block_until_exit(child: Pid) {
    let wait = |options| retry_on_intr(|| waitid(WaitId::Pid(child), options));
    let peek_at_exit = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    loop {
        // In this loop, `waitid` fails only if the child has already been reaped, and so has exited.
        if wait(peek_at_exit | WaitIdOptions::STOPPED).is_err() {
            return;
        }

        // The gVisor sandbox reports a stop as an exit when asked for stops, so ask again without them.
        // A stop, or nothing at all, then means that the child is still alive.
        match wait(peek_at_exit | WaitIdOptions::NOHANG) {
            Ok(Some(change)) if change.stopped() => {}
            Ok(None) => {}
            Ok(Some(_)) | Err(_) => return,
        }

        // Consume the report of the stop, so that the next wait blocks.
        #[expect(
            clippy::let_underscore_must_use,
            reason = "this fails only if the child has exited, which the next wait shows"
        )]
        let _ = wait(WaitIdOptions::STOPPED | WaitIdOptions::NOHANG);
    }
}
