//! Puts waits into words.
//!
//! A *phrase* follows "was" or "is", as `sleeping` does. If it names another process, that comes last, so
//! that ", which was" and that process's own phrase can follow.
//!
//! Paths, commands and prompts are chosen by the processes, so all are made [`Inert`].

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use super::graph::WaitGraph;
use super::reason::Reason;
use super::snapshot::{Connection, CpuUse, Direction, PipeEnd, Role, Stage};
use super::{Circumstances, WaitKind};
use crate::run::tree::Pid;
use crate::{Inert, show_duration, show_first_few};

/// The most phrases in one finding. A deadlock of three locks, each taken by `flock`, needs six.
const MAX_PHRASES: usize = 7;

pub(super) struct Wording<'a> {
    pub(super) graph: &'a WaitGraph<'a>,
    pub(super) circumstances: &'a Circumstances,
}

impl Wording<'_> {
    /// What one process is waiting for.
    pub(super) fn detail(&self, pid: Pid) -> String {
        let phrase = self.phrase(pid, self.graph.reason(pid).awaited());
        if self.graph.is_deadlocked(pid) { format!("{phrase}, in a deadlock") } else { phrase }
    }

    /// The clause for a chain from [`WaitGraph::chain_from`].
    pub(super) fn finding(&self, chain: &[Pid]) -> String {
        let first = chain[0];
        let is_deadlock = self.graph.is_deadlocked(first);
        // A cycle comes back to its first process, so the reader needs that one's pid too.
        let subject = if is_deadlock {
            format!("deadlock: {}", self.name(first))
        } else {
            self.command(first)
        };

        let chain = self.without_middle_ancestors(chain);
        let mut phrases: Vec<String> =
            chain.windows(2).map(|pair| self.phrase(pair[0], &pair[1..])).collect();
        if let Some(&last) = chain.last()
            && !is_deadlock
            && self.graph.kind(last) != WaitKind::Unknown
        {
            phrases.push(self.phrase(last, self.graph.reason(last).awaited()));
        }

        let more = if phrases.len() > MAX_PHRASES { ", and so on" } else { "" };
        phrases.truncate(MAX_PHRASES);
        let verb = self.circumstances.tense.verb();
        format!("{subject} {verb} {}{more}", phrases.join(&format!(", which {verb} ")))
    }

    /// Leaves out each process that only stands between its waiting parent and its own child.
    fn without_middle_ancestors(&self, chain: &[Pid]) -> Vec<Pid> {
        let waits_for_child = |pid: Pid| self.graph.kind(pid) == WaitKind::Child;
        let mut kept = Vec::new();
        for (index, &pid) in chain.iter().enumerate() {
            let is_inner = index > 0 && index + 1 < chain.len();
            if !(is_inner && waits_for_child(chain[index - 1]) && waits_for_child(pid)) {
                kept.push(pid);
            }
        }
        kept
    }

    /// The phrase for `pid`, in which `others` are named as the processes that it waits for.
    fn phrase(&self, pid: Pid, others: &[Pid]) -> String {
        let phrase = self.bare_phrase(pid, others);
        if self.graph.is_wait_of_a_helper(pid) && !phrase.is_empty() {
            format!("blocked, with another thread {phrase}")
        } else {
            phrase
        }
    }

    fn bare_phrase(&self, pid: Pid, others: &[Pid]) -> String {
        match self.graph.reason(pid) {
            Reason::Lock(lock) => {
                let holder = self.list(", held by ", others);
                match &lock.path {
                    Some(path) => format!("waiting for a lock on {}{holder}", Inert(path)),
                    None => format!("waiting for a file lock{holder}"),
                }
            }
            Reason::Terminal => format!("waiting for input on the terminal{}", self.prompt()),
            Reason::Stdin(writers) => {
                // The observer is usually the run's host, which the reader need not be told of.
                let is_outsider = |pid: &Pid| {
                    self.graph.process(*pid).is_some_and(|writer| writer.role == Role::Outsider)
                };
                let writers: Vec<Pid> = writers.iter().copied().filter(is_outsider).collect();
                let writers = self.list(" from ", &writers);
                format!("waiting for input on stdin{writers}{}", self.prompt())
            }
            Reason::Stopped => "stopped by a signal or a debugger".into(),
            Reason::Network(connection) => connection_phrase(connection),
            Reason::Listening(address) => {
                format!("listening on {}, as a server that does not exit by itself", Inert(address))
            }
            Reason::Pipe(end) => self.pipe_phrase(end, others),
            Reason::OpenFifo(Some(path)) => {
                format!("waiting for someone to open the other end of the FIFO {}", Inert(path))
            }
            Reason::OpenFifo(None) => "waiting for someone to open the other end of a FIFO".into(),
            Reason::Disk => "waiting for a disk or another device".into(),
            Reason::Cpu => match self.graph.process(pid).and_then(|process| process.cpu) {
                Some(CpuUse { used, age }) => {
                    let [used, age] = [used, age].map(show_duration);
                    format!("working, with {used} of CPU time in {age}")
                }
                None => "working".into(),
            },
            Reason::Sleep => "sleeping".into(),
            Reason::Child(_) => self.child_phrase(pid, others),
            Reason::Unknown => String::new(),
        }
    }

    fn pipe_phrase(&self, end: &PipeEnd, peers: &[Pid]) -> String {
        let action = match (end.direction, &end.fifo) {
            (Direction::Read, None) => "read from a pipe".into(),
            (Direction::Read, Some(path)) => format!("read from the FIFO {}", Inert(path)),
            (Direction::Write, None) => "write to a full pipe".into(),
            (Direction::Write, Some(path)) => format!("write to the full FIFO {}", Inert(path)),
        };
        format!("waiting to {action}{}", self.list(", whose other end is with ", peers))
    }

    fn child_phrase(&self, parent: Pid, awaited: &[Pid]) -> String {
        let relation = match awaited {
            [] => return "waiting for a child process".into(),
            [only] if self.graph.children(parent).contains(only) => "child",
            [_] => "descendant",
            _ => "children",
        };
        format!("waiting for its {relation}{}", self.list(" ", awaited))
    }

    fn prompt(&self) -> String {
        match &self.circumstances.prompt {
            Some(prompt) => format!(", after printing \"{}\"", Inert(prompt)),
            None => String::new(),
        }
    }

    /// `prefix` and the names of the first few processes, or nothing if there are none.
    fn list(&self, prefix: &str, pids: &[Pid]) -> String {
        if pids.is_empty() {
            return String::new();
        }
        format!("{prefix}{}", show_first_few(pids.iter().map(|&pid| self.name(pid))))
    }

    /// A process's pid, and its command if that is known.
    fn name(&self, pid: Pid) -> String {
        match self.graph.process(pid) {
            Some(process) => format!("{} ({})", pid.0, Inert(&process.command)),
            None => format!("pid {}", pid.0),
        }
    }

    fn command(&self, pid: Pid) -> String {
        match self.graph.process(pid) {
            Some(process) => Inert(&process.command).to_string(),
            None => self.name(pid),
        }
    }
}

fn connection_phrase(connection: &Connection) -> String {
    let peer = Inert(&connection.peer);
    match (connection.stage, connection.direction) {
        (Stage::Connecting, _) => format!("still connecting to {peer}"),
        (_, Direction::Write) => format!("waiting for {peer} to take more data"),
        (Stage::Unanswered, Direction::Read) => format!("waiting for an answer from {peer}"),
        (Stage::Open | Stage::Accepted, Direction::Read) => format!("waiting for data from {peer}"),
    }
}
