//! The `System` and `View` traits: process calls that differ between systems, with portable
//! defaults.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::process::Command;

use rustix::process::{Pid, Signal, getpid, kill_process};
use unwedge_core::run::internal::{self as core, Measure, Pipe, Process, Since, State};

use crate::sys;

/// Has a group killed if the host dies, until it is dropped.
pub(super) type CrashGuard = Box<dyn Send + Sync>;

/// Gives a run's view, once its child's pid is known.
pub(super) type Outset = Box<dyn FnOnce(Pid) -> Box<dyn View>>;

pub(super) trait System: Send + Sync {
    /// Notes the moment before a child starts.
    fn outset(&self) -> Outset {
        Box::new(|child| Box::new(ChildOnly(child)))
    }

    /// The view of a child that started some time ago.
    fn view_of(&self, child: Pid) -> Box<dyn View> {
        Box::new(ChildOnly(child))
    }

    /// Fails unless a view can find all of a run's processes and measure them.
    fn require_listing(&self) -> io::Result<()> {
        Err(needs_linux())
    }

    /// Has `command` start under a subreaper, which writes the program's pid and then its wait
    /// status to `link`. If the other end closes first, it kills all its descendants.
    fn add_subreaper(&self, _command: &mut Command, _link: OwnedFd) -> io::Result<()> {
        Err(needs_linux())
    }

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

    /// Whether a process has not ended. It does not block.
    fn is_alive(&self, pid: Pid) -> bool {
        opaque(pid).is_some()
    }

    fn crash_guard(&self, _group: Pid) -> Option<CrashGuard> {
        None
    }

    /// Marks a pipe as a run's output, so that a run around this process knows its writers.
    fn mark(&self, _pipe: BorrowedFd<'_>) {}

    /// Gives a flooded pipe more room, if it can.
    fn grow(&self, _pipe: BorrowedFd<'_>) {}

    /// Drops up to `count` bytes from a pipe without copying them.
    fn discard(&self, _pipe: BorrowedFd<'_>, _count: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// What one run can learn of other processes. The methods are those of the core's `Processes`.
pub(super) trait View: Send {
    fn look_up(&mut self, pid: Pid) -> Option<Process>;

    fn children(&mut self, _pid: Pid) -> Vec<core::Pid> {
        Vec::new()
    }

    fn scan(&mut self, _since: Since) -> Vec<Process> {
        Vec::new()
    }

    fn sees_all(&self) -> bool {
        false
    }

    fn belongs_to_a_server(&self, _process: &Process) -> bool {
        true
    }

    fn is_shared_broker(&self, _pid: Pid) -> bool {
        false
    }

    fn supervised_pipes(&self, _pid: Pid) -> Vec<Pipe> {
        Vec::new()
    }

    fn command(&self, _pid: Pid) -> Option<String> {
        None
    }

    /// Signals a process other than the child.
    fn signal(&self, _process: &Process, _signal: Signal) -> bool {
        false
    }

    /// The bytes of memory that a process holds.
    fn memory(&self, _pid: Pid, _how: Measure) -> u64 {
        0
    }
}

pub(super) struct Portable;

impl System for Portable {}

/// The view of a system that lists no processes.
struct ChildOnly(Pid);

impl View for ChildOnly {
    fn look_up(&mut self, pid: Pid) -> Option<Process> {
        opaque(pid).filter(|_| pid == self.0)
    }
}

/// All that is known of a process without `/proc`, if it exists.
pub(super) fn opaque(pid: Pid) -> Option<Process> {
    let group = Some(to_core(sys::group_of(pid)?));
    let session = sys::session_of(pid).map(to_core);
    let (pid, state) = (to_core(pid), State::Unknown);
    Some(Process { pid, started: None, parent: None, group, session, state, outputs: [None; 2] })
}

/// Signals one process by its number, but never init or ourselves.
pub(super) fn signal_pid(pid: Pid, signal: Signal) -> bool {
    !pid.is_init() && pid != getpid() && kill_process(pid, signal).is_ok()
}

pub(super) fn to_core(pid: Pid) -> core::Pid {
    core::Pid(pid.as_raw_pid().unsigned_abs())
}

pub(super) fn from_core(pid: core::Pid) -> Option<Pid> {
    Pid::from_raw(pid.0.try_into().ok()?)
}

fn needs_linux() -> io::Error {
    let why = "a memory limit, and ending detached processes, need Linux with /proc";
    io::Error::new(io::ErrorKind::Unsupported, why)
}
