//! [`ProcessTable`]: what the tracker of a process tree can learn from the operating system, and do
//! to it. The adapter implements it with system calls, and the model check with a model.

use alloc::string::String;
use alloc::vec::Vec;

/// A process's id. A process group or a Unix session has the id of the process that founded it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pid(pub u32);

/// Identifies the pipe or the terminal that a process has as its stdout or stderr.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pipe {
    /// A pipe, by its inode.
    Unnamed(u64),
    /// A terminal, by the device of its file system and its inode.
    Terminal(u64, u64),
}

/// The signals that a tracker sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Signal {
    /// SIGSTOP.
    Stop,
    /// SIGCONT.
    Continue,
    /// SIGTERM.
    Terminate,
    /// SIGKILL.
    Kill,
}

/// A process's state, as far as it tells whether the process can still fork.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProcessState {
    /// It runs or sleeps.
    Running,
    /// All its threads are stopped.
    Stopped,
    /// It is alive, but will never show as stopped, so a freeze must not wait for it. Either the
    /// system hides its state, or it is blocked in `vfork`.
    Unknown,
    /// It has ended, and is not yet reaped.
    Zombie,
}

/// A snapshot of one process. A field is `None` if the system does not tell its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Process {
    /// Its id.
    pub pid: Pid,
    /// Its start time, which tells it apart from a later process with the same id.
    pub started: Option<u64>,
    /// Its parent.
    pub parent: Option<Pid>,
    /// Its process group.
    pub group: Option<Pid>,
    /// Its Unix session.
    pub session: Option<Pid>,
    /// Its state.
    pub state: ProcessState,
    /// Its stdout and stderr, where those are pipes or terminals.
    pub outputs: [Option<Pipe>; 2],
    /// Whether it carries the run's mark, which the child's descendants inherit. A child that was
    /// adopted, and not started by the run, has no mark.
    pub is_marked: bool,
    /// Whether it has only just started and is not asleep, so that it may be about to `exec`.
    pub is_starting: bool,
    /// Whether it is a keeper: the helper that a host of runs starts to end those runs if the host
    /// dies. A run contains a keeper when one of the run's processes is itself such a host.
    pub is_keeper: bool,
}

impl Process {
    /// A live process of which only the id is known.
    pub const fn unknown(pid: Pid) -> Self {
        Self {
            pid,
            started: None,
            parent: None,
            group: None,
            session: None,
            state: ProcessState::Unknown,
            outputs: [None; 2],
            is_marked: false,
            is_starting: false,
            is_keeper: false,
        }
    }

    /// Whether it has not ended.
    pub fn is_alive(&self) -> bool {
        self.state != ProcessState::Zombie
    }

    /// Whether two snapshots show the same process, and not two that have had the same pid.
    pub fn is_same_as(&self, other: &Self) -> bool {
        if self.pid != other.pid {
            return false;
        }
        match (self.started, other.started) {
            (Some(started), Some(other_started)) => started == other_started,
            // Without start times, the group is the best evidence that is left.
            _ => self.group == other.group,
        }
    }
}

/// How far back [`ProcessTable::started_since`] looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Since {
    /// To the start of the run.
    RunStart,
    /// To the previous scan, which is when the table was last asked.
    ///
    /// This can miss a process whose `fork` was under way then, as a pid is handed out before its
    /// process shows.
    LastScan,
}

/// The system's processes, as one run sees them.
///
/// Processes may fork, change their group and exit between any two uses of these methods.
pub trait ProcessTable {
    /// The run's child, until it is reaped.
    fn child(&mut self) -> Option<Pid>;

    /// The process that has this id now. The table may answer `None` for one that cannot be the run's,
    /// such as one that is older than the run.
    fn look_up(&mut self, pid: Pid) -> Option<Process>;

    /// A process's children. The list is empty on a system that does not list children.
    fn children(&mut self, pid: Pid) -> Vec<Pid>;

    /// The processes that have started since a moment, whether or not they belong to the run.
    ///
    /// The list may include others that started during the run. On a system that does not list
    /// children, it must include every process that started during the run. If it misses one whose
    /// `fork` is under way, it should include the parent, so that the scan knows of a possible change.
    ///
    /// Each scan calls this before it looks up any process. The table for Linux relies on that, and
    /// checks only here whether it can use `/proc`.
    fn started_since(&mut self, since: Since) -> Vec<Process>;

    /// Whether the system hid no process from the last [`Self::started_since`].
    fn sees_all(&mut self) -> bool;

    /// Whether a process descends from a server that is older than the run, such as `tmux`. A server
    /// can be handed the run's pipes, but its workers are not the run's to end.
    fn belongs_to_a_server(&mut self, process: &Process) -> bool;

    /// Whether a process is a broker that has left the run's Unix session, to serve everyone.
    fn is_shared_broker(&mut self, pid: Pid) -> bool;

    /// A process's arguments, with its program first. The list is empty if they cannot be read.
    ///
    /// Of a very long command line only the start is given. The last argument may then have `…` added,
    /// so that [`show_command`](super::show_command) does not take a fragment for a harmless word.
    fn arguments(&mut self, pid: Pid) -> Vec<String>;

    /// Signals a process, unless its id has passed to another. Returns whether it was signalled.
    fn signal(&mut self, process: &Process, signal: Signal) -> bool;

    /// Sends SIGSTOP to the group in this snapshot of a marked process, even if the process has ended
    /// since. It does nothing if that group could hold a process that is not the run's.
    fn stop_group_of(&mut self, process: &Process);

    /// Signals the child's process group, and returns whether that group has any members. With
    /// `None` it only checks, like `kill` with signal 0.
    fn signal_group(&mut self, signal: Option<Signal>) -> bool;
}
