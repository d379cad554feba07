//! [`SystemTable`]: the core's `ProcessTable`, over a run's job.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use unwedge_core::run::internal::{
    Measure, Pid, Process, ProcessState, ProcessTable, Signal, Since, is_broker_command,
    windows_line,
};

use super::job::Job;
use super::{Child, keeper};
use crate::os::sys::{self, console};
use crate::os::tree::record::RunRecord;
use crate::process::environment::SHARED_BROKER;

/// A new process attaches to its console only as it loads. Until it has this age, one that is not attached is
/// not taken for a daemon. It is a guess, which is shorter than the default linger.
const TIME_TO_ATTACH: Duration = Duration::from_millis(300);

pub(crate) struct SystemTable {
    /// It is `None` if the run is over and has no process left.
    job: Option<Arc<Job>>,
    /// The child's pid, which also stands for its group. It is `None` if neither is to be found.
    child: Option<Pid>,
    /// The processes of our console, as of the latest scan.
    console: Vec<u32>,
}

impl SystemTable {
    pub(crate) fn for_child(_child: Arc<Child>, record: RunRecord) -> Self {
        Self::for_record(record)
    }

    pub(crate) fn for_record(record: RunRecord) -> Self {
        Self { child: record.origin.child, ..Self::for_mark(record) }
    }

    pub(crate) fn for_mark(record: RunRecord) -> Self {
        Self { job: keeper::job_of(record.origin.mark), child: None, console: Vec::new() }
    }

    pub(crate) fn group(&self) -> Option<Pid> {
        self.child
    }

    pub(crate) fn cpu_time(&mut self) -> Option<Duration> {
        self.job.as_ref()?.object.cpu_time().ok()
    }

    /// The system has one measure, which leaves out shared memory.
    pub(crate) fn memory(&self, processes: &[Process], _measure: Measure) -> u64 {
        processes.iter().filter_map(|process| self.open(process)).map(|open| open.memory()).sum()
    }

    /// Opens the very process of a snapshot.
    fn open(&self, process: &Process) -> Option<sys::Process> {
        self.job.as_ref()?.open(process.pid.0).filter(|open| open.started() == process.started)
    }

    /// Without a console, nothing tells a daemon from a leftover. All are then taken for leftovers, and ended.
    fn is_in_group(&self, process: &sys::Process) -> bool {
        if self.console.contains(&process.pid()) {
            return true;
        }
        let is_new = process.age().is_some_and(|age| age < TIME_TO_ATTACH);
        (is_new || self.console.is_empty()) && !is_broker(process)
    }

    fn describe(&self, job: &Job, process: &sys::Process) -> Process {
        let is_suspended = job.is_suspended(process.pid());
        Process {
            started: process.started(),
            parent: process.parent().map(|parent| Pid(parent.pid())),
            group: if self.is_in_group(process) { self.child } else { None },
            state: if is_suspended { ProcessState::Stopped } else { ProcessState::Running },
            is_marked: true,
            ..Process::unknown(Pid(process.pid()))
        }
    }
}

impl ProcessTable for SystemTable {
    fn child(&mut self) -> Option<Pid> {
        let job = self.job.as_ref()?;
        self.child.filter(|child| job.open(child.0).is_some())
    }

    fn look_up(&mut self, pid: Pid) -> Option<Process> {
        let job = self.job.as_ref()?;
        Some(self.describe(job, &job.open(pid.0)?))
    }

    fn children(&mut self, _pid: Pid) -> Vec<Pid> {
        Vec::new()
    }

    fn started_since(&mut self, _since: Since) -> Vec<Process> {
        let Some(job) = &self.job else { return Vec::new() };
        let mut processes: Vec<_> =
            job.processes().map(|process| self.describe(job, &process)).collect();
        // Parents come first, so that a freeze stops them first.
        processes.sort_by_key(|process| process.started);
        processes
    }

    fn sees_all(&mut self) -> bool {
        true
    }

    /// A server's workers are in the server's job.
    fn belongs_to_a_server(&mut self, _process: &Process) -> bool {
        false
    }

    fn is_shared_broker(&mut self, pid: Pid) -> bool {
        !self.console.contains(&pid.0)
            && sys::Process::open(pid.0).is_ok_and(|process| is_broker(&process))
    }

    fn arguments(&mut self, pid: Pid) -> Vec<String> {
        arguments(pid)
    }

    fn signal(&mut self, process: &Process, signal: Signal) -> bool {
        match (&self.job, self.open(process)) {
            (Some(job), Some(open)) => job.signal(open, signal),
            _ => false,
        }
    }

    /// A daemon has no group by which it could be caught. But starting a process takes so long here that a scan
    /// keeps up with it.
    fn stop_group_of(&mut self, _process: &Process) {}

    /// Each scan begins with this, so it also asks the console for its processes.
    fn signal_group(&mut self, signal: Option<Signal>) -> bool {
        self.console = console::pids();
        let (Some(job), Some(_group)) = (&self.job, self.child) else { return false };

        let mut has_members = false;
        for member in job.processes().filter(|process| self.is_in_group(process)) {
            has_members = true;
            if let Some(signal) = signal {
                job.signal(member, signal);
            }
        }
        has_members
    }
}

pub(super) fn arguments(pid: Pid) -> Vec<String> {
    sys::Process::open(pid.0).map(|process| arguments_of(&process)).unwrap_or_default()
}

/// The core knows programs and paths in their Unix forms. So this gives `node` for the program
/// `C:\Program Files\nodejs\node.exe`, and slashes in the arguments.
fn arguments_of(process: &sys::Process) -> Vec<String> {
    let mut arguments = windows_line::split(&process.command_line().unwrap_or_default());
    if let Some(program) = arguments.first_mut() {
        let name = Path::new(program).file_stem().unwrap_or_default();
        *program = name.to_string_lossy().to_lowercase();
    }
    arguments.iter().map(|argument| argument.replace('\\', "/")).collect()
}

/// A client that starts a broker sets the variable, whatever the broker's command is.
fn is_broker(process: &sys::Process) -> bool {
    let variable = format!("{SHARED_BROKER}=1");
    is_broker_command(&arguments_of(process))
        || process
            .environment()
            .is_some_and(|entries| entries.iter().any(|entry| *entry == *variable))
}
