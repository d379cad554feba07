//! The `System` and `View` traits: what a Unix supplies to a process tree, with portable defaults.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::process::ExitStatus;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, getpid, kill_process};
use unwedge_core::run::internal::{self as core, Measure, Process, Since};

use super::mark::Mark;
use crate::os::sys::{self, SoftLimit};

/// What a keeper is called in a list of processes. It has no `unwedge` in it, so that `pkill unwedge`
/// leaves it to do its work. No file can have this name, so no program gets it by chance.
#[cfg(target_os = "linux")]
pub(crate) const KEEPER_NAME: &std::ffi::CStr = c"run/keeper";

#[cfg(target_os = "linux")]
const NATIVE: &dyn System = &super::linux::Linux;
#[cfg(not(target_os = "linux"))]
const NATIVE: &dyn System = &Portable;

/// Which [`System`] a run uses. It is plain data, so that the keeper can be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SystemKind {
    Native,
    /// Only what every Unix has.
    Portable,
}

impl SystemKind {
    pub(crate) fn get(self) -> &'static dyn System {
        match self {
            Self::Native => NATIVE,
            Self::Portable => &Portable,
        }
    }
}

/// A moment before a run's child started. No process of the run is older.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Start {
    /// On the clock of a process's start time.
    pub(crate) ticks: u64,
    /// At most the number of forks on this machine until then, if that is known.
    pub(crate) forks: Option<u64>,
}

/// Where a run's processes come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) start: Start,
    /// No process carries it if the child was adopted.
    pub(crate) mark: Mark,
    /// The host's session at the start. A process cannot join a session, so each other one that the
    /// run's processes are in is the run's own.
    pub(crate) session: Option<Pid>,
    /// `None` until it has started.
    pub(crate) child: Option<Pid>,
}

pub(crate) trait System: Send + Sync {
    /// The moment before a child starts.
    fn now(&self) -> Start {
        Start::default()
    }

    /// The start of a child that runs already.
    fn start_of(&self, _child: Pid) -> Start {
        Start::default()
    }

    fn view(&self, origin: Origin) -> Box<dyn View> {
        Box::new(ChildOnly(origin.child))
    }

    /// Fails unless a view can find all of a run's processes and measure them.
    fn require_listing(&self) -> io::Result<()> {
        let why = "a memory limit, and ending detached processes, need Linux with /proc";
        Err(io::Error::new(io::ErrorKind::Unsupported, why))
    }

    /// The limit that is to carry a run's mark in its child.
    fn limit_for(&self, _mark: Mark) -> Option<SoftLimit> {
        None
    }

    /// False only if a view is sure to find no process with the mark of a run that began `age` ago,
    /// and whose child has been reaped. It does not block.
    fn may_have_marked(&self, _origin: Origin, _age: Duration) -> bool {
        false
    }

    /// Whether [`Self::pidfd`] can work.
    #[cfg(target_os = "linux")]
    fn has_pidfds(&self) -> bool {
        false
    }

    /// A descriptor that stands for this child, and becomes readable when it exits.
    fn pidfd(&self, _child: Pid) -> Option<OwnedFd> {
        None
    }

    /// The status of a child that something else has reaped.
    fn lost_status(&self, _pidfd: BorrowedFd<'_>) -> Option<ExitStatus> {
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
            // That number would mean every process.
            _ if group.is_init() => Err(Errno::SRCH),
            Some(signal) => rustix::process::kill_process_group(group, signal),
            None => rustix::process::test_kill_process_group(group),
        }
    }

    /// Whether a process has not ended. It does not block.
    fn is_alive(&self, pid: Pid) -> bool {
        opaque(pid).is_some()
    }

    /// Gives a flooded pipe more room, if it can.
    fn grow(&self, _pipe: BorrowedFd<'_>) {}

    /// Drops up to `count` bytes from a pipe without copying them.
    fn discard(&self, _pipe: BorrowedFd<'_>, _count: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// What one run can learn of other processes. The methods are those of the core's `Processes`.
pub(crate) trait View: Send {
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

    fn arguments(&self, _pid: Pid) -> Vec<String> {
        Vec::new()
    }

    /// Signals a process that this view has given.
    fn signal(&self, _process: &Process, _signal: Signal) -> bool {
        false
    }

    /// The processor time of these processes, and of the children that they have reaped.
    fn cpu_time(&self, _processes: &[Process]) -> Option<Duration> {
        None
    }

    /// The bytes of memory that these processes hold together.
    fn memory(&self, _processes: &[Process], _how: Measure) -> u64 {
        0
    }
}

pub(crate) struct Portable;

impl System for Portable {}

/// The view of a system that lists no processes.
struct ChildOnly(Option<Pid>);

impl View for ChildOnly {
    fn look_up(&mut self, pid: Pid) -> Option<Process> {
        if Some(pid) == self.0 { opaque(pid) } else { None }
    }
}

/// All that is known of a process without `/proc`, if it exists.
pub(crate) fn opaque(pid: Pid) -> Option<Process> {
    if !sys::exists(pid) {
        return None;
    }
    let group = sys::group_of(pid).map(to_core);
    let session = sys::session_of(pid).map(to_core);
    Some(Process { group, session, ..Process::unknown(to_core(pid)) })
}

/// Signals one process by its number, but never init or ourselves.
pub(crate) fn signal_pid(pid: Pid, signal: Signal) -> bool {
    !pid.is_init() && pid != getpid() && kill_process(pid, signal).is_ok()
}

pub(crate) fn to_core(pid: Pid) -> core::Pid {
    core::Pid(pid.as_raw_pid().unsigned_abs())
}

pub(crate) fn from_core(pid: core::Pid) -> Option<Pid> {
    Pid::from_raw(pid.0.try_into().ok()?)
}
