//! [`Snapshot`]: the facts that a system supplies for a diagnosis.
//!
//! Processes cannot all be looked at in one instant. So a system looks at each thread twice: first at all
//! of them, for their [`Activity`], and then at all of them again, for their [`Progress`]. The threads
//! that have not been woken in between were all blocked at the same time.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use crate::run::tree::Pid;

/// The processes of a tree, and those outside it that they wait for.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// Each pid is listed once. A wait may name a pid that is not listed.
    pub processes: Vec<Observed>,
    /// Whether a limit has cut the search short, so that some process may have children that are not listed.
    pub is_partial: bool,
}

/// One live process.
#[derive(Clone, Debug)]
pub struct Observed {
    /// Its id.
    pub pid: Pid,
    /// Its parent.
    pub parent: Option<Pid>,
    /// Its command line, as a report may show it.
    pub command: String,
    /// Why it is in the snapshot.
    pub role: Role,
    /// How hard it has worked.
    pub cpu: Option<CpuUse>,
    /// All of its live threads, or none if the system does not tell them.
    pub threads: Vec<Thread>,
}

impl Observed {
    /// A process whose threads have not been looked at.
    pub fn new(pid: Pid, parent: Option<Pid>, command: String, role: Role) -> Self {
        Self { pid, parent, command, role, cpu: None, threads: Vec::new() }
    }
}

/// How a process relates to the tree that is diagnosed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It belongs to the tree.
    Member,
    /// A member waits for it, directly or through others.
    Outsider,
    /// It is taking the snapshot, and so is not looked at.
    Observer,
}

/// The processor time of a process since its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuUse {
    /// The time that all its threads have used.
    pub used: Duration,
    /// The time since it started.
    pub age: Duration,
}

/// One thread of a process.
#[derive(Clone, Debug)]
pub struct Thread {
    /// Whether it is the thread with which the process began.
    pub is_main: bool,
    /// What it was doing at the first look, or at the second if it was only awake for a moment at the first.
    pub activity: Activity,
    /// Whether that activity ends by itself.
    pub timeout: Timeout,
    /// What it did between the two looks.
    pub progress: Progress,
}

/// What a thread did between two looks at it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// The time between the looks.
    pub interval: Duration,
    /// The processor time that it used, if the system tells.
    pub cpu_time: Option<Duration>,
    /// Whether it was in the same state at the second look: running, asleep or uninterruptible. On a busy
    /// machine, a thread that has been woken may not have used any processor time yet.
    pub is_still_at_it: bool,
}

impl Progress {
    /// A thread that is ready to run at both looks is working if it has used this much time between them.
    /// With less, it may only have woken for a moment on a machine that is too busy to let it run.
    pub const MIN_WORK: Duration = Duration::from_millis(1);
}

/// Whether a blocking system call has a time limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeout {
    /// It has none.
    Never,
    /// It has one.
    Set,
    /// The system does not tell.
    Unknown,
}

/// What a thread is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It runs, or is ready to.
    Running,
    /// A signal or a debugger has stopped it.
    Stopped,
    /// It is blocked in the kernel where no signal can wake it, as for a disk.
    Uninterruptible,
    /// It sleeps, for at most about this long if that is known.
    Sleep(Option<Duration>),
    /// It waits for another thread, as on a mutex or a condition variable.
    Parked,
    /// It waits for a signal.
    Signal,
    /// It waits for this child process, or for any.
    Child(Option<Pid>),
    /// It waits for a file lock.
    Lock(Lock),
    /// It is opening a FIFO, at this path if that is known, whose other end nobody has opened.
    OpenFifo(Option<String>),
    /// It reads, writes, accepts or connects on one descriptor.
    Transfer(Descriptor),
    /// It waits for any of the descriptors that it has listed for this one wait, as with `poll`.
    Poll(Vec<Descriptor>),
    /// It waits for any descriptor of a lasting set, as with `epoll`. Such a set also holds descriptors
    /// from which nothing is expected just now.
    EventLoop(Vec<Descriptor>),
    /// The system does not tell.
    Unknown,
}

/// A file lock that a thread waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lock {
    /// The file's path.
    pub path: Option<String>,
    /// A process that holds the lock now.
    pub holder: Option<Pid>,
}

/// A descriptor that a thread waits on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Descriptor {
    /// A terminal, for input.
    Terminal,
    /// A pipe, a FIFO, or one of a pair of sockets.
    Pipe(PipeEnd),
    /// A connected socket.
    Connection(Connection),
    /// A socket that listens at this address.
    Listener(String),
    /// A handle that tells of this process's exit.
    Process(Pid),
    /// A timer.
    Timer,
    /// A means by which a program wakes its own event loop, such as an eventfd.
    WakeUp,
    /// Anything else.
    Other,
}

/// What a thread wants to do with a descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Read from it.
    Read,
    /// Write to it.
    Write,
}

/// One end of a pipe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PipeEnd {
    /// Its path, if it is a FIFO.
    pub fifo: Option<String>,
    /// What the thread waits to do.
    pub direction: Direction,
    /// Whether it is the process's stdin.
    pub is_stdin: bool,
    /// The processes that have the other end.
    pub peers: Vec<Pid>,
    /// Whether the search for those has covered every process that could have it.
    pub has_all_peers: bool,
}

impl PipeEnd {
    /// Whether the thread waits to read its stdin, and that is no FIFO, whose path would tell more.
    pub fn reads_stdin(&self) -> bool {
        self.is_stdin && self.direction == Direction::Read && self.fifo.is_none()
    }
}

/// A socket that is connected, or is connecting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    /// The peer's address.
    pub peer: String,
    /// What the thread waits to do.
    pub direction: Direction,
    /// How far the exchange on it has come.
    pub stage: Stage,
}

/// How far the exchange on a connection has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The peer has not accepted it yet.
    Connecting,
    /// This end has connected, and has been the last to send data.
    Unanswered,
    /// This end has connected, and is not known to be owed anything.
    Open,
    /// The peer has connected to a listener here.
    Accepted,
}

impl Activity {
    /// The descriptors that the thread waits on.
    pub fn descriptors(&self) -> &[Descriptor] {
        match self {
            Self::Transfer(descriptor) => core::slice::from_ref(descriptor),
            Self::Poll(descriptors) | Self::EventLoop(descriptors) => descriptors,
            _ => &[],
        }
    }
}
