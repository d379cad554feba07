//! [`SystemTable`]: the core's `ProcessTable`, on the real system.
//!
//! Most methods go straight to the system's [`ProcessView`]. This module adds what is the same on
//! every Unix: signalling the child and its group only until their ids are known to be free for reuse,
//! and reaping the run's orphans if they have become the host's children.

use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, getpid};
use unwedge_core::run::internal::{self as core, Measure, Process, ProcessTable, Since};

use super::System;
use super::child::Child;
use super::pids::{from_core, look_up_basic, signal_pid, to_core, to_system_signal};
use super::reaping::reap_orphan;
use super::system::ProcessView;
use crate::os::sys;
use crate::os::tree::record::RunRecord;

/// How a table refers to the run's child and its process group.
enum ChildRef {
    /// Through the handle that also reaps the child. The host uses this while the run lasts.
    Handle(Arc<Child>),
    /// By their ids, in the keeper or after the run. Each id becomes `None` once it is seen to be
    /// unused, since it may then pass to an unrelated process.
    Ids { child: Option<Pid>, group: Option<Pid> },
}

/// The system's processes, as one run sees them.
pub(crate) struct SystemTable {
    system: &'static dyn System,
    view: Box<dyn ProcessView>,
    /// See `Origin::host_session`.
    host_session: Option<Pid>,
    /// See `RunRecord::pipe_ids_are_free`.
    pipe_ids_are_free: bool,
    child: ChildRef,
}

impl SystemTable {
    /// The table of a run that is under way in this process.
    pub(crate) fn for_child(child: Arc<Child>, record: RunRecord) -> Self {
        Self::new(record, ChildRef::Handle(child))
    }

    /// The table of a run of which only the record is at hand.
    pub(crate) fn for_record(record: RunRecord) -> Self {
        let mut child = record.origin.child;
        let mut group = record.origin.child;
        if record.child_is_reaped {
            child = None;
            // A pid is not reused while the group with that id has members. So if some process has the
            // child's pid now, the run's group is gone, and a group with that id is unrelated.
            let pid_is_reused = group.is_some_and(|pid| look_up_basic(pid).is_some());
            if pid_is_reused {
                group = None;
            }
        }
        Self::new(record, ChildRef::Ids { child, group })
    }

    /// A table that knows neither the run's child nor its group.
    pub(crate) fn for_mark(record: RunRecord) -> Self {
        Self::new(record, ChildRef::Ids { child: None, group: None })
    }

    fn new(record: RunRecord, child: ChildRef) -> Self {
        let system = record.system.get();
        let view = system.view(record.origin);
        Self {
            system,
            view,
            host_session: record.origin.host_session,
            pipe_ids_are_free: record.pipe_ids_are_free,
            child,
        }
    }

    /// The id of the child's group, unless that may have passed to another group.
    pub(crate) fn group(&self) -> Option<core::Pid> {
        match &self.child {
            ChildRef::Handle(child) => Some(to_core(child.pid())),
            ChildRef::Ids { group, .. } => group.map(to_core),
        }
    }

    /// The processor time of the marked processes, and of the children that they have reaped.
    pub(crate) fn cpu_time(&mut self) -> Option<Duration> {
        let mut processes = self.view.started_since(Since::RunStart);
        processes.retain(|process| process.is_marked);
        self.view.cpu_time(&processes)
    }

    /// The bytes of memory that these processes hold together.
    pub(crate) fn memory(&self, processes: &[Process], measure: Measure) -> u64 {
        self.view.memory(processes, measure)
    }
}

impl ProcessTable for SystemTable {
    fn child(&mut self) -> Option<core::Pid> {
        match &mut self.child {
            ChildRef::Handle(child) => {
                let has_ended = child.try_reap();
                if has_ended { None } else { Some(to_core(child.pid())) }
            }
            ChildRef::Ids { child, .. } => {
                let pid = (*child)?;
                if look_up_basic(pid).is_none() {
                    *child = None;
                    return None;
                }
                Some(to_core(pid))
            }
        }
    }

    fn look_up(&mut self, pid: core::Pid) -> Option<Process> {
        let pid = from_core(pid)?;
        let process = self.view.look_up(pid)?;

        // A host that is PID 1 adopts the run's orphans, and may not know that it must reap them. A
        // keeper has no children, and must not take the locks that reaping needs. If the parent is
        // unknown, trying is harmless, since reaping fails for a process that is not our child.
        let may_be_our_child = process.parent.is_none_or(|parent| parent == to_core(getpid()));
        if !process.is_alive() && may_be_our_child && !sys::is_keeper() {
            let was_reaped = reap_orphan(pid);
            if was_reaped {
                return None;
            }
        }
        Some(process)
    }

    fn children(&mut self, pid: core::Pid) -> Vec<core::Pid> {
        let Some(pid) = from_core(pid) else { return Vec::new() };
        self.view.children(pid).into_iter().map(to_core).collect()
    }

    fn started_since(&mut self, since: Since) -> Vec<Process> {
        self.view.started_since(since)
    }

    fn sees_all(&mut self) -> bool {
        self.view.sees_all()
    }

    fn belongs_to_a_server(&mut self, process: &Process) -> bool {
        let may_hold_another_pipe = self.pipe_ids_are_free && !process.is_marked;
        may_hold_another_pipe || self.view.belongs_to_a_server(process)
    }

    fn is_shared_broker(&mut self, pid: core::Pid) -> bool {
        from_core(pid).is_some_and(|pid| self.view.is_shared_broker(pid))
    }

    fn arguments(&mut self, pid: core::Pid) -> Vec<String> {
        let Some(pid) = from_core(pid) else { return Vec::new() };
        self.view.arguments(pid)
    }

    fn signal(&mut self, process: &Process, signal: core::Signal) -> bool {
        let signal = to_system_signal(signal);

        // A view checks the start time to rule out a reused pid. Where the system gives none, the child
        // can still be signalled safely, since we know whether its pid is still its own.
        if process.started.is_none() {
            match &self.child {
                ChildRef::Handle(child) if to_core(child.pid()) == process.pid => {
                    return child.signal(signal);
                }
                ChildRef::Ids { child: Some(child), .. } if to_core(*child) == process.pid => {
                    return signal_pid(*child, signal);
                }
                _ => {}
            }
        }
        self.view.signal(process, signal)
    }

    fn stop_group_of(&mut self, process: &Process) {
        let Some(session) = process.session.and_then(from_core) else { return };
        let Some(group) = process.group.and_then(from_core) else { return };
        // A group in the host's Unix session may hold processes that are not the run's. A keeper must
        // not be stopped, as it has its own host's runs to end.
        if process.is_keeper || Some(session) == self.host_session {
            return;
        }

        #[expect(
            clippy::let_underscore_must_use,
            reason = "the group has emptied, or is another user's; this may run in the keeper"
        )]
        let _ = self.system.signal_group(group, None, Some(Signal::STOP));
    }

    fn signal_group(&mut self, signal: Option<core::Signal>) -> bool {
        let signal = signal.map(to_system_signal);
        match &mut self.child {
            ChildRef::Handle(child) => child.signal_group(signal),
            ChildRef::Ids { group, .. } => {
                let Some(id) = *group else { return false };
                let result = self.system.signal_group(id, None, signal);
                if result == Err(Errno::SRCH) {
                    *group = None;
                    return false;
                }
                // Another error, such as `EPERM`, means members whom we may not signal.
                true
            }
        }
    }
}
