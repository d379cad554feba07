//! [`LinuxView`]: what one run learns from `/proc`, and how it signals the processes that it finds.

use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use unwedge_core::run::internal::{Measure, Process, Since, is_broker_command};

use super::limits::{self, Carrier, Evidence, MarkLimits};
use super::pid_order::Position;
use super::search::{Query, shared_search};
use super::stat::Stat;
use super::{memory, procfs, snapshot};
use crate::os::sys;
use crate::os::tree::Mark;
use crate::os::unix::tree::Origin;
use crate::os::unix::tree::outsiders::{self, Ancestor};
use crate::os::unix::tree::pids::{from_core, may_signal, signal_pid};
use crate::os::unix::tree::system::ProcessView;
use crate::process::environment::SHARED_BROKER;

/// One run's view of `/proc`.
///
/// All fields but `origin` are set by `started_since`, which each scan calls before it looks up any
/// process. Until then, the view acts as if there were no `/proc`.
pub(super) struct LinuxView {
    origin: Origin,
    /// The limit in which this host puts its marks.
    carrier: Option<Carrier>,
    /// The position up to which searches have covered all pids.
    searched_to: Option<Position>,
    /// Whether `/proc` shows our pid namespace. If not, nothing in it is read.
    has_proc: bool,
    /// Whether the latest search could see every process.
    sees_all: bool,
}

impl LinuxView {
    pub(super) fn new(origin: Origin) -> Self {
        Self { origin, carrier: None, searched_to: None, has_proc: false, sees_all: false }
    }

    /// Whether a process with these limits carries the run's mark.
    fn is_marked(&self, process: &Process, limits: MarkLimits) -> bool {
        match limits.evidence(self.origin.mark, self.carrier) {
            Evidence::Marked => true,
            Evidence::Unmarked => false,
            // Unlike limits, variables get copied: a server such as `tmux` may give the variables of
            // one of the run's processes to a worker of its own.
            Evidence::Inconclusive => {
                self.has_mark_in_variable(process) && !self.belongs_to_a_server(process)
            }
        }
    }

    fn has_mark_in_variable(&self, process: &Process) -> bool {
        let Some(pid) = from_core(process.pid) else { return false };
        let Some(marks) = procfs::variable(pid, Mark::VARIABLE) else { return false };
        self.origin.mark.is_listed_in(&marks)
    }

    /// The position from which to search.
    fn search_start(&self, since: Since) -> Option<Position> {
        // If the kernel lists no children, a scan can find a member's older children only by a search.
        if since == Since::LastScan && self.searched_to.is_some() && procfs::lists_children() {
            self.searched_to
        } else {
            Position::before_child(self.origin)
        }
    }
}

impl ProcessView for LinuxView {
    fn look_up(&mut self, pid: Pid) -> Option<Process> {
        if !self.has_proc {
            return snapshot::look_up_without_proc(pid);
        }
        let mut process = snapshot::look_up(pid, self.origin.start.ticks)?;
        process.is_marked = self.is_marked(&process, MarkLimits::of(pid));
        Some(process)
    }

    fn children(&mut self, pid: Pid) -> Vec<Pid> {
        if self.has_proc { procfs::children(pid) } else { Vec::new() }
    }

    fn started_since(&mut self, since: Since) -> Vec<Process> {
        self.has_proc = procfs::shows_our_namespace();
        if !self.has_proc {
            self.sees_all = false;
            return Vec::new();
        }

        let query =
            Query { after: self.search_start(since), min_start_ticks: self.origin.start.ticks };
        let result = shared_search(query);
        // If this search cannot tell how far it got, the next one starts from the same position again.
        self.searched_to = result.end.or(query.after);
        self.sees_all = result.is_complete && (result.probed_each_pid || proc_hides_nothing());
        self.carrier = Carrier::of_this_host();

        let mut processes = Vec::new();
        for found in result.matching(query) {
            let is_marked = self.is_marked(&found.process, found.limits);
            processes.push(Process { is_marked, ..found.process });
        }
        processes
    }

    fn sees_all(&self) -> bool {
        self.sees_all
    }

    fn belongs_to_a_server(&self, process: &Process) -> bool {
        outsiders::belongs_to_a_server(process, self.origin, |pid| {
            let stat = Stat::of(pid)?;
            Some(Ancestor { parent: stat.parent, started: Some(stat.started) })
        })
    }

    fn is_shared_broker(&self, pid: Pid) -> bool {
        if !outsiders::has_left_session(pid, self.origin) || !self.has_proc {
            return false;
        }
        // A client that starts a broker sets the variable, whatever the broker's command is.
        is_broker_command(&procfs::arguments(pid))
            || procfs::variable(pid, SHARED_BROKER).is_some_and(|value| value == "1")
    }

    fn arguments(&self, pid: Pid) -> Vec<String> {
        if self.has_proc { procfs::arguments_or_name(pid) } else { Vec::new() }
    }

    fn signal(&self, process: &Process, signal: Signal) -> bool {
        let Some(pid) = from_core(process.pid) else { return false };
        if !may_signal(pid) {
            return false;
        }

        // The start time is checked after the pidfd is opened, which proves that the pidfd refers to
        // the right process. If we are out of descriptors, both steps fail. The pid is then trusted,
        // as the process was seen only a moment ago.
        let pidfd = pidfd_open(pid, PidfdFlags::empty());
        let stat = if self.has_proc { Stat::of(pid) } else { None };
        if let Some(stat) = &stat
            && process.started.is_some_and(|started| started != stat.started)
        {
            return false;
        }

        if signal == Signal::TERM {
            let is_first_sigterm = limits::record_first_sigterm(pid);
            if !is_first_sigterm {
                // A run around or inside ours has already sent it, so the process counts as signalled.
                return true;
            }
            // A running process takes a signal on its main thread if it can. But the freeze has stopped
            // this one, so it would take it on whichever thread wakes first. Python runs handlers only on
            // its main thread, which would then sleep on in its system call. So that thread is aimed at.
            let has_several_threads = stat.is_some_and(|stat| stat.threads > 1);
            if has_several_threads && procfs::main_thread_accepts(pid, signal) {
                return sys::signal_main_thread(pid, signal);
            }
        }

        match pidfd {
            Ok(pidfd) => pidfd_send_signal(pidfd, signal).is_ok(),
            Err(Errno::SRCH) => false,
            // We are out of descriptors, or the kernel has no pidfds.
            Err(_) => signal_pid(pid, signal),
        }
    }

    fn cpu_time(&self, processes: &[Process]) -> Option<Duration> {
        let stats = processes.iter().filter_map(|process| Stat::of(from_core(process.pid)?));
        let ticks = stats.map(|stat| stat.cpu_ticks).reduce(u64::saturating_add)?;
        Some(procfs::ticks_to_time(ticks))
    }

    fn memory(&self, processes: &[Process], measure: Measure) -> u64 {
        memory::measure(processes, measure)
    }
}

/// Whether `/proc` lists every process. If its mount option `hidepid` hides other users' processes from
/// us, it hides init too.
fn proc_hides_nothing() -> bool {
    Stat::of(Pid::INIT).is_some()
}
