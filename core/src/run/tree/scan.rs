//! [`Scan`]: one walk over the process table, which decides who belongs to a run.
//!
//! A process is *attached* if the run's child leads to it: as a descendant, or through a process
//! group, the Unix session of the run's terminal or the run's output pipes. A process that only the
//! run's mark leads to is a *daemon*. The run's *members* are the processes that it signals and
//! waits for, and its [`Reach`] says which those are: only the attached ones, or with [`Reach::All`] the
//! daemons too. A daemon that is no member is *spared*, and so is a shared broker.
//!
//! A scan has four steps:
//!
//! 1. Ask the system for the processes that have started lately. These are the *candidates*.
//! 2. Add the child and the other known members, each with its descendants.
//! 3. Add each candidate that belongs to the run, with its descendants. A new member can lead to
//!    further candidates, so repeat this until it adds nobody.
//! 4. Record the marked candidates that remain as spared.
//!
//! During a *freeze*, in which the tracker stops the whole tree so that it cannot fork, the scan also
//! sends SIGSTOP to the members as it comes to them: see [`StopPolicy`].
//!
//! Processes fork and exit while the walk goes on, so a single scan can miss some. A result can be
//! trusted only once the next scan [confirms](Scan::confirms) it.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec;
use alloc::vec::Vec;

use super::process_table::{Pid, Pipe, Process, ProcessState, ProcessTable, Signal, Since};
use crate::run::Reach;

/// What leads to a run's processes, besides its child and its mark.
#[derive(Clone, Debug, Default)]
pub struct Roots {
    /// The child's process group, whose id is the child's pid. It is `None` if that id may have
    /// passed to an unrelated group.
    pub group: Option<Pid>,
    /// The child's Unix session, if the run has a terminal. A shell on a terminal puts each job in a
    /// group of its own, so only the Unix session leads to those jobs.
    pub session: Option<Pid>,
    /// The run's output pipes.
    pub pipes: Vec<Pipe>,
    /// Processes that an earlier tracker found to be the run's.
    pub known: Vec<Process>,
}

impl Roots {
    /// Whether a process is the run's child, whose pid is also the id of its group.
    pub(super) fn is_child(&self, process: &Process) -> bool {
        Some(process.pid) == self.group
    }

    /// Whether a process is known to be in the child's process group.
    pub(super) fn is_in_child_group(&self, process: &Process) -> bool {
        self.group.is_some() && process.group == self.group
    }
}

/// How to take one scan.
#[derive(Clone, Copy, Debug)]
pub(super) struct ScanOptions {
    /// How far back to look for candidates.
    pub(super) since: Since,
    /// Whether daemons are members.
    pub(super) reach: Reach,
    /// Whether the previous scan's members stay members, even if they have detached since.
    pub(super) keeps_members: bool,
    pub(super) stop_policy: StopPolicy,
}

/// Which members a scan sends SIGSTOP to. It leaves out keepers under any policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StopPolicy {
    Nobody,
    /// Only members whose parent has already stopped. A parent that sees its child stop may stop
    /// itself, as `su` does, or give up waiting for the child, as a shell does.
    ParentsFirst,
    /// Every member, and the child's process group as a whole.
    Everybody,
}

/// A run's processes, as one walk found them.
#[derive(Clone, Debug, Default)]
pub(super) struct Scan {
    /// The members, parents before the children that they listed. Zombies are included, because a
    /// zombie keeps its process group in existence.
    pub(super) members: Vec<Process>,
    /// The live processes that the run has started and that are not members, oldest first.
    pub(super) spared: Vec<Process>,
    /// Whether the child's process group had any members.
    pub(super) group_exists: bool,
    /// The members that a freeze still has to wait for: they can be stopped, but were running.
    pub(super) still_running: BTreeSet<Pid>,
    /// Whether a member vanished before it could be looked up. It may have left a child behind.
    member_vanished: bool,
    /// Whether a process that the previous scan spared has ended. It may have left a child behind.
    pub(super) spared_vanished: bool,
}

impl Scan {
    /// Walks the process table once.
    pub(super) fn take(
        roots: &Roots,
        options: ScanOptions,
        previous: &Self,
        table: &mut impl ProcessTable,
    ) -> Self {
        let group_signal = match options.stop_policy {
            StopPolicy::Everybody => Some(Signal::Stop),
            StopPolicy::Nobody | StopPolicy::ParentsFirst => None,
        };
        let group_exists = table.signal_group(group_signal);
        let mut candidates = table.started_since(options.since);

        let mut scanner = Scanner {
            roots,
            previous,
            options,
            table,
            scan: Self { group_exists, ..Self::default() },
            classified: BTreeMap::new(),
        };
        scanner.add_roots();
        candidates.extend(scanner.revisit_previous_scan());
        let remaining = scanner.add_candidates(candidates);
        scanner.spare_daemons(remaining);
        scanner.scan
    }

    /// The members that are not zombies.
    pub(super) fn live_members(&self) -> impl DoubleEndedIterator<Item = &Process> {
        self.members.iter().filter(|member| member.is_alive())
    }

    /// Whether this scan found the same members as `previous`, in the same states, and has the same ones
    /// to wait for. A member that had forked or exited between the two scans would have made them differ.
    pub(super) fn confirms(&self, previous: &Self) -> bool {
        !self.member_vanished
            && self.states() == previous.states()
            && self.still_running == previous.still_running
    }

    fn states(&self) -> BTreeMap<Pid, ProcessState> {
        self.members.iter().map(|member| (member.pid, member.state)).collect()
    }

    fn has_member(&self, process: &Process) -> bool {
        self.members.iter().any(|member| member.is_same_as(process))
    }
}

/// How a scan learned of a pid. The pid may have passed to another process since.
#[derive(Clone, Copy)]
enum Source<'a> {
    /// The pid is that of the run's child, which is not yet reaped.
    RunChild,
    /// The pid was in the list of this parent's children.
    ChildOf(Pid),
    /// The pid comes from this earlier snapshot.
    Snapshot(&'a Process),
}

impl Source<'_> {
    /// Whether the process that has the pid now is the one that the scan learned of.
    fn matches(self, current: &Process) -> bool {
        match self {
            Self::RunChild => true,
            // If the system hides the parent, the list of children is the only evidence, and is trusted.
            Self::ChildOf(parent) => current.parent.is_none_or(|pid| pid == parent),
            Self::Snapshot(earlier) => earlier.is_same_as(current),
        }
    }
}

/// What a scan has decided about a process.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Member,
    Spared,
}

/// A scan that is under way.
struct Scanner<'a, T> {
    roots: &'a Roots,
    previous: &'a Scan,
    options: ScanOptions,
    table: &'a mut T,
    /// The result so far.
    scan: Scan,
    /// The processes that have been decided on. None is decided on twice.
    classified: BTreeMap<Pid, Class>,
}

impl<T: ProcessTable> Scanner<'_, T> {
    /// Adds the child and the processes in [`Roots::known`], with their descendants.
    fn add_roots(&mut self) {
        if let Some(child) = self.table.child() {
            self.add_subtree(child, Source::RunChild);
        }
        for known in &self.roots.known {
            // A known process may have ended long ago. `add_subtree` would count it as a vanished member
            // in every scan, and then no scan could confirm another.
            if self.refresh(known).is_some() {
                self.add_subtree(known.pid, Source::Snapshot(known));
            }
        }
    }

    /// Looks again at the processes of the previous scan, which may be too old to be among the
    /// candidates. Returns those that have to be decided on anew.
    fn revisit_previous_scan(&mut self) -> Vec<Process> {
        let mut candidates = Vec::new();
        for member in &self.previous.members {
            if self.options.keeps_members {
                self.add_subtree(member.pid, Source::Snapshot(member));
            } else if let Some(current) = self.refresh(member) {
                candidates.push(current);
            }
        }

        for spared in &self.previous.spared {
            if self.is_classified(spared.pid) {
                continue;
            }
            match self.refresh(spared) {
                Some(current) if current.is_alive() => candidates.push(current),
                _ => self.scan.spared_vanished = true,
            }
        }
        candidates
    }

    /// Adds the candidates that belong to the run, with their descendants. Returns the others.
    fn add_candidates(&mut self, mut candidates: Vec<Process>) -> Vec<Process> {
        loop {
            let members_before = self.scan.members.len();
            candidates.retain(|candidate| !self.is_classified(candidate.pid));
            for candidate in &candidates {
                if self.belongs_to_the_run(candidate) {
                    self.add_subtree(candidate.pid, Source::Snapshot(candidate));
                    self.stop_group_if_short_lived(candidate);
                }
            }
            if self.scan.members.len() == members_before {
                return candidates;
            }
        }
    }

    /// Records as spared the candidates that carry the run's mark, but are not members.
    fn spare_daemons(&mut self, candidates: Vec<Process>) {
        // A process can be in the list twice: from `started_since`, and then with a newer snapshot from
        // `revisit_previous_scan`. `spare` keeps the first that it gets, so this goes backwards.
        for candidate in candidates.into_iter().rev() {
            if candidate.is_marked {
                self.spare(candidate);
            }
        }
        self.scan.spared.sort_by_key(|process| (process.started, process.pid));
    }

    /// Adds a process and its descendants as members, depth first.
    fn add_subtree(&mut self, top: Pid, source: Source<'_>) {
        let mut stack = vec![(top, source)];
        while let Some((pid, source)) = stack.pop() {
            if self.is_classified(pid) {
                continue;
            }
            let process = match self.table.look_up(pid) {
                Some(process) if source.matches(&process) => process,
                _ => {
                    self.scan.member_vanished = true;
                    continue;
                }
            };
            if self.is_shared_broker(&process) {
                self.spare_broker(process);
                continue;
            }

            self.classified.insert(pid, Class::Member);
            self.scan.members.push(process);
            self.stop_member(&process);

            if process.is_alive() {
                // The stack reverses them again, so they are visited in the order listed.
                for child in self.table.children(pid).into_iter().rev() {
                    stack.push((child, Source::ChildOf(pid)));
                }
            }
        }
    }

    /// Sends SIGSTOP to a member if the policy says so, and notes whether a freeze must wait for it.
    fn stop_member(&mut self, process: &Process) {
        let policy = self.options.stop_policy;
        let may_be_running = matches!(process.state, ProcessState::Running | ProcessState::Unknown);
        // A keeper never forks, and must stay free to end its host's runs.
        if policy == StopPolicy::Nobody || !may_be_running || process.is_keeper {
            return;
        }

        let parent_runs = process.parent.is_some_and(|pid| self.scan.still_running.contains(&pid));
        if policy == StopPolicy::ParentsFirst && parent_runs {
            // A later scan stops this process, once its parent has stopped.
            self.scan.still_running.insert(process.pid);
            return;
        }

        // A freeze does not wait for what will never show as stopped: a process that we may not signal,
        // or one whose state is unknown.
        let was_signalled = self.table.signal(process, Signal::Stop);
        if was_signalled && process.state == ProcessState::Running {
            self.scan.still_running.insert(process.pid);
        }
    }

    /// Stops the process group of a new daemon that has already ended.
    ///
    /// A daemon that forks and exits over and over is always gone before a signal reaches it. Only a
    /// signal to its group catches it, since the kernel lets no fork get ahead of such a signal.
    fn stop_group_if_short_lived(&mut self, candidate: &Process) {
        let stops_daemons =
            self.options.stop_policy == StopPolicy::Everybody && self.options.reach == Reach::All;
        if !stops_daemons || !candidate.is_marked || self.previous.has_member(candidate) {
            return;
        }

        let current = self.table.look_up(candidate.pid);
        let has_ended = !current.is_some_and(|process| process.is_alive());
        if has_ended {
            self.table.stop_group_of(candidate);
        }
    }

    fn spare(&mut self, process: Process) {
        if self.is_classified(process.pid) {
            return;
        }
        self.classified.insert(process.pid, Class::Spared);
        if process.is_alive() {
            self.scan.spared.push(process);
        }
    }

    fn spare_broker(&mut self, broker: Process) {
        self.spare(broker);
        // Before its `exec`, a new broker looks like any other member. If the previous scan saw it then,
        // that scan may have stopped it, which would hold up every session that needs the broker.
        if self.options.stop_policy != StopPolicy::Nobody && self.previous.has_member(&broker) {
            self.table.signal(&broker, Signal::Continue);
        }
    }

    /// A new snapshot of a process, or `None` if the process is gone or already classified.
    fn refresh(&mut self, earlier: &Process) -> Option<Process> {
        if self.is_classified(earlier.pid) {
            return None;
        }
        let current = self.table.look_up(earlier.pid)?;
        if current.is_same_as(earlier) { Some(current) } else { None }
    }

    /// Whether a candidate is a member, given the members that have been found so far.
    fn belongs_to_the_run(&mut self, candidate: &Process) -> bool {
        let takes_daemons = self.options.reach == Reach::All;
        if candidate.is_marked && (takes_daemons || self.is_keeper_of_dead_host(candidate)) {
            return true;
        }

        let has_member_parent = candidate.parent.is_some_and(|parent| self.is_member(parent));
        let is_in_run_group = candidate.group.is_some_and(|group| self.is_run_group(group));
        let is_on_terminal = candidate.session.is_some() && candidate.session == self.roots.session;
        if has_member_parent || is_in_run_group || is_on_terminal {
            return true;
        }

        self.holds_run_pipes(candidate) && !self.table.belongs_to_a_server(candidate)
    }

    /// Whether a process is a keeper whose host has died.
    ///
    /// Such a keeper is busy ending that host's runs. Counting it as a member makes this run wait for
    /// it, and so not report as left running the processes that the keeper is about to end.
    fn is_keeper_of_dead_host(&mut self, process: &Process) -> bool {
        if !process.is_keeper {
            return false;
        }
        // The keeper's host was one of the run's processes, and so had the mark. A parent without the
        // mark, or one too old to be looked up, has therefore adopted the keeper, as init does.
        let parent = process.parent.and_then(|pid| self.table.look_up(pid));
        !parent.is_some_and(|parent| parent.is_marked)
    }

    /// Whether a process is a broker that has detached from the run.
    ///
    /// A broker that is still attached, as in `unwedge run -- unwedge broker`, is an ordinary member.
    fn is_shared_broker(&mut self, process: &Process) -> bool {
        let is_attached = self.roots.is_child(process)
            || self.roots.is_in_child_group(process)
            || self.holds_run_pipes(process);
        if is_attached {
            return false;
        }
        self.table.is_shared_broker(process.pid)
    }

    /// Whether a process group is the child's, or is led by another member.
    fn is_run_group(&self, group: Pid) -> bool {
        // Once the child's group has emptied, its id can pass to an unrelated group.
        let is_child_group = self.scan.group_exists && Some(group) == self.roots.group;
        is_child_group || self.is_member(group)
    }

    fn holds_run_pipes(&self, process: &Process) -> bool {
        self.roots.pipes.iter().any(|&pipe| process.outputs.contains(&Some(pipe)))
    }

    fn is_member(&self, pid: Pid) -> bool {
        self.classified.get(&pid) == Some(&Class::Member)
    }

    fn is_classified(&self, pid: Pid) -> bool {
        self.classified.contains_key(&pid)
    }
}
