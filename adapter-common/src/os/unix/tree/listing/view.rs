//! [`ListingView`]: finds a run's processes in the list of all.
//!
//! A process is marked if it has the run's [tag](super::tag), if a marked process has started it, or if it has the mark
//! in its variables. Each of those can be lost, but a daemon seldom loses all three.

use std::collections::BTreeSet;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use unwedge_core::run::internal::{Measure, Process, Since, is_broker_command};

use super::search::{self, Found};
use super::{Invocation, UniqueIds, reader};
use crate::os::unix::tree::Origin;
use crate::os::unix::tree::outsiders::{self, Ancestor};
use crate::os::unix::tree::pids::{from_core, look_up_basic};
use crate::os::unix::tree::system::ProcessView;
use crate::process::environment::SHARED_BROKER;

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

    /// The process as this run sees it.
    fn judge(&mut self, found: &Found) -> Process {
        let is_known =
            |ids: UniqueIds| self.marked.contains(&ids.own) || self.marked.contains(&ids.parent);
        let is_marked = found.ids.is_some_and(is_known) || self.carries_mark(found);
        if is_marked && let Some(ids) = found.ids {
            self.marked.insert(ids.own);
        }
        Process { is_marked, ..found.process }
    }

    fn carries_mark(&self, found: &Found) -> bool {
        if found.tags.have(self.origin.mark) {
            return true;
        }
        // A server such as `tmux` may give the variables of one of the run's processes to its own worker.
        found.has_in_its_variables(self.origin.mark) && !self.belongs_to_a_server(&found.process)
    }
}

impl ProcessView for ListingView {
    fn look_up(&mut self, pid: Pid) -> Option<Process> {
        if !self.has_list {
            return look_up_basic(pid);
        }
        Some(self.judge(&Found::at(pid, self.origin.start.ticks)?))
    }

    /// The system lists no children, so each scan goes back to the run's start.
    fn started_since(&mut self, _since: Since) -> Vec<Process> {
        let min_start = self.origin.start.ticks;
        let result = search::started_since(min_start);
        self.has_list = result.has_list;
        self.sees_all = result.is_complete;

        let is_recent = |found: &&Found| found.process.started.is_none_or(|at| at >= min_start);
        result.found.iter().filter(is_recent).map(|found| self.judge(found)).collect()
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
        let was_signalled = is_same && reader::signal(pid, signal);
        // On macOS, SIGTERM can end a process even while it is stopped. If that one leads a group in which
        // another is still stopped, the kernel sends the group SIGHUP, and nobody gets to clean up. Children
        // are signalled before their parents, so with this none is still stopped by then.
        if was_signalled && signal == Signal::TERM {
            reader::signal(pid, Signal::CONT);
        }
        was_signalled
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
