//! The snapshot for a diagnosis. The system tells whether a process works or is stopped, but not what a
//! sleeping one waits for.

use std::time::{Duration, Instant};

use rustix::process::Pid;
use unwedge_core::run::internal::snapshot::{
    Activity, CpuUse, Observed, Progress, Role, Snapshot, Thread, Timeout,
};
use unwedge_core::run::internal::{Process, ProcessState, show_process};

use super::{Invocation, Usage, reader};
use crate::os::unix::tree::pids::from_core;

/// The time between the two looks, if some process runs at the first. It is enough to tell work from waking
/// for a moment, and delays a stop by little.
const INTERVAL: Duration = Duration::from_millis(20);

struct Look {
    usage: Option<Usage>,
    is_running: bool,
}

impl Look {
    fn at(pid: Pid) -> Self {
        Self { usage: reader::usage(pid), is_running: reader::is_running(pid) }
    }
}

pub(super) fn observe(members: &[Process]) -> Snapshot {
    let began = Instant::now();
    let mut first_looks = Vec::new();
    for member in members {
        if let Some(pid) = from_core(member.pid) {
            first_looks.push((pid, member, Look::at(pid)));
        }
    }
    if first_looks.iter().any(|(_, _, look)| look.is_running) {
        std::thread::sleep(INTERVAL);
    }

    let mut processes = Vec::new();
    for (pid, member, first) in first_looks {
        let second = Look::at(pid);
        let command = show_process(member.pid, &Invocation::of(pid).arguments);
        let mut observed = Observed::new(member.pid, member.parent, command, Role::Member);
        if let (Some(before), Some(after)) = (first.usage, second.usage) {
            let age = reader::ticks_to_time(reader::now().saturating_sub(after.started));
            observed.cpu = Some(CpuUse { used: after.cpu_time, age });

            let activity = match member.state {
                ProcessState::Stopped => Activity::Stopped,
                _ if first.is_running => Activity::Running,
                _ => Activity::Unknown,
            };
            let progress = Progress {
                interval: began.elapsed(),
                cpu_time: Some(after.cpu_time.saturating_sub(before.cpu_time)),
                is_still_at_it: first.is_running == second.is_running,
            };
            // The whole process stands as one thread.
            let timeout = Timeout::Unknown;
            observed.threads.push(Thread { is_main: true, activity, timeout, progress });
        }
        processes.push(observed);
    }
    Snapshot { processes, is_partial: false }
}
