//! The `View` trait on Linux: what one run learns from `/proc`.

use std::iter::successors;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Signal, child_subreaper, getpid, pidfd_open, pidfd_send_signal,
};
use unwedge_core::run::internal::{self as core, Measure, Process, Since};

use super::limits::{self, Carrier, Evidence, Limits};
use super::procfs::{self, Stat};
use super::scan::{self, Position};
use super::{brokers, memory};
use crate::os::sys;
use crate::os::tree::mark::Mark;
use crate::os::tree::system::{Origin, View, from_core, signal_pid, to_core};

/// The most ancestors that are followed. They are not read in one instant, so they could loop.
const MAX_DEPTH: usize = 4096;

pub(super) struct ProcView {
    origin: Origin,
    /// As of the last scan.
    carrier: Option<Carrier>,
    scanned_to: Option<Position>,
    /// Whether `/proc` showed our pid namespace at the last scan. If not, nothing in it is read.
    has_proc: bool,
    sees_all: bool,
}

impl ProcView {
    pub(super) fn new(origin: Origin) -> Self {
        Self { origin, carrier: None, scanned_to: None, has_proc: false, sees_all: false }
    }

    /// Tells a process whether it has this run's mark.
    fn with_mark(&self, process: Process, limits: Limits) -> Process {
        let Some(pid) = from_core(process.pid) else { return process };
        let is_marked = match limits.evidence(pid, self.origin.mark, self.carrier) {
            Evidence::For => true,
            Evidence::Against => false,
            // Unlike limits, variables get copied, as by a server for its workers.
            Evidence::None => self.has_variable(pid) && !self.belongs_to_a_server(&process),
        };
        Process { is_marked, ..process }
    }

    fn has_variable(&self, pid: Pid) -> bool {
        procfs::variable(pid, Mark::VARIABLE).is_some_and(|value| self.origin.mark.is_in(&value))
    }
}

impl View for ProcView {
    fn look_up(&mut self, pid: Pid) -> Option<Process> {
        if !self.has_proc {
            return procfs::look_up_hidden(pid);
        }
        let process = procfs::look_up(pid, self.origin.start.ticks)?;
        Some(self.with_mark(process, Limits::of(pid)))
    }

    fn children(&mut self, pid: Pid) -> Vec<core::Pid> {
        if !self.has_proc {
            return Vec::new();
        }
        procfs::children(pid).into_iter().map(to_core).collect()
    }

    fn scan(&mut self, since: Since) -> Vec<Process> {
        self.has_proc = procfs::is_ours();
        self.sees_all = false;
        if !self.has_proc {
            return Vec::new();
        }
        let from = match self.scanned_to {
            Some(end) if since == Since::LastScan && procfs::lists_children() => Some(end),
            _ => Position::before(self.origin),
        };
        let ticks = self.origin.start.ticks;
        let scan = scan::shared(from, ticks);
        self.scanned_to = scan.end.or(from);
        // Under `hidepid`, init is hidden too.
        self.sees_all = scan.complete && (scan.tried_each_pid || Stat::of(Pid::INIT).is_some());
        self.carrier = Carrier::of_this_host();
        let found = scan.since(from, ticks).into_iter();
        found.map(|(process, limits)| self.with_mark(process, limits)).collect()
    }

    fn sees_all(&self) -> bool {
        self.sees_all
    }

    /// Only an ancestor of the host can adopt the run's orphans, or a host that is a subreaper.
    fn belongs_to_a_server(&self, process: &Process) -> bool {
        let ancestry = |pid| successors(pid, |&pid| procfs::parent_of(pid)).take(MAX_DEPTH);
        let host = getpid();
        let host_adopts = host.is_init() || child_subreaper().is_ok_and(|flag| flag.is_some());
        let mut adopters: Vec<Pid> = ancestry(procfs::parent_of(host)).collect();
        adopters.push(Pid::INIT);
        for ancestor in ancestry(process.parent.and_then(from_core)) {
            if ancestor == host {
                return !host_adopts;
            }
            if adopters.contains(&ancestor) {
                return false;
            }
            if Some(ancestor) == self.origin.child {
                return false;
            }
            if Stat::of(ancestor).is_some_and(|stat| stat.started < self.origin.start.ticks) {
                return true;
            }
        }
        false
    }

    fn is_shared_broker(&self, pid: Pid) -> bool {
        let session = sys::session_of(pid);
        let has_left = session.is_some()
            && session != self.origin.child
            && session != sys::session_of(getpid());
        self.has_proc && has_left && brokers::is_broker(pid)
    }

    fn arguments(&self, pid: Pid) -> Vec<String> {
        if !self.has_proc {
            return Vec::new();
        }
        let arguments = procfs::arguments(pid);
        // They are missing in the midst of an `exec`.
        if arguments.is_empty() { procfs::name(pid).into_iter().collect() } else { arguments }
    }

    fn signal(&self, process: &Process, signal: Signal) -> bool {
        let is_other = |pid: &Pid| !pid.is_init() && *pid != getpid();
        let Some(pid) = from_core(process.pid).filter(is_other) else { return false };
        // Check after opening, so that the descriptor is known to be the process's. With none to
        // spare, the start time cannot be read either, and it was seen only a moment ago.
        let pidfd = pidfd_open(pid, PidfdFlags::empty());
        let stat = if self.has_proc { Stat::of(pid) } else { None };
        let started = stat.as_ref().map(|stat| stat.started);
        if !process.is(&Process { started, ..*process }) {
            return false;
        }
        if signal == Signal::TERM {
            if !limits::claim_sigterm(pid) {
                return true;
            }
            // A process that runs takes a signal on its main thread if it can, and Python's handlers
            // rely on that. One that is stopped takes it on whichever thread wakes first.
            if stat.is_some_and(|stat| stat.threads > 1) && procfs::main_thread_takes(pid, signal) {
                return sys::signal_main_thread(pid, signal);
            }
        }
        match pidfd {
            Ok(pidfd) => pidfd_send_signal(pidfd, signal).is_ok(),
            Err(Errno::SRCH) => false,
            Err(_) => signal_pid(pid, signal),
        }
    }

    fn cpu_time(&self, processes: &[Process]) -> Option<Duration> {
        let stats = processes.iter().filter_map(|process| Stat::of(from_core(process.pid)?));
        let ticks = stats.map(|stat| stat.cpu_ticks).reduce(u64::saturating_add)?;
        let rate = rustix::param::clock_ticks_per_second();
        Some(Duration::from_millis(ticks.saturating_mul(1000) / rate))
    }

    fn memory(&self, processes: &[Process], how: Measure) -> u64 {
        memory::of(processes, how)
    }
}
