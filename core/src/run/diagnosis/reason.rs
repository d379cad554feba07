//! [`Reason`]: what one process is waiting for.
//!
//! A process that is stopped, or has a thread at work, is not waiting. Otherwise each thread gives the
//! *candidates* that it may be waiting for: one for a plain system call, and any number for an event
//! loop. Helper threads that sleep or are parked give none. [`choose`] then decides among them:
//!
//! 1. A lock wins, as nobody asks for one in passing.
//! 2. A listener wins over all that a server has on the side, such as its clients and its console.
//!    But a helper thread's listener does not count if the main thread has a wait of its own.
//! 3. A child wins over the pipes from which its output is read.
//! 4. Otherwise all candidates must be of one kind. If they are not, the reason is unknown.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use super::WaitKind;
use super::snapshot::{
    Activity, Connection, Descriptor, Direction, Lock, Observed, PipeEnd, Progress, Stage, Thread,
    Timeout,
};
use crate::run::tree::Pid;

/// The shortest interval over which a thread's share of a core means anything. Kernels count processor
/// time in ticks of up to this length.
const MIN_INTERVAL: Duration = Duration::from_millis(10);
/// A parent in a shorter sleep may be pausing between two checks on its child, as Python does when it waits
/// for one with a timeout.
const LONG_SLEEP: Duration = Duration::from_secs(2);

/// What a process is waiting for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Lock(Lock),
    Terminal,
    /// Its stdin, to which these processes outside the tree write.
    Stdin(Vec<Pid>),
    Stopped,
    Network(Connection),
    Listening(String),
    Pipe(PipeEnd),
    OpenFifo(Option<String>),
    Disk,
    Cpu,
    Sleep,
    /// Any of these children.
    Child(Vec<Pid>),
    Unknown,
}

impl Reason {
    pub(super) fn kind(&self) -> WaitKind {
        match self {
            Self::Lock(_) => WaitKind::Lock,
            Self::Terminal | Self::Stdin(_) => WaitKind::Input,
            Self::Stopped => WaitKind::Stopped,
            Self::Network(_) => WaitKind::Network,
            Self::Listening(_) => WaitKind::Listening,
            Self::Pipe(_) | Self::OpenFifo(_) => WaitKind::Pipe,
            Self::Disk => WaitKind::Disk,
            Self::Cpu => WaitKind::Cpu,
            Self::Sleep => WaitKind::Sleep,
            Self::Child(_) => WaitKind::Child,
            Self::Unknown => WaitKind::Unknown,
        }
    }

    /// The processes of which any one could end the wait.
    pub(super) fn awaited(&self) -> &[Pid] {
        match self {
            Self::Lock(lock) => lock.holder.as_slice(),
            Self::Pipe(end) => &end.peers,
            Self::Child(children) => children,
            _ => &[],
        }
    }

    /// Whether only the [awaited](Self::awaited) processes can end the wait. Anyone may open a FIFO.
    fn depends_only_on_awaited(&self) -> bool {
        match self {
            Self::Pipe(end) if end.fifo.is_some() || !end.has_all_peers => false,
            _ => !self.awaited().is_empty(),
        }
    }
}

/// The judgement on one process.
pub(super) struct Judgement {
    pub(super) reason: Reason,
    /// All the processes that could wake it, if it is certain that nothing else will. Only such a process
    /// can be part of a deadlock.
    pub(super) woken_only_by: Option<BTreeSet<Pid>>,
    /// Whether the reason is that of a helper thread, while the main thread is parked. Nothing tells whether
    /// the main thread is waiting for that helper, or on an unrelated mutex.
    pub(super) is_of_a_helper: bool,
}

impl Judgement {
    fn without_a_wait(reason: Reason) -> Self {
        Self { reason, woken_only_by: None, is_of_a_helper: false }
    }
}

/// One process, with what its judgement needs to know of the others.
pub(super) struct Subject<'a> {
    pub(super) process: &'a Observed,
    pub(super) children: &'a [Pid],
    pub(super) members: &'a BTreeSet<Pid>,
    /// See [`Circumstances::serves_stdin`](super::Circumstances::serves_stdin).
    pub(super) serves_stdin: bool,
}

impl Subject<'_> {
    pub(super) fn judge(&self) -> Judgement {
        let threads = &self.process.threads;
        if threads.iter().any(is_working) {
            return Judgement::without_a_wait(Reason::Cpu);
        }
        if threads.iter().any(|thread| thread.activity == Activity::Stopped) {
            return Judgement::without_a_wait(Reason::Stopped);
        }

        let mut of_main_thread = Vec::new();
        let mut of_helpers = Vec::new();
        for thread in threads {
            let list = if thread.is_main { &mut of_main_thread } else { &mut of_helpers };
            list.extend(self.candidates_of(thread));
        }
        if of_main_thread.is_empty() && of_helpers.is_empty() && self.awaits_sigchld() {
            of_main_thread.push(Reason::Child(self.children.into()));
        }
        let mut candidates = [&of_main_thread[..], &of_helpers].concat();
        let woken_only_by = self.only_wakers(&candidates);

        // A test may run a server on the side, and be stuck on something else. A main thread that only
        // sleeps may equally be keeping such a server alive.
        if of_main_thread.iter().any(|reason| *reason != Reason::Sleep) {
            candidates.retain(|reason| !is_serving(reason) || of_main_thread.contains(reason));
        }
        if self.serves_stdin {
            self.drop_stdin_unless_alone(&mut candidates);
        }

        // Go and tokio run their event loop on any thread, so that says nothing about the main one.
        let has_event_loop =
            threads.iter().any(|thread| matches!(thread.activity, Activity::EventLoop(_)));
        let is_of_a_helper = of_main_thread.is_empty() && !has_event_loop;
        Judgement { reason: choose(candidates), woken_only_by, is_of_a_helper }
    }

    /// See [`Judgement::woken_only_by`].
    fn only_wakers(&self, candidates: &[Reason]) -> Option<BTreeSet<Pid>> {
        let is_certain = self.process.threads.iter().all(is_blocked_for_good)
            && !candidates.is_empty()
            && candidates.iter().all(Reason::depends_only_on_awaited);
        if !is_certain {
            return None;
        }
        Some(candidates.iter().flat_map(Reason::awaited).copied().collect())
    }

    fn candidates_of(&self, thread: &Thread) -> Vec<Reason> {
        let candidate = match &thread.activity {
            Activity::Poll(_) | Activity::EventLoop(_) => return self.candidates_of_loop(thread),
            // A helper thread that reads a pipe of its own process is waiting for work, or for a signal.
            Activity::Transfer(descriptor) if !thread.is_main && self.is_wake_up(descriptor) => {
                return Vec::new();
            }
            Activity::Transfer(descriptor) => self.reason_for(descriptor),
            Activity::Lock(lock) => Reason::Lock(lock.clone()),
            Activity::OpenFifo(path) => Reason::OpenFifo(path.clone()),
            Activity::Child(Some(child)) => Reason::Child(vec![*child]),
            Activity::Child(None) => Reason::Child(self.children.into()),
            Activity::Uninterruptible if thread.progress.is_still_at_it => Reason::Disk,
            Activity::Parked | Activity::Signal => return Vec::new(),
            // Runtimes have helper threads that sleep and wake all the time, whatever the program does.
            Activity::Sleep(_) if !thread.is_main => return Vec::new(),
            Activity::Running if !thread.is_main && !thread.progress.is_still_at_it => {
                return Vec::new();
            }
            Activity::Sleep(length) => {
                let is_long = length.is_some_and(|length| length >= LONG_SLEEP);
                if is_long || self.children.is_empty() { Reason::Sleep } else { Reason::Unknown }
            }
            Activity::Running
            | Activity::Uninterruptible
            | Activity::Stopped
            | Activity::Unknown => Reason::Unknown,
        };
        vec![candidate]
    }

    /// The candidates of a thread that waits on several descriptors at once.
    fn candidates_of_loop(&self, thread: &Thread) -> Vec<Reason> {
        let mut candidates = Vec::new();
        for descriptor in thread.activity.descriptors() {
            if is_idle_connection(descriptor, thread) {
                candidates.push(Reason::Unknown);
            } else if !self.is_wake_up(descriptor) {
                candidates.push(self.reason_for(descriptor));
            }
        }

        // With nothing else to wait for, the loop waits for its timer. But if the process has children,
        // the timer may be only a limit on its wait for those.
        let is_request_stream = |reason: &Reason| self.is_request_stream(reason);
        if thread.is_main
            && thread.timeout == Timeout::Set
            && candidates.iter().all(is_request_stream)
        {
            return vec![if self.children.is_empty() { Reason::Sleep } else { Reason::Unknown }];
        }
        candidates
    }

    fn reason_for(&self, descriptor: &Descriptor) -> Reason {
        match descriptor {
            Descriptor::Terminal => Reason::Terminal,
            Descriptor::Pipe(end) if self.is_input(end) => Reason::Stdin(end.peers.clone()),
            Descriptor::Pipe(end) => Reason::Pipe(end.clone()),
            Descriptor::Connection(connection) => Reason::Network(connection.clone()),
            Descriptor::Listener(address) => Reason::Listening(address.clone()),
            Descriptor::Process(pid) if self.children.contains(pid) => Reason::Child(vec![*pid]),
            Descriptor::Process(_) | Descriptor::Timer | Descriptor::WakeUp | Descriptor::Other => {
                Reason::Unknown
            }
        }
    }

    /// Whether a pipe is the input of the whole tree, and not a link in one of its pipelines.
    fn is_input(&self, end: &PipeEnd) -> bool {
        let is_fed_from_outside = !end.peers.iter().any(|peer| self.members.contains(peer));
        end.reads_stdin() && is_fed_from_outside
    }

    /// Whether a descriptor is only a means by which the process wakes itself.
    fn is_wake_up(&self, descriptor: &Descriptor) -> bool {
        match descriptor {
            Descriptor::WakeUp | Descriptor::Timer => true,
            Descriptor::Pipe(end) => {
                let holds_both_ends = end.peers.contains(&self.process.pid);
                holds_both_ends && end.fifo.is_none() && end.direction == Direction::Read
            }
            _ => false,
        }
    }

    /// Whether a process that waits for nothing else is waiting for the signal of a child's exit. That is
    /// how Node, `timeout` and some shells wait for their children.
    fn awaits_sigchld(&self) -> bool {
        let Some(main) = self.process.threads.iter().find(|thread| thread.is_main) else {
            return false;
        };
        let can_hear_signals = match main.activity {
            Activity::Signal => true,
            Activity::Poll(_) | Activity::EventLoop(_) => main.timeout == Timeout::Never,
            _ => false,
        };
        can_hear_signals && !self.children.is_empty()
    }

    fn is_request_stream(&self, reason: &Reason) -> bool {
        self.serves_stdin && matches!(reason, Reason::Stdin(_))
    }

    /// A server waits for its stdin only if it has nothing else to wait for, not even a child.
    fn drop_stdin_unless_alone(&self, candidates: &mut Vec<Reason>) {
        let is_alone = candidates.iter().all(|reason| self.is_request_stream(reason));
        if !is_alone || !self.children.is_empty() {
            candidates.retain(|reason| !self.is_request_stream(reason));
        }
    }
}

/// Decides among the candidates of one process, by the rules in the module's comment.
fn choose(candidates: Vec<Reason>) -> Reason {
    let Some(first) = candidates.iter().min_by_key(|reason| reason.kind()) else {
        return Reason::Unknown;
    };
    if first.kind() == WaitKind::Lock {
        return first.clone();
    }

    if let Some(listener) = candidates.iter().find(|reason| reason.kind() == WaitKind::Listening) {
        let only_serves = candidates.iter().all(is_usual_for_a_server);
        return if only_serves { listener.clone() } else { Reason::Unknown };
    }

    let waits_for_child = candidates.iter().any(|reason| reason.kind() == WaitKind::Child);
    let is_child_or_output =
        |reason: &Reason| reason.kind() == WaitKind::Child || reads_pipe(reason);
    if waits_for_child && candidates.iter().all(is_child_or_output) {
        let children = candidates.iter().filter(|reason| reason.kind() == WaitKind::Child);
        let children: BTreeSet<Pid> = children.flat_map(Reason::awaited).copied().collect();
        return Reason::Child(children.into_iter().collect());
    }

    if candidates.iter().any(|reason| reason.kind() != first.kind()) {
        return Reason::Unknown;
    }
    candidates.iter().find(|reason| is_pressing(reason)).unwrap_or(first).clone()
}

/// Whether an idle server might have this wait besides its listener. An unknown one is typically a watch
/// on files, or a pooled connection to a database.
fn is_usual_for_a_server(reason: &Reason) -> bool {
    match reason {
        Reason::Network(connection) => matches!(connection.stage, Stage::Accepted | Stage::Open),
        Reason::Pipe(end) => end.direction == Direction::Read,
        Reason::Lock(_) | Reason::OpenFifo(_) | Reason::Disk | Reason::Sleep => false,
        _ => true,
    }
}

fn is_serving(reason: &Reason) -> bool {
    matches!(
        reason,
        Reason::Listening(_) | Reason::Network(Connection { stage: Stage::Accepted, .. })
    )
}

fn reads_pipe(reason: &Reason) -> bool {
    matches!(reason, Reason::Pipe(PipeEnd { direction: Direction::Read, .. }))
}

/// Whether a wait tells more than others of its kind, because the process has something outstanding.
fn is_pressing(reason: &Reason) -> bool {
    match reason {
        Reason::Network(connection) => has_something_outstanding(connection),
        Reason::Pipe(end) => end.direction == Direction::Write,
        _ => false,
    }
}

fn has_something_outstanding(connection: &Connection) -> bool {
    connection.direction == Direction::Write
        || matches!(connection.stage, Stage::Connecting | Stage::Unanswered)
}

/// Whether this may be a connection that is only kept for later, by a loop that waits for its timer.
fn is_idle_connection(descriptor: &Descriptor, thread: &Thread) -> bool {
    let Descriptor::Connection(connection) = descriptor else { return false };
    matches!(thread.activity, Activity::EventLoop(_))
        && thread.timeout != Timeout::Never
        && !has_something_outstanding(connection)
}

fn is_working(thread: &Thread) -> bool {
    let Progress { interval, cpu_time, is_still_at_it } = thread.progress;
    let has_run_throughout = thread.activity == Activity::Running && is_still_at_it;
    let Some(cpu_time) = cpu_time else { return has_run_throughout };

    let has_used_half_a_core = interval >= MIN_INTERVAL && cpu_time * 2 >= interval;
    has_used_half_a_core || (has_run_throughout && cpu_time >= Progress::MIN_WORK)
}

/// Whether a thread has not been woken between the two looks, and has no timer that would make it run.
fn is_blocked_for_good(thread: &Thread) -> bool {
    thread.timeout == Timeout::Never
        && thread.progress.cpu_time == Some(Duration::ZERO)
        && thread.progress.is_still_at_it
        && !thread.activity.descriptors().contains(&Descriptor::Timer)
        && !matches!(thread.activity, Activity::Running | Activity::Sleep(_) | Activity::Signal)
}
