//! `Census`: one walk over a run's processes, which decides who belongs to the run.
//!
//! A process is *attached* if the child leads to it: as a descendant, or through a process group, the
//! terminal's session or the output pipes. One that has only the run's mark left is a *daemon*. The
//! run's *members* are the attached processes, and with [`Reach::All`] its daemons too.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::processes::{Pid, Pipe, Process, Processes, Signal, Since, State};
use crate::run::Reach;

/// What leads to a run's processes, besides its child and its mark.
#[derive(Clone, Debug, Default)]
pub struct Roots {
    /// The child's group, which has the child's pid. `None` if that number may be another's by now.
    pub group: Option<Pid>,
    /// The child's session, if it has a terminal. A shell there puts each job in a group of its own.
    pub session: Option<Pid>,
    /// The run's output pipes.
    pub pipes: Vec<Pipe>,
    /// Processes that are known to be the run's from an earlier census.
    pub known: Vec<Process>,
}

/// How to walk.
#[derive(Clone, Copy, Debug)]
pub(super) struct Walk {
    pub(super) since: Since,
    pub(super) reach: Reach,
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
    /// The live processes that the run started, and that are no members: daemons and shared brokers.
    pub(super) spared: Vec<Process>,
    /// Whether the child's group answered.
    pub(super) grouped: bool,
    /// Those that can be stopped, and had not yet stopped.
    pub(super) stopping: BTreeSet<Pid>,
    /// Whether any went between being listed and being looked up, and so may have left a child.
    pub(super) missed: bool,
    /// Whether one of the last census's `spared` has gone, and so may have left a child.
    pub(super) missed_spared: bool,
}

impl Census {
    pub(super) fn take(
        roots: &Roots,
        walk: Walk,
        last: &Self,
        system: &mut impl Processes,
    ) -> Self {
        let to_group = if walk.stops == Stops::Everybody { Some(Signal::Stop) } else { None };
        let grouped = system.signal_group(to_group);
        let mut candidates = system.scan(walk.since);
        let mut walker = Walker {
            roots,
            last,
            walk,
            system,
            census: Self { grouped, ..Self::default() },
            seen: BTreeMap::new(),
        };
        if let Some(child) = walker.system.child() {
            walker.descend(child, Lead::Child);
        }
        for known in &roots.known {
            if walker.look_again(known).is_some() {
                walker.descend(known.pid, Lead::Seen(known));
            }
        }
        // The scan may have only the newest processes, so those of the last census are judged again.
        for member in &last.members {
            if walk.holds_members {
                walker.descend(member.pid, Lead::Seen(member));
            } else {
                candidates.extend(walker.look_again(member));
            }
        }
        for spared in &last.spared {
            match walker.look_again(spared) {
                Some(now) if now.is_alive() => candidates.push(now),
                _ => walker.census.missed_spared |= !walker.seen.contains_key(&spared.pid),
            }
        }
        // Each that is claimed can lead to more, through its children or its group.
        loop {
            let before = walker.census.members.len();
            candidates.retain(|candidate| !walker.seen.contains_key(&candidate.pid));
            for candidate in &candidates {
                if walker.claims(candidate) {
                    walker.descend(candidate.pid, Lead::Seen(candidate));
                    walker.catch_if_fleeting(candidate);
                }
            }
            if walker.census.members.len() == before {
                break;
            }
        }
        // A pid can be there twice, and the later look is the better one.
        for daemon in candidates.into_iter().rev().filter(|candidate| candidate.is_marked) {
            walker.spare(daemon);
        }
        walker.census.spared.sort_by_key(|process| (process.started, process.pid));
        walker.census
    }

    pub(super) fn alive(&self) -> impl DoubleEndedIterator<Item = &Process> {
        self.members.iter().filter(|member| member.is_alive())
    }

    /// Whether no member has changed since `last`. Then nothing can have slipped between the two.
    pub(super) fn confirms(&self, last: &Self) -> bool {
        !self.missed && self.states() == last.states()
    }

    fn states(&self) -> BTreeMap<Pid, State> {
        self.members.iter().map(|member| (member.pid, member.state)).collect()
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
            Self::ListedBy(parent) => now.parent.is_none_or(|pid| pid == parent),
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
    walk: Walk,
    system: &'a mut S,
    census: Census,
    seen: BTreeMap<Pid, Verdict>,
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
            if self.is_shared_broker(&process) {
                self.spare(process);
                // It was sent SIGSTOP in the midst of the `exec` that made it a broker.
                let was_member = self.last.members.iter().any(|member| member.is(&process));
                if was_member && self.walk.stops != Stops::Nobody {
                    self.system.signal(&process, Signal::Continue);
                }
                continue;
            }
            self.seen.insert(pid, Verdict::Member);
            self.census.members.push(process);
            self.stop(&process);
            if process.is_alive() {
                let children = self.system.children(pid).into_iter().rev();
                stack.extend(children.map(|child| (child, Lead::ListedBy(pid))));
            }
        }
    }

    /// A daemon that forks and exits without end is always gone before a signal reaches it. Only one to
    /// its group catches it, since the kernel lets no fork get ahead of that.
    fn catch_if_fleeting(&mut self, found: &Process) {
        if self.walk.stops != Stops::Everybody || self.walk.reach != Reach::All || !found.is_marked
        {
            return;
        }
        let is_new = !self.last.members.iter().any(|member| member.is(found));
        if is_new && !self.system.look_up(found.pid).is_some_and(|now| now.is_alive()) {
            self.system.stop_group_of(found);
        }
    }

    /// A process as it is now, unless it is gone or this walk has judged it.
    fn look_again(&mut self, earlier: &Process) -> Option<Process> {
        if self.seen.contains_key(&earlier.pid) {
            return None;
        }
        self.system.look_up(earlier.pid).filter(|now| now.is(earlier))
    }

    fn spare(&mut self, process: Process) {
        if self.seen.contains_key(&process.pid) {
            return;
        }
        self.seen.insert(process.pid, Verdict::Spared);
        if process.is_alive() {
            self.census.spared.push(process);
        }
    }

    fn stop(&mut self, process: &Process) {
        // A keeper never forks, and has work to do once its host is dead.
        let can_fork =
            matches!(process.state, State::Running | State::Unknown) && !process.is_keeper;
        if self.walk.stops == Stops::Nobody || !can_fork {
            return;
        }
        let parent_runs = process.parent.is_some_and(|pid| self.census.stopping.contains(&pid));
        let must_wait = self.walk.stops == Stops::ParentsFirst && parent_runs;
        if must_wait
            || (self.system.signal(process, Signal::Stop) && process.state == State::Running)
        {
            self.census.stopping.insert(process.pid);
        }
    }

    fn is_shared_broker(&mut self, process: &Process) -> bool {
        let in_group = self
            .roots
            .group
            .is_some_and(|group| process.pid == group || process.group == Some(group));
        !in_group && !self.holds_pipes(process) && self.system.is_shared_broker(process.pid)
    }

    /// Whether a process that the scan found is a member.
    fn claims(&mut self, candidate: &Process) -> bool {
        if candidate.is_marked && (self.walk.reach == Reach::All || self.is_cleaning_up(candidate))
        {
            return true;
        }
        let is_member = |pid: Pid| self.seen.get(&pid) == Some(&Verdict::Member);
        let is_root_group = |group| self.census.grouped && Some(group) == self.roots.group;
        candidate.parent.is_some_and(is_member)
            || candidate.group.is_some_and(|group| is_member(group) || is_root_group(group))
            || (candidate.session.is_some() && candidate.session == self.roots.session)
            || (self.holds_pipes(candidate) && !self.system.belongs_to_a_server(candidate))
    }

    /// Whether this is a keeper whose host has died. What it is about to end is not left running.
    fn is_cleaning_up(&mut self, process: &Process) -> bool {
        if !process.is_keeper {
            return false;
        }
        let parent = process.parent.and_then(|pid| self.system.look_up(pid));
        !parent.is_some_and(|parent| parent.is_marked)
    }

    fn holds_pipes(&self, process: &Process) -> bool {
        process.outputs.iter().flatten().any(|pipe| self.roots.pipes.contains(pipe))
    }
}
