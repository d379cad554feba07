//! `Processes`: what a containment can learn from the system, and do to it.

use alloc::string::String;
use alloc::vec::Vec;

/// A process's id, which also names the group that it founds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pid(pub u32);

/// A pipe, or a terminal that stands in for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pipe {
    /// A pipe's inode.
    Unnamed(u64),
    /// A terminal's file system and inode.
    Terminal(u64, u64),
}

/// The signals that a containment sends.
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

/// Whether a process can still fork.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// It runs or sleeps.
    Running,
    /// All its threads are stopped.
    Stopped,
    /// It lives, and will not be seen to stop: it is hidden from us, or waits in `vfork`.
    Unknown,
    /// It has ended, and is not yet reaped.
    Zombie,
}

/// A process, as it was at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Process {
    /// Its id.
    pub pid: Pid,
    /// Its start time, which tells it from a later process with that id.
    pub started: Option<u64>,
    /// Its parent.
    pub parent: Option<Pid>,
    /// Its process group.
    pub group: Option<Pid>,
    /// Its session.
    pub session: Option<Pid>,
    /// Its state.
    pub state: State,
    /// Its stdout and stderr, where they are pipes.
    pub outputs: [Option<Pipe>; 2],
    /// Whether it carries the run's mark, which every descendant of the child inherits.
    pub is_marked: bool,
    /// Whether it has only just started and is still at work, so that it may be about to `exec`.
    pub is_starting: bool,
    /// Whether it is the keeper of a host. That ends the host's runs, and then itself, once the host
    /// has died.
    pub is_keeper: bool,
}

impl Process {
    /// A live process of which nothing else is known.
    pub const fn unknown(pid: Pid) -> Self {
        Self {
            pid,
            started: None,
            parent: None,
            group: None,
            session: None,
            state: State::Unknown,
            outputs: [None; 2],
            is_marked: false,
            is_starting: false,
            is_keeper: false,
        }
    }

    /// Whether it has not ended.
    pub fn is_alive(&self) -> bool {
        self.state != State::Zombie
    }

    /// Whether both are the same process, as far as can be known.
    pub fn is(&self, other: &Self) -> bool {
        let same_start = self.started.zip(other.started).map(|(a, b)| a == b);
        self.pid == other.pid && same_start.unwrap_or(self.group == other.group)
    }
}

/// Where a scan begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Since {
    /// At the run's start.
    Start,
    /// Where the last scan ended.
    LastScan,
}

/// The system, as one run sees it. Processes may fork, regroup and exit between any two calls.
pub trait Processes {
    /// The run's child, until it is reaped.
    fn child(&mut self) -> Option<Pid>;

    /// The process that has this id now.
    fn look_up(&mut self, pid: Pid) -> Option<Process>;

    /// A process's children, or none if the system does not list them.
    fn children(&mut self, pid: Pid) -> Vec<Pid>;

    /// The processes that have started since then, whoever they belong to. It may give others that
    /// started during the run, and gives them all if the system does not list children.
    fn scan(&mut self, since: Since) -> Vec<Process>;

    /// Whether the last scan could see every process.
    fn sees_all(&mut self) -> bool;

    /// Whether a process descends from an older one that cannot have adopted it. That is a server
    /// which was handed our pipe, and its work is not ours to end.
    fn belongs_to_a_server(&mut self, process: &Process) -> bool;

    /// Whether a process is a broker that has left the run's session, to serve everyone.
    fn is_shared_broker(&mut self, pid: Pid) -> bool;

    /// A process's arguments, with its program first. Empty if they cannot be read.
    fn arguments(&mut self, pid: Pid) -> Vec<String>;

    /// Signals a process, unless its id has passed to another. False if it was not signalled.
    fn signal(&mut self, process: &Process, signal: Signal) -> bool;

    /// Sends SIGSTOP to the group that a marked process was in a moment ago, if that can hold only the
    /// run's processes.
    fn stop_group_of(&mut self, process: &Process);

    /// Signals the child's group, or with `None` only asks. False if the group has no members.
    fn signal_group(&mut self, signal: Option<Signal>) -> bool;
}
