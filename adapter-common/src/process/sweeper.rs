//! `Sweeper`: drives a run's containment and memory watch against the real system. All of it may
//! block.

use std::sync::Arc;

use rustix::process::{self, getpid};
use unwedge_core::Instant;
use unwedge_core::run::internal::{
    Account, Containment, MemoryWatch, Order, Pid, Pipe, Process, Processes, Roots, Signal, Since,
};

use super::child::Child;
use super::reaping::reap_orphan;
use super::system::{View, from_core, to_core};
use crate::clock::real_now;

/// What a sweeper is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Request {
    /// Look now, and go on looking until none is left.
    Watch,
    Order(Order),
    Resume,
}

/// What a sweeper knows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Findings {
    pub(super) busy: bool,
    pub(super) empty: bool,
    pub(super) over_memory: bool,
    pub(super) account: Account,
}

pub(super) struct Sweeper {
    containment: Containment,
    system: RealProcesses,
    /// Whether anyone waits for the run to be empty.
    watching: bool,
    /// The watch, and when it is due.
    memory: Option<(MemoryWatch, Instant)>,
    over_memory: bool,
}

impl Sweeper {
    pub(super) fn new(
        child: Arc<Child>,
        view: Box<dyn View>,
        roots: Roots,
        max_memory: Option<u64>,
    ) -> Self {
        Self {
            containment: Containment::new(roots),
            system: RealProcesses { child, view },
            watching: false,
            memory: max_memory.map(|limit| (MemoryWatch::new(limit), Instant::ZERO)),
            over_memory: false,
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.containment.is_busy()
    }

    /// Takes a request. It must not be busy.
    pub(super) fn take(&mut self, request: Request) {
        self.watching |= !matches!(request, Request::Resume | Request::Order(Order::Pause));
        match request {
            Request::Watch => self.containment.hurry(real_now()),
            Request::Order(order) => self.containment.order(real_now(), order),
            Request::Resume => self.containment.resume(real_now(), &mut self.system),
        }
    }

    /// Does what is due, and tells when more is.
    pub(super) fn turn(&mut self) -> Option<Instant> {
        let now = real_now();
        if self.due().is_some_and(|due| now >= due) {
            self.containment.step(now, &mut self.system);
        }
        if let Some((watch, due)) = self.memory.as_mut().filter(|(_, due)| now >= *due) {
            let pids = || self.containment.alive().filter_map(|process| from_core(process.pid));
            self.over_memory |=
                watch.check(|how| pids().map(|pid| self.system.view.memory(pid, how)).sum());
            *due = watch.next_check(now, real_now());
        }
        self.due()
    }

    pub(super) fn findings(&self) -> Findings {
        let Self { containment, over_memory, .. } = self;
        let (busy, empty) = (containment.is_busy(), containment.is_empty());
        Findings { busy, empty, over_memory: *over_memory, account: containment.account() }
    }

    fn due(&self) -> Option<Instant> {
        let step = self.containment.poll_timeout()?;
        let step = (self.watching || self.containment.is_active()).then_some(step);
        step.into_iter().chain(self.memory.as_ref().map(|(_, due)| *due)).min()
    }
}

struct RealProcesses {
    child: Arc<Child>,
    view: Box<dyn View>,
}

impl Processes for RealProcesses {
    fn child(&mut self) -> Option<Pid> {
        (!self.child.reap()).then(|| to_core(self.child.pid()))
    }

    fn look_up(&mut self, pid: Pid) -> Option<Process> {
        let pid = from_core(pid)?;
        let process = self.view.look_up(pid)?;
        // A host that is PID 1 adopts the run's orphans, and may not know that it must reap them.
        let adopted =
            !process.is_alive() && process.parent.is_none_or(|it| it == to_core(getpid()));
        (!(adopted && reap_orphan(pid))).then_some(process)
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

    fn supervised_pipes(&mut self, pid: Pid) -> Vec<Pipe> {
        from_core(pid).map(|pid| self.view.supervised_pipes(pid)).unwrap_or_default()
    }

    fn command(&mut self, pid: Pid) -> String {
        from_core(pid)
            .and_then(|pid| self.view.command(pid))
            .unwrap_or_else(|| format!("pid {}", pid.0))
    }

    fn signal(&mut self, process: &Process, signal: Signal) -> bool {
        if process.started.is_none() && process.pid == to_core(self.child.pid()) {
            return self.child.signal(native(signal));
        }
        self.view.signal(process, native(signal))
    }

    fn signal_group(&mut self, signal: Option<Signal>) -> bool {
        self.child.signal_group(signal.map(native))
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
