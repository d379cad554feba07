//! [`WaitGraph`]: who waits for whom among the processes of a snapshot, and where that leads.
//!
//! A process is *deadlocked* if only other processes can wake it, and all of those are deadlocked too.
//! That set is found by taking all processes that only others can wake, and striking out each that has
//! a waker outside the set, until none is left to strike out.
//!
//! A *cause* is a member that holds up others, and is not itself held up by a member. So in
//! `sleep 9 | cat`, `sleep` is the cause, and neither `cat` nor the shell is. A wait for a lock is a
//! cause whoever holds the lock, since that is the fact which the reader needs. So is a full pipe, unless
//! its reader has something more telling to wait for.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec;
use alloc::vec::Vec;

use super::reason::{Judgement, Reason, Subject};
use super::snapshot::{Direction, Observed, Role, Snapshot};
use super::{Circumstances, WaitKind};
use crate::run::tree::Pid;

pub(super) struct WaitGraph<'a> {
    nodes: BTreeMap<Pid, Node<'a>>,
    members: BTreeSet<Pid>,
    children: BTreeMap<Pid, Vec<Pid>>,
    deadlocked: BTreeSet<Pid>,
}

struct Node<'a> {
    process: &'a Observed,
    judgement: Judgement,
}

impl<'a> WaitGraph<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, circumstances: &Circumstances) -> Self {
        let mut members = BTreeSet::new();
        let mut children: BTreeMap<Pid, Vec<Pid>> = BTreeMap::new();
        for process in &snapshot.processes {
            if process.role == Role::Member {
                members.insert(process.pid);
            }
            if let Some(parent) = process.parent {
                children.entry(parent).or_default().push(process.pid);
            }
        }

        let mut nodes = BTreeMap::new();
        for process in &snapshot.processes {
            let subject = Subject {
                process,
                children: children.get(&process.pid).map_or(&[], Vec::as_slice),
                members: &members,
                serves_stdin: circumstances.serves_stdin,
            };
            nodes.insert(process.pid, Node { process, judgement: subject.judge() });
        }

        // A partial snapshot may lack the very process that would end a wait.
        let deadlocked = if snapshot.is_partial { BTreeSet::new() } else { deadlocked(&nodes) };
        Self { nodes, members, children, deadlocked }
    }

    pub(super) fn process(&self, pid: Pid) -> Option<&'a Observed> {
        self.nodes.get(&pid).map(|node| node.process)
    }

    pub(super) fn reason(&self, pid: Pid) -> &Reason {
        match self.nodes.get(&pid) {
            Some(node) => &node.judgement.reason,
            None => &Reason::Unknown,
        }
    }

    pub(super) fn kind(&self, pid: Pid) -> WaitKind {
        self.reason(pid).kind()
    }

    /// See [`Judgement::is_of_a_helper`].
    pub(super) fn is_wait_of_a_helper(&self, pid: Pid) -> bool {
        self.nodes.get(&pid).is_some_and(|node| node.judgement.is_of_a_helper)
    }

    pub(super) fn children(&self, pid: Pid) -> &[Pid] {
        self.children.get(&pid).map_or(&[], Vec::as_slice)
    }

    pub(super) fn is_deadlocked(&self, pid: Pid) -> bool {
        self.deadlocked.contains(&pid)
    }

    /// The members that hold up the others: deadlocked ones first, and then by their kind of wait. Within a
    /// kind, those without children come first, as a parent may only be waiting for them.
    pub(super) fn causes(&self) -> Vec<Pid> {
        let is_plain_cause = |pid: Pid| self.is_plain_cause(pid);
        let mut causes = Vec::new();
        for &pid in &self.members {
            // A cycle among the members leads to no plain cause. Its waits for pipes then stand for it,
            // as a wait for a child says little.
            let is_cause = is_plain_cause(pid)
                || (self.kind(pid) != WaitKind::Child && self.path(pid, is_plain_cause).is_none());
            if is_cause {
                causes.push(pid);
            }
        }
        causes.sort_by_key(|&pid| {
            (!self.is_deadlocked(pid), self.kind(pid), !self.children(pid).is_empty())
        });
        causes
    }

    /// Whether a process is a cause by the rules in the module's comment.
    fn is_plain_cause(&self, pid: Pid) -> bool {
        if !self.members.contains(&pid) {
            return false;
        }
        let says_little = |pid: &Pid| {
            matches!(self.kind(*pid), WaitKind::Sleep | WaitKind::Child | WaitKind::Unknown)
        };
        match self.reason(pid) {
            Reason::Lock(_) => true,
            Reason::Pipe(end)
                if end.direction == Direction::Write && end.peers.iter().all(says_little) =>
            {
                true
            }
            reason => !reason.awaited().iter().any(|other| self.members.contains(other)),
        }
    }

    /// `first`, a process that it waits for, one that that waits for, and so on.
    ///
    /// For a deadlocked process, the chain ends by repeating one of its processes. For any other, it ends
    /// at a process that waits for no other, with the most telling kind of wait. If there is no such
    /// process, the chain is only `first`.
    pub(super) fn chain_from(&self, first: Pid) -> Vec<Pid> {
        if self.is_deadlocked(first) {
            return self.chain_into_cycle(first);
        }
        let is_end = |pid: Pid| self.awaited(pid).is_empty();
        let ends = self.search(first).into_keys().filter(|&pid| is_end(pid));
        let best_end = ends.min_by_key(|&pid| self.kind(pid));
        self.path(first, |pid| Some(pid) == best_end).unwrap_or_else(|| vec![first])
    }

    fn chain_into_cycle(&self, first: Pid) -> Vec<Pid> {
        let mut chain = vec![first];
        let mut current = first;
        while let Some(&next) = self.awaited(current).first() {
            let closes_cycle = chain.contains(&next);
            chain.push(next);
            if closes_cycle {
                break;
            }
            current = next;
        }
        chain
    }

    fn awaited(&self, pid: Pid) -> &[Pid] {
        self.reason(pid).awaited()
    }

    /// A shortest chain of one or more waits, from `first` to some process that `is_goal`.
    fn path(&self, first: Pid, is_goal: impl Fn(Pid) -> bool) -> Option<Vec<Pid>> {
        let waiters = self.search(first);
        let mut current = *waiters.keys().find(|&&pid| is_goal(pid))?;
        let mut path = vec![current];
        while let Some(&waiter) = waiters.get(&current) {
            path.push(waiter);
            current = waiter;
        }
        path.reverse();
        Some(path)
    }

    /// Searches breadth first. Returns each other process that `first` waits for, directly or not, with
    /// the waiter through which it was reached.
    fn search(&self, first: Pid) -> BTreeMap<Pid, Pid> {
        let mut waiters = BTreeMap::new();
        let mut queue = VecDeque::from([first]);
        while let Some(waiter) = queue.pop_front() {
            for &pid in self.awaited(waiter) {
                if pid != first && !waiters.contains_key(&pid) {
                    waiters.insert(pid, waiter);
                    queue.push_back(pid);
                }
            }
        }
        waiters
    }
}

fn deadlocked(nodes: &BTreeMap<Pid, Node<'_>>) -> BTreeSet<Pid> {
    let mut stuck: BTreeSet<Pid> = nodes.keys().copied().collect();
    loop {
        let count_before = stuck.len();
        for (pid, node) in nodes {
            let wakers = node.judgement.woken_only_by.as_ref();
            if !wakers.is_some_and(|wakers| wakers.is_subset(&stuck)) {
                stuck.remove(pid);
            }
        }
        if stuck.len() == count_before {
            return stuck;
        }
    }
}
