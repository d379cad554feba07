//! The `View` trait on Linux: what one run learns from `/proc`.

use std::iter::successors;

use rustix::process::{Pid, PidfdFlags, Signal, getpid, pidfd_open, pidfd_send_signal};
use unwedge_core::run::internal::{self as core, Measure, Pipe, Process, Since};

use super::procfs::{self, Stat};
use super::scan::{self, Mark, Start};
use super::{brokers, memory};
use crate::process::system::{View, from_core, signal_pid, to_core};
use crate::sys;

/// The most ancestors that are followed. They are not read in one instant, so they could loop.
const MAX_DEPTH: usize = 4096;

pub(super) struct ProcView {
    start: Start,
    child: Pid,
    scanned_to: Option<Mark>,
    /// Whether `/proc` showed our pid namespace at the last scan. If not, nothing in it is read.
    has_proc: bool,
    sees_all: bool,
}

impl ProcView {
    pub(super) fn new(start: Start, child: Pid) -> Self {
        Self { start, child, scanned_to: None, has_proc: false, sees_all: false }
    }
}

impl View for ProcView {
    fn look_up(&mut self, pid: Pid) -> Option<Process> {
        match self.has_proc {
            true => procfs::look_up(pid, self.start.ticks),
            false => procfs::look_up_hidden(pid),
        }
    }

    fn children(&mut self, pid: Pid) -> Vec<core::Pid> {
        self.has_proc.then(|| procfs::children(pid)).into_iter().flatten().map(to_core).collect()
    }

    fn scan(&mut self, since: Since) -> Vec<Process> {
        (self.has_proc, self.sees_all) = (procfs::is_ours(), false);
        if !self.has_proc {
            return Vec::new();
        }
        let goes_on = since == Since::LastScan && *procfs::LISTS_CHILDREN;
        let from = self.scanned_to.filter(|_| goes_on).or(self.start.mark(self.child));
        let scan = scan::shared(from, self.start.ticks);
        self.scanned_to = scan.end.or(from);
        // Under `hidepid`, init is hidden too.
        self.sees_all = scan.complete && Stat::of(Pid::INIT).is_some();
        scan.since(from, self.start.ticks)
    }

    fn sees_all(&self) -> bool {
        self.sees_all
    }

    /// Only the host or an ancestor of it can adopt the run's orphans.
    fn belongs_to_a_server(&self, process: &Process) -> bool {
        let ancestry = |pid| successors(pid, |&pid| procfs::parent_of(pid)).take(MAX_DEPTH);
        let adopters = Vec::from_iter(ancestry(Some(getpid())).chain([Pid::INIT]));
        let is_older = |pid| Stat::of(pid).is_some_and(|stat| stat.started < self.start.ticks);
        let mut ancestors = ancestry(process.parent.and_then(from_core));
        let first = ancestors.find(|&pid| adopters.contains(&pid) || is_older(pid));
        first.is_some_and(|first| !adopters.contains(&first))
    }

    fn is_shared_broker(&self, pid: Pid) -> bool {
        let sessions = [Some(self.child), sys::session_of(getpid())];
        self.has_proc && !sessions.contains(&sys::session_of(pid)) && brokers::is_broker(pid)
    }

    fn supervised_pipes(&self, pid: Pid) -> Vec<Pipe> {
        procfs::supervised_pipes(pid)
    }

    fn command(&self, pid: Pid) -> Option<String> {
        self.has_proc.then(|| procfs::command(pid)).flatten()
    }

    fn signal(&self, process: &Process, signal: Signal) -> bool {
        let is_other = |pid: &Pid| !pid.is_init() && *pid != getpid();
        let Some(pid) = from_core(process.pid).filter(is_other) else { return false };
        // Check after opening, so that the descriptor is known to be the process's. With none to
        // spare, the start time cannot be read either, and it was seen only a moment ago.
        let pidfd = pidfd_open(pid, PidfdFlags::empty());
        let started = Stat::of(pid).map(|stat| stat.started);
        process.is(&Process { started, ..*process })
            && match pidfd {
                Ok(pidfd) => pidfd_send_signal(pidfd, signal).is_ok(),
                Err(rustix::io::Errno::SRCH) => false,
                Err(_) => signal_pid(pid, signal),
            }
    }

    fn memory(&self, pid: Pid, how: Measure) -> u64 {
        memory::of(pid, how)
    }
}
