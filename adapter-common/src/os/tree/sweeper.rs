//! `Sweeper`: drives a run's containment and memory watch against the real system. All of it may
//! block. The host and its keeper both end a tree with this.

use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{self, getpid};
use unwedge_core::Instant;
use unwedge_core::run::Reach;
use unwedge_core::run::internal::{
    Account, Containment, MemoryWatch, Order, Pid, Process, Processes, Roots, Signal, Since,
};

use super::child::Child;
use super::handoff::{Request, Status, Worker};
use super::keeper::Record;
use super::reaping::reap_orphan;
use crate::clock::real_now;
use crate::os::sys;
use crate::os::tree::system::{Origin, System, View, from_core, opaque, signal_pid, to_core};

/// The process that a run began with, and its group.
pub(super) enum Leader {
    /// In the host, while the run lasts.
    Child(Arc<Child>),
    /// Later, when only numbers are left. Each is forgotten once it is seen to be unused.
    Numbers { child: Option<process::Pid>, group: Option<process::Pid> },
}

pub(super) struct Sweeper {
    containment: Containment,
    processes: RealProcesses,
    /// Whether anyone waits for the run to be empty.
    watching: bool,
    /// The watch, and when it is due.
    memory: Option<(MemoryWatch, Instant)>,
    over_memory: bool,
}

impl Sweeper {
    pub(super) fn new(
        system: &'static dyn System,
        origin: Origin,
        leader: Leader,
        roots: Roots,
        reach: Reach,
    ) -> Self {
        Self {
            containment: Containment::new(roots, reach),
            processes: RealProcesses { system, origin, leader, view: system.view(origin) },
            watching: false,
            memory: None,
            over_memory: false,
        }
    }

    /// For whoever has only the run's record, and not its child.
    pub(super) fn of_record(record: Record) -> Self {
        let mut child = record.origin.child;
        let mut group = child;
        if record.is_reaped {
            // Its number is not handed out again while its group has members. So if a process has that
            // number, the group is a stranger's.
            group.take_if(|pid| opaque(*pid).is_some());
            child = None;
        }
        let leader = Leader::Numbers { child, group };
        Self::new(record.system.get(), record.origin, leader, record.roots(group), record.reach)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.containment.is_empty()
    }

    /// Sends SIGTERM, and SIGKILL to what outlasts the grace. It blocks.
    pub(super) fn end(&mut self, grace: Duration, time_to_die: Duration) {
        Self::order_all(std::slice::from_mut(self), Order::Terminate, grace);
        if !self.is_empty() {
            Self::order_all(std::slice::from_mut(self), Order::Kill, time_to_die);
        }
    }

    pub(super) fn limit_memory(&mut self, bytes: u64) {
        self.memory = Some((MemoryWatch::new(bytes), Instant::ZERO));
    }

    /// Stops the child's group at once, ahead of an order.
    pub(super) fn stop_group(&mut self) {
        self.processes.signal_group(Some(Signal::Stop));
    }

    /// Carries out an order for all these trees, on this thread. It then waits up to `patience` for
    /// them to be empty.
    pub(super) fn order_all(sweepers: &mut [Self], order: Order, patience: Duration) {
        for sweeper in &mut *sweepers {
            sweeper.watching = true;
            sweeper.containment.order(real_now(), order);
        }
        let mut until = None;
        loop {
            let Some(due) = sweepers.iter_mut().filter_map(Self::turn).min() else { return };
            let now = real_now();
            if sweepers.iter().all(|sweeper| !sweeper.containment.is_busy())
                && now >= *until.get_or_insert(now + patience)
            {
                return;
            }
            std::thread::sleep(due.min(until.unwrap_or(due)).duration_since(now));
        }
    }

    fn due(&self) -> Option<Instant> {
        let step = self.containment.poll_timeout()?;
        let needs_steps = self.watching || self.containment.is_active();
        match self.memory {
            Some((_, measure)) if needs_steps => Some(step.min(measure)),
            Some((_, measure)) => Some(measure),
            None if needs_steps => Some(step),
            None => None,
        }
    }
}

impl Worker for Sweeper {
    fn take(&mut self, request: Request, reach: Reach) {
        self.containment.set_reach(reach);
        self.watching |= !matches!(request, Request::Resume | Request::Order(Order::Pause));
        match request {
            Request::Watch => self.containment.hurry(real_now()),
            Request::Order(order) => self.containment.order(real_now(), order),
            Request::Resume => self.containment.resume(real_now(), &mut self.processes),
        }
    }

    fn turn(&mut self) -> Option<Instant> {
        let now = real_now();
        if self.due().is_some_and(|due| now >= due) {
            self.containment.step(now, &mut self.processes);
        }
        if let Some((watch, due)) = &mut self.memory
            && now >= *due
        {
            let alive: Vec<Process> = self.containment.alive().copied().collect();
            self.over_memory |= watch.check(|how| self.processes.view.memory(&alive, how));
            *due = watch.next_check(now, real_now());
        }
        self.due()
    }

    fn status(&self) -> Status {
        Status {
            busy: self.containment.is_busy(),
            empty: self.containment.is_empty(),
            over_memory: self.over_memory,
        }
    }

    fn account(&self) -> Account {
        self.containment.account()
    }
}

struct RealProcesses {
    system: &'static dyn System,
    origin: Origin,
    leader: Leader,
    view: Box<dyn View>,
}

impl Processes for RealProcesses {
    fn child(&mut self) -> Option<Pid> {
        match &mut self.leader {
            Leader::Child(child) if child.reap() => None,
            Leader::Child(child) => Some(to_core(child.pid())),
            Leader::Numbers { child, .. } => {
                child.take_if(|pid| opaque(*pid).is_none());
                child.map(to_core)
            }
        }
    }

    fn look_up(&mut self, pid: Pid) -> Option<Process> {
        let pid = from_core(pid)?;
        let process = self.view.look_up(pid)?;
        // A host that is PID 1 adopts the run's orphans, and may not know that it must reap them.
        let may_be_ours = process.parent.is_none_or(|parent| parent == to_core(getpid()));
        if !process.is_alive() && may_be_ours && !sys::is_keeper() && reap_orphan(pid) {
            return None;
        }
        Some(process)
    }

    fn children(&mut self, pid: Pid) -> Vec<Pid> {
        from_core(pid).map(|pid| self.view.children(pid)).unwrap_or_default()
    }

    fn scan(&mut self, since: Since) -> Vec<Process> {
        self.view.scan(since)
    }

    fn sees_all(&mut self) -> bool {
        self.view.sees_all()
    }

    fn belongs_to_a_server(&mut self, process: &Process) -> bool {
        self.view.belongs_to_a_server(process)
    }

    fn is_shared_broker(&mut self, pid: Pid) -> bool {
        from_core(pid).is_some_and(|pid| self.view.is_shared_broker(pid))
    }

    fn arguments(&mut self, pid: Pid) -> Vec<String> {
        from_core(pid).map(|pid| self.view.arguments(pid)).unwrap_or_default()
    }

    fn signal(&mut self, process: &Process, signal: Signal) -> bool {
        // With no start time to check, only the leader knows whether the pid is still the child's.
        let pid = from_core(process.pid).filter(|_| process.started.is_none());
        match &self.leader {
            Leader::Child(child) if Some(child.pid()) == pid => child.signal(native(signal)),
            Leader::Numbers { child: Some(child), .. } if Some(*child) == pid => {
                signal_pid(*child, native(signal))
            }
            _ => self.view.signal(process, native(signal)),
        }
    }

    fn stop_group_of(&mut self, process: &Process) {
        if !process.is_keeper
            && let Some(session) = process.session.and_then(from_core)
            && Some(session) != self.origin.session
            && let Some(group) = process.group.and_then(from_core)
        {
            // It fails if the group has emptied, which is as good.
            let _ = self.system.signal_group(group, None, Some(process::Signal::STOP));
        }
    }

    fn signal_group(&mut self, signal: Option<Signal>) -> bool {
        let signal = signal.map(native);
        match &mut self.leader {
            Leader::Child(child) => child.signal_group(signal),
            Leader::Numbers { group, .. } => {
                group.take_if(|group| {
                    self.system.signal_group(*group, None, signal) == Err(Errno::SRCH)
                });
                group.is_some()
            }
        }
    }
}

fn native(signal: Signal) -> process::Signal {
    match signal {
        Signal::Stop => process::Signal::STOP,
        Signal::Continue => process::Signal::CONT,
        Signal::Terminate => process::Signal::TERM,
        Signal::Kill => process::Signal::KILL,
    }
}
