//! [`ListingView`]: finds a run's processes in the list of all.
//!
//! A process is marked if it has the run's [tag], if a marked process has started it, or if it has the mark
//! in its variables. Each of those can be lost, but a daemon seldom loses all three.

use std::collections::BTreeSet;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use unwedge_core::run::internal::{Measure, Process, Since, is_broker_command};

use super::{Invocation, look_up, reader, tag};
use crate::os::tree::Mark;
use crate::os::unix::tree::Origin;
use crate::os::unix::tree::outsiders::{self, Ancestor};
use crate::os::unix::tree::pids::{from_core, look_up_basic, signal_pid};
use crate::os::unix::tree::system::ProcessView;
use crate::process::environment::SHARED_BROKER;

/// The most times that one scan lists the processes, a generous guess. Without a limit, it would never end on
/// a machine that forks faster than that.
const MAX_PASSES: usize = 64;

pub(super) struct ListingView {
    origin: Origin,
    /// The unique ids of the marked processes that have been seen, even those that have ended since.
    marked: BTreeSet<u64>,
    /// Whether the system has given the latest list.
    has_list: bool,
    /// Whether the latest scan has caught up with the newest process.
    sees_all: bool,
}

impl ListingView {
    pub(super) fn new(origin: Origin) -> Self {
        let marked = origin.child_unique_id.into_iter().collect();
        Self { origin, marked, has_list: false, sees_all: false }
    }

    fn is_marked(&mut self, pid: Pid, process: &Process) -> bool {
        let ids = reader::unique_ids(pid);
        let is_known = ids
            .is_some_and(|ids| self.marked.contains(&ids.own) || self.marked.contains(&ids.parent));
        let is_marked = is_known || self.carries_mark(pid, process);
        if is_marked && let Some(ids) = ids {
            self.marked.insert(ids.own);
        }
        is_marked
    }

    fn carries_mark(&self, pid: Pid, process: &Process) -> bool {
        let is_another_users = process.started.is_none();
        if is_another_users {
            return false;
        }
        if tag::has(pid, self.origin.mark) {
            return true;
        }
        // A server such as `tmux` may give the variables of one of the run's processes to its own worker.
        let invocation = Invocation::of(pid);
        let marks = invocation.variable(Mark::VARIABLE);
        marks.is_some_and(|marks| self.origin.mark.is_listed_in(marks))
            && !self.belongs_to_a_server(process)
    }
}

impl ProcessView for ListingView {
    fn look_up(&mut self, pid: Pid) -> Option<Process> {
        if !self.has_list {
            return look_up_basic(pid);
        }
        let process = look_up(pid, self.origin.start.ticks)?;
        Some(Process { is_marked: self.is_marked(pid, &process), ..process })
    }

    /// The system lists no children, so each scan goes back to the run's start. If a process forks and exits
    /// meanwhile, a later pass finds its child.
    fn started_since(&mut self, _since: Since) -> Vec<Process> {
        let mut seen = BTreeSet::new();
        let mut found = Vec::new();
        self.has_list = false;
        self.sees_all = false;
        for _ in 0..MAX_PASSES {
            let Ok(mut pids) = reader::all_pids() else { break };
            self.has_list = true;
            pids.retain(|pid| seen.insert(pid.as_raw_pid()));
            if pids.is_empty() {
                self.sees_all = true;
                break;
            }
            // Newer processes mostly have higher pids, and may be gone soonest.
            pids.sort_by_key(|pid| std::cmp::Reverse(pid.as_raw_pid()));
            found.extend(pids.into_iter().filter_map(|pid| look_up(pid, self.origin.start.ticks)));
        }

        // Parents come first, so that they pass the mark on, and so that a freeze stops them first.
        found.sort_by_key(|process| (process.started, process.pid));
        for process in &mut found {
            process.is_marked =
                from_core(process.pid).is_some_and(|pid| self.is_marked(pid, process));
        }
        found
    }

    fn sees_all(&self) -> bool {
        self.sees_all
    }

    fn belongs_to_a_server(&self, process: &Process) -> bool {
        outsiders::belongs_to_a_server(process, self.origin, |pid| {
            let started = reader::usage(pid).map(|usage| usage.started);
            Some(Ancestor { parent: reader::entry(pid)?.parent, started })
        })
    }

    fn is_shared_broker(&self, pid: Pid) -> bool {
        if !outsiders::has_left_session(pid, self.origin) {
            return false;
        }
        let invocation = Invocation::of(pid);
        is_broker_command(&invocation.arguments)
            || invocation.variable(SHARED_BROKER).is_some_and(|value| value == "1")
    }

    fn arguments(&self, pid: Pid) -> Vec<String> {
        Invocation::of(pid).arguments
    }

    fn signal(&self, process: &Process, signal: Signal) -> bool {
        let Some(pid) = from_core(process.pid) else { return false };
        let is_same = reader::usage(pid).map(|usage| usage.started) == process.started;
        is_same && signal_pid(pid, signal)
    }

    fn cpu_time(&self, processes: &[Process]) -> Option<Duration> {
        let usages = processes.iter().filter_map(|process| reader::usage(from_core(process.pid)?));
        usages
            .map(|usage| usage.cpu_time + usage.children_cpu_time)
            .reduce(Duration::saturating_add)
    }

    /// The system has one measure, which charges a shared page to one process.
    fn memory(&self, processes: &[Process], _measure: Measure) -> u64 {
        processes.iter().filter_map(|process| from_core(process.pid)).map(reader::memory).sum()
    }
}
