//! What one Unix or another supplies to a process tree: the [`System`] and [`ProcessView`] traits.
//!
//! The default methods use only what every Unix has. With those, a run is just its child and the
//! child's process group. A system that can list processes overrides them, as `linux` and
//! `listing` do.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::process::ExitStatus;
use std::time::Duration;

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, kill_process_group, test_kill_process, test_kill_process_group,
};
use unwedge_core::run::internal::snapshot::Snapshot;
use unwedge_core::run::internal::{Measure, Process, Since};

use super::Mark;
use super::origin::{Origin, StartTime};
use super::pids::look_up_basic;
use crate::os::sys::SoftLimit;
use crate::os::tree::ancestry::Description;
use crate::os::tree::{Effort, unobserved};

#[cfg(all(target_os = "linux", not(feature = "like-macos")))]
const NATIVE: &dyn System = &super::linux::Linux;
#[cfg(any(target_os = "macos", all(target_os = "linux", feature = "like-macos")))]
const NATIVE: &dyn System = &super::listing::Listing;
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
const NATIVE: &dyn System = &Portable;

/// Internal: for tests. Whether runs use what only Linux has: pidfds, marks in limits, and `/proc`'s account
/// of what a process waits for.
pub const HAS_LINUX_AIDS: bool = cfg!(all(target_os = "linux", not(feature = "like-macos")));

/// Which [`System`] a run uses. This is plain data, so that it can be sent to the keeper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SystemKind {
    /// All that this operating system offers.
    Native,
    /// Only what every Unix has. Tests choose this to run the code for other systems on Linux.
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

/// The operations that differ between systems, and that keep no state for a single run.
pub(crate) trait System: Send + Sync {
    /// The present moment, for a run whose child is about to start.
    fn now(&self) -> StartTime {
        StartTime::default()
    }

    /// The start of a child that is already running.
    fn start_of(&self, _child: Pid) -> StartTime {
        StartTime::default()
    }

    /// Opens a view of the process table for one run.
    fn view(&self, origin: Origin) -> Box<dyn ProcessView> {
        Box::new(ChildOnlyView { child: origin.child })
    }

    /// Whether a view can find all of a run's processes, and measure their memory.
    fn lists_processes(&self) -> bool {
        false
    }

    /// What these live processes are waiting for, and the processes to which that leads. It may block.
    fn observe(&self, members: &[Process], _effort: Effort) -> Snapshot {
        unobserved(members)
    }

    /// The pid of each process, with that of its parent. It may block.
    fn parents(&self) -> io::Result<Vec<(Pid, Pid)>> {
        let message = "finding what a process waits for needs macOS, or Linux with /proc";
        Err(io::Error::new(io::ErrorKind::Unsupported, message))
    }

    /// A process of any age, if the system [lists processes](Self::lists_processes).
    fn look_up(&self, _pid: Pid) -> Option<Process> {
        None
    }

    /// Any live process of this user with its descendants, parents first. It may block.
    fn with_descendants(&self, root: Pid) -> io::Result<Vec<Process>> {
        let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
        for (pid, parent) in self.parents()? {
            children.entry(parent).or_default().push(pid);
        }
        // Signal 0 is not sent. It only checks that the process is this user's, or that we are root.
        if test_kill_process(root) == Err(Errno::PERM) {
            let message = format!("the process {root} belongs to another user");
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
        }

        let mut tree = Vec::new();
        let mut queue = VecDeque::from([root]);
        while let Some(pid) = queue.pop_front() {
            tree.extend(self.look_up(pid).filter(Process::is_alive));
            queue.extend(children.remove(&pid).unwrap_or_default());
        }
        Ok(tree)
    }

    /// What tells whether a process is a shell's background job.
    fn describe(&self, _pid: Pid) -> Option<Description> {
        None
    }

    /// The names and values of the variables that a process was started with. It may block.
    fn environment(&self, _pid: Pid) -> Option<Vec<(OsString, OsString)>> {
        None
    }

    fn umask(&self, _pid: Pid) -> Option<Mode> {
        None
    }

    /// Whether a process is known to be in the middle of its exit.
    fn is_exiting(&self, _pid: Pid) -> bool {
        false
    }

    /// A number for a process that no other ever has, if the system also tells it of an orphan's parent.
    fn unique_id(&self, _pid: Pid) -> Option<u64> {
        None
    }

    /// Whether a pipe's id may pass to another pipe as soon as both of its ends are closed.
    fn reuses_pipe_ids(&self) -> bool {
        false
    }

    /// Has views take this process for a keeper, where its name does not. It must not log or lock.
    fn show_as_keeper(&self) {}

    /// A descriptor for a child to inherit so that it carries `mark`, if views look for one.
    fn tag_for(&self, _mark: Mark) -> Option<OwnedFd> {
        None
    }

    /// The resource limit to set in a child so that it carries `mark`, if the system has one to spare.
    fn limit_for(&self, _mark: Mark) -> Option<SoftLimit> {
        None
    }

    /// Whether a view might find a process with the mark of a run whose child has been reaped.
    ///
    /// This is a quick check that does not block. It returns `false` only if it is sure.
    fn may_have_marked(&self, _origin: Origin, _run_age: Duration) -> bool {
        false
    }

    /// Whether the kernel lets this process open pidfds.
    #[cfg(target_os = "linux")]
    fn has_pidfds(&self) -> bool {
        false
    }

    /// A pidfd for a child: a descriptor that refers to that very process even after its pid is
    /// reused, and becomes readable when the process exits.
    fn pidfd(&self, _child: Pid) -> Option<OwnedFd> {
        None
    }

    /// The exit status of a child that other code in the host has reaped, if the system still has it.
    fn recover_status(&self, _pidfd: BorrowedFd<'_>) -> Option<ExitStatus> {
        None
    }

    /// Signals a process group, or with `None` only checks that it has members. It fails with `ESRCH`
    /// if it has none.
    ///
    /// `pidfd` refers to the group's founder. A system that can signal through it never reaches a
    /// later group with the same id.
    fn signal_group(
        &self,
        group: Pid,
        _pidfd: Option<BorrowedFd<'_>>,
        signal: Option<Signal>,
    ) -> rustix::io::Result<()> {
        // To `kill`, the group 1 is the pid -1, which means every process.
        if group.is_init() {
            return Err(Errno::SRCH);
        }
        match signal {
            Some(signal) => kill_process_group(group, signal),
            None => test_kill_process_group(group),
        }
    }

    /// Whether a process has not ended. This does not block.
    fn is_alive(&self, pid: Pid) -> bool {
        look_up_basic(pid).is_some()
    }

    /// Enlarges a pipe that a child floods with output, if the system can, so that the run's reader
    /// needs fewer system calls to drain it.
    fn grow(&self, _pipe: BorrowedFd<'_>) {}

    /// Drops up to `count` bytes from a pipe without copying them, and returns how many it dropped.
    /// The run's reader uses this for output that nobody will see.
    fn discard(&self, _pipe: BorrowedFd<'_>, _count: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// One run's view of the process table. Its methods may block.
///
/// Those without a comment of their own are described in the core's `ProcessTable`. The keeper uses
/// views too, so they must not log, and in a keeper must take no lock but the allocator's.
pub(crate) trait ProcessView: Send {
    fn look_up(&mut self, pid: Pid) -> Option<Process>;

    fn children(&mut self, _pid: Pid) -> Vec<Pid> {
        Vec::new()
    }

    fn started_since(&mut self, _since: Since) -> Vec<Process> {
        Vec::new()
    }

    fn sees_all(&self) -> bool {
        false
    }

    /// The default is the cautious answer: with it, holding the run's pipes is not enough to get a
    /// process signalled.
    fn belongs_to_a_server(&self, _process: &Process) -> bool {
        true
    }

    fn is_shared_broker(&self, _pid: Pid) -> bool {
        false
    }

    fn arguments(&self, _pid: Pid) -> Vec<String> {
        Vec::new()
    }

    /// Signals a process that this view has found. Returns whether it was signalled.
    ///
    /// The default view finds only the child, and `SystemTable::signal` signals that one itself.
    fn signal(&self, _process: &Process, _signal: Signal) -> bool {
        false
    }

    /// The processor time of these processes, and of the children that they have reaped.
    fn cpu_time(&self, _processes: &[Process]) -> Option<Duration> {
        None
    }

    /// The bytes of memory that these processes hold together.
    ///
    /// No run acts on the default, as `TreeOptions::prepare` refuses a memory limit on a system that
    /// does not [list processes](System::lists_processes).
    fn memory(&self, _processes: &[Process], _measure: Measure) -> u64 {
        0
    }
}

/// A system with only what every Unix has.
pub(crate) struct Portable;

impl System for Portable {}

/// The view on a system that cannot list processes. It sees only the run's child.
struct ChildOnlyView {
    child: Option<Pid>,
}

impl ProcessView for ChildOnlyView {
    fn look_up(&mut self, pid: Pid) -> Option<Process> {
        if Some(pid) == self.child { look_up_basic(pid) } else { None }
    }
}
