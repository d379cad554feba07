//! `Census`: one walk over a run's processes, which decides who belongs to the run.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::processes::{Pid, Pipe, Process, Processes, Signal, Since, State};

/// What leads to a run's processes, besides its child.
#[derive(Clone, Debug)]
pub struct Roots {
    /// The child's group.
    pub group: Pid,
    /// The child's session, if it has a terminal. A shell there puts each job in a group of its own.
    pub session: Option<Pid>,
    /// The process of ours that adopts the run's orphans, if there is one.
    pub subreaper: Option<Pid>,
    /// The run's output pipes.
    pub pipes: Vec<Pipe>,
}

/// How to walk.
#[derive(Clone, Copy, Debug)]
pub(super) struct Walk {
    pub(super) since: Since,
    /// Whether the last census's members stay, even if they have detached.
    pub(super) holds_members: bool,
    pub(super) stops: Stops,
}

/// Who is sent SIGSTOP before their children are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stops {
    Nobody,
    /// Those whose parent has stopped. One that sees its child stop may stop itself, as `su` does, or
    /// give up waiting, as a shell does.
    ParentsFirst,
    Everybody,
}

/// A run's processes, as one walk found them.
#[derive(Clone, Debug, Default)]
pub(super) struct Census {
    /// In the order found. Zombies too, since they keep a group answering.
    pub(super) members: Vec<Process>,
    /// Whether the child's group answered.
    pub(super) grouped: bool,
    /// Those that can be stopped, and had not yet stopped.
    pub(super) stopping: BTreeSet<Pid>,
    /// Whether any went between being listed and being looked up, and so may have left a child.
    pub(super) missed: bool,
}

impl Census {
    pub(super) fn take(
        roots: &Roots,
        walk: Walk,
        last: &Self,
        system: &mut impl Processes,
    ) -> Self {
        let grouped = system.signal_group((walk.stops == Stops::Everybody).then_some(Signal::Stop));
        let mut others = system.scan(walk.since);
        let mut walker = Walker {
            roots,
            last,
            stops: walk.stops,
            system,
            census: Self { grouped, ..Self::default() },
            seen: BTreeMap::new(),
            pipes: roots.pipes.iter().copied().collect(),
            asked_for_pipes: 0,
        };
        if let Some(child) = walker.system.child() {
            walker.descend(child, Lead::Child);
        }
        if let Some(subreaper) = roots.subreaper {
            for pid in walker.system.children(subreaper) {
                walker.descend(pid, Lead::ListedBy(subreaper));
            }
        }
        for member in &last.members {
            if walk.holds_members {
                walker.descend(member.pid, Lead::Seen(member));
            } else if !walker.seen.contains_key(&member.pid) {
                others.extend(walker.system.look_up(member.pid).filter(|now| now.is(member)));
            }
        }
        // Each that is claimed can lead to more: through its children, its group or its own runs.
        loop {
            let before = walker.census.members.len();
            others.retain(|other| !walker.seen.contains_key(&other.pid));
            for other in &others {
                if walker.claims(other) {
                    walker.descend(other.pid, Lead::Seen(other));
                }
            }
            if walker.census.members.len() == before {
                return walker.census;
            }
        }
    }

    pub(super) fn alive(&self) -> impl DoubleEndedIterator<Item = &Process> {
        self.members.iter().filter(|member| member.is_alive())
    }

    /// Whether nothing has changed since `last`. Then nothing can have slipped between the two.
    pub(super) fn confirms(&self, last: &Self) -> bool {
        let states = |census: &Self| {
            BTreeMap::from_iter(census.members.iter().map(|member| (member.pid, member.state)))
        };
        !self.missed && states(self) == states(last)
    }
}

/// How the walk came to a pid.
#[derive(Clone, Copy)]
enum Lead<'a> {
    Child,
    ListedBy(Pid),
    Seen(&'a Process),
}

impl Lead<'_> {
    /// Whether the pid still stands for the same process.
    fn fits(self, now: &Process) -> bool {
        match self {
            Self::Child => true,
            Self::ListedBy(parent) => now.parent.is_none_or(|it| it == parent),
            Self::Seen(seen) => seen.is(now),
        }
    }
}

/// What became of a pid that the walk came to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Member,
    Spared,
}

struct Walker<'a, S> {
    roots: &'a Roots,
    last: &'a Census,
    stops: Stops,
    system: &'a mut S,
    census: Census,
    seen: BTreeMap<Pid, Verdict>,
    /// The run's pipes, and those of the runs inside it.
    pipes: BTreeSet<Pipe>,
    /// How many of the members have added theirs.
    asked_for_pipes: usize,
}

impl<S: Processes> Walker<'_, S> {
    /// Adds a process and its descendants.
    fn descend(&mut self, top: Pid, lead: Lead<'_>) {
        let mut stack = Vec::from([(top, lead)]);
        while let Some((pid, lead)) = stack.pop() {
            if self.seen.contains_key(&pid) {
                continue;
            }
            let Some(process) = self.system.look_up(pid).filter(|now| lead.fits(now)) else {
                self.census.missed = true;
                continue;
            };
            if self.spares(&process) {
                self.seen.insert(pid, Verdict::Spared);
                // It was sent SIGSTOP in the midst of the `exec` that made it a broker.
                if self.stops != Stops::Nobody && self.last.members.iter().any(|it| it.is(&process))
                {
                    self.system.signal(&process, Signal::Continue);
                }
                continue;
            }
            self.seen.insert(pid, Verdict::Member);
            self.census.members.push(process);
            if self.stops != Stops::Nobody
                && matches!(process.state, State::Running | State::Unknown)
            {
                self.stop(&process);
            }
            if process.is_alive() {
                let children = self.system.children(pid).into_iter().rev();
                stack.extend(children.map(|child| (child, Lead::ListedBy(pid))));
            }
        }
    }

    fn stop(&mut self, process: &Process) {
        let parent_runs = process.parent.is_some_and(|it| self.census.stopping.contains(&it));
        let waits = self.stops == Stops::ParentsFirst && parent_runs;
        if waits || (self.system.signal(process, Signal::Stop) && process.state == State::Running) {
            self.census.stopping.insert(process.pid);
        }
    }

    fn spares(&mut self, process: &Process) -> bool {
        process.pid != self.roots.group
            && process.group != Some(self.roots.group)
            && !process.outputs.iter().flatten().any(|pipe| self.roots.pipes.contains(pipe))
            && self.system.is_shared_broker(process.pid)
    }

    /// Whether a process that the scan found is the run's.
    fn claims(&mut self, other: &Process) -> bool {
        let is_member = |pid: Pid| self.seen.get(&pid) == Some(&Verdict::Member);
        let by_parent = |parent| is_member(parent) || Some(parent) == self.roots.subreaper;
        let by_group =
            |group| is_member(group) || (self.census.grouped && group == self.roots.group);
        other.parent.is_some_and(by_parent)
            || other.group.is_some_and(by_group)
            || other.session.is_some_and(|session| Some(session) == self.roots.session)
            || (other.outputs.into_iter().flatten().any(|pipe| self.owns(pipe))
                && !self.system.belongs_to_a_server(other))
    }

    fn owns(&mut self, pipe: Pipe) -> bool {
        while !self.pipes.contains(&pipe) {
            let Some(member) = self.census.members.get(self.asked_for_pipes) else { return false };
            self.pipes.extend(self.system.supervised_pipes(member.pid));
            self.asked_for_pipes += 1;
        }
        true
    }
}
