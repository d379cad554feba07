//! [`Job`]: a run's job object, and the signals to its processes.

use std::collections::BTreeMap;
use std::io;
use std::sync::Mutex;

use unwedge_core::run::internal::Signal;

use super::lookup::system_folder;
use crate::os::sys::{JobObject, Process, console};
use crate::sync::lock;

/// The exit codes of the processes that we end. A Unix shell gives these for SIGTERM and SIGKILL.
const TERMINATED: u32 = 143;
pub(super) const KILLED: u32 = 137;

pub(super) struct Job {
    pub(super) object: JobObject,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The child, if it leads a process group. Holding it keeps the group's id from being reused.
    leader: Option<Process>,
    /// Whether the group has been sent Ctrl-Break in place of SIGTERM.
    has_had_break: bool,
    /// The processes that we have suspended, by pid. The system counts suspensions, so each gets only one.
    suspended: BTreeMap<u32, Process>,
}

impl Job {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { object: JobObject::new()?, state: Mutex::default() })
    }

    pub(super) fn set_leader(&self, child: Process) {
        lock(&self.state).leader = Some(child);
    }

    /// The live process of this job that has this pid.
    ///
    /// A child of a host without a console gets one of its own, whose server is then in the job too. That is
    /// left out, since it ends by itself after its last client.
    pub(super) fn open(&self, pid: u32) -> Option<Process> {
        let process = Process::open(pid).ok()?;
        if !self.object.contains(&process) || process.has_ended() {
            return None;
        }
        let console_server = system_folder().join("conhost.exe");
        let is_console_server = process
            .program()
            .is_some_and(|program| program.as_os_str().eq_ignore_ascii_case(&console_server));
        if is_console_server { None } else { Some(process) }
    }

    /// The list fails only for lack of memory, and then the next scan tries again.
    pub(super) fn processes(&self) -> impl Iterator<Item = Process> {
        self.object.pids().unwrap_or_default().into_iter().filter_map(|pid| self.open(pid))
    }

    pub(super) fn has_processes(&self) -> bool {
        self.processes().next().is_some()
    }

    pub(super) fn is_suspended(&self, pid: u32) -> bool {
        lock(&self.state).suspended.contains_key(&pid)
    }

    /// Signals one of its processes, and returns whether that has worked.
    pub(super) fn signal(&self, process: Process, signal: Signal) -> bool {
        let pid = process.pid();
        match signal {
            Signal::Stop => {
                let mut state = lock(&self.state);
                if !state.suspended.contains_key(&pid) && process.suspend().is_ok() {
                    state.suspended.insert(pid, process);
                }
                state.suspended.contains_key(&pid)
            }
            Signal::Continue => {
                let suspended = lock(&self.state).suspended.remove(&pid);
                suspended.is_none_or(|process| process.resume().is_ok())
            }
            Signal::Terminate => {
                let hears_break = console::pids().contains(&pid);
                (hears_break && self.send_break_once()) || process.terminate(TERMINATED).is_ok()
            }
            Signal::Kill => process.terminate(KILLED).is_ok(),
        }
    }

    fn send_break_once(&self) -> bool {
        let has_had_break = lock(&self.state).has_had_break || self.send_break();
        lock(&self.state).has_had_break = has_had_break;
        has_had_break
    }

    /// Sends Ctrl-Break to the child's group, and returns whether that was possible.
    pub(super) fn send_break(&self) -> bool {
        let leader = lock(&self.state).leader.as_ref().map(Process::pid);
        leader.is_some_and(|pid| console::pids().contains(&pid) && console::send_break(pid).is_ok())
    }
}
