//! The `System` trait: process calls that differ between systems, with portable defaults.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::process::{Pid, Signal};

/// A live process of a run. Its start time tells it from a later one with the same pid.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) struct Process {
    pub(super) pid: Pid,
    pub(super) started: u64,
    pub(super) group: Option<Pid>,
}

/// The criteria by which a process is known to be one of a run's.
#[derive(Debug)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) struct Criteria<'a> {
    /// The child, whose pid also names its group.
    pub(super) leader: Pid,
    /// [`System::clock`] just before the child started.
    pub(super) since: u64,
    /// Whether the child is not yet reaped, so that its pid is still its own.
    pub(super) unreaped: bool,
    /// Whether the group has never been seen empty, so that its number is still the run's.
    pub(super) grouped: bool,
    pub(super) known: &'a [Process],
    /// The output pipes that someone still holds.
    pub(super) pipes: &'a [BorrowedFd<'a>],
}

/// Has a group killed if the host dies, until it is dropped.
pub(super) type CrashGuard = Box<dyn Send + Sync>;

pub(super) trait System: Send + Sync {
    /// A descriptor that stands for this child, and becomes readable when it exits.
    fn pidfd(&self, _child: Pid) -> Option<OwnedFd> {
        None
    }

    /// Signals the group that a child founded, or with `None` asks whether it has any members.
    fn signal_group(
        &self,
        group: Pid,
        _pidfd: Option<BorrowedFd<'_>>,
        signal: Option<Signal>,
    ) -> rustix::io::Result<()> {
        match signal {
            Some(signal) => rustix::process::kill_process_group(group, signal),
            None => rustix::process::test_kill_process_group(group),
        }
    }

    fn crash_guard(&self, _group: Pid) -> Option<CrashGuard> {
        None
    }

    /// The clock of [`Process::started`].
    fn clock(&self) -> u64 {
        0
    }

    /// Every live process that meets one of the criteria or descends from one that does. `None` if
    /// processes cannot be listed.
    fn scan(&self, _criteria: &Criteria<'_>) -> Option<Vec<Process>> {
        None
    }

    /// The process as it is now, unless it is known to have ended.
    fn refresh(&self, _process: &Process) -> Option<Process> {
        None
    }

    /// Signals a process, unless its pid has passed to another process.
    fn signal(&self, _process: &Process, _signal: Signal) {}

    /// Gives a flooded pipe more room, if it can.
    fn grow(&self, _pipe: BorrowedFd<'_>) {}

    /// Drops up to `count` bytes from a pipe without copying them.
    fn discard(&self, _pipe: BorrowedFd<'_>, _count: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub(super) struct Portable;

impl System for Portable {}
