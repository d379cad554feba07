//! The processes above this one, from which a one-shot client infers which of the broker's sessions
//! has started it, and so waits for it.
//!
//! Only Linux tells of them so far. Elsewhere, these functions find nothing. Reading another process's
//! variables waits for that process's page faults, so callers should allow for blocking.

use std::ffi::OsString;

use rustix::process::{Pid, getpid};
use unwedge_core::session::parents::Process;

use super::SystemKind;
use super::pids::from_number;
#[cfg(target_os = "linux")]
use super::{linux::procfs, linux::stat::Stat, pids::to_core};

/// The most ancestors that [`ancestors`] returns. It is a generous guess at how many shells and wrappers
/// can lie between an agent and a command that the agent runs.
const MAX_GENERATIONS: usize = 16;

/// This process, if the system tells.
pub fn this_process() -> Option<Process> {
    Some(describe(getpid())?.process)
}

/// This process's nearest ancestors, its parent first.
pub fn ancestors() -> Vec<Process> {
    let mut ancestors = Vec::new();
    let mut next = from_number(std::os::unix::process::parent_id());
    while ancestors.len() < MAX_GENERATIONS
        && let Some(pid) = next
        && let Some(description) = describe(pid)
    {
        ancestors.push(description.process);
        next = description.parent;
    }
    ancestors
}

/// The names and values of the variables that a process was started with.
#[cfg(target_os = "linux")]
pub fn environment(pid: u32) -> Option<Vec<(OsString, OsString)>> {
    procfs::environment(from_number(pid)?)
}

/// The names and values of the variables that a process was started with.
#[cfg(not(target_os = "linux"))]
pub fn environment(_pid: u32) -> Option<Vec<(OsString, OsString)>> {
    None
}

/// Gives this process the present umask of another, if the system tells that.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn copy_umask_of(pid: u32) {
    #[cfg(target_os = "linux")]
    if let Some(mask) = from_number(pid).and_then(procfs::umask) {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(mask));
    }
}

/// Whether a process has not ended. One that lies outside our pid namespace, and so has the pid 0, counts
/// as alive. This does not block.
pub fn is_alive(pid: u32) -> bool {
    from_number(pid).is_none_or(|pid| SystemKind::Native.get().is_alive(pid))
}

/// Whether a process has ended, or is known to be in the middle of its exit. It closes its pipes then.
pub fn is_exiting(pid: u32) -> bool {
    #[cfg(target_os = "linux")]
    if from_number(pid).and_then(Stat::of).is_some_and(|stat| stat.is_exiting()) {
        return true;
    }
    !is_alive(pid)
}

/// A process's parent, if the system tells.
pub(crate) fn parent_of(pid: Pid) -> Option<Pid> {
    describe(pid)?.parent
}

struct Description {
    process: Process,
    parent: Option<Pid>,
}

#[cfg(target_os = "linux")]
fn describe(pid: Pid) -> Option<Description> {
    use rustix::process::Signal;

    // The kernel gives 0 for a group or a Unix session that lies outside our pid namespace.
    let id_or_zero = |id: Option<Pid>| id.map_or(0, |id| to_core(id).0);
    let stat = Stat::of(pid)?;
    let process = Process {
        pid: to_core(pid).0,
        sid: id_or_zero(stat.session),
        group: id_or_zero(stat.group),
        is_in_foreground: stat.is_in_foreground,
        ignores_sigint_and_sigquit: stat.ignores(Signal::INT) && stat.ignores(Signal::QUIT),
        is_forked_without_exec: stat.has_fork_flag(),
    };
    Some(Description { process, parent: stat.parent })
}

#[cfg(not(target_os = "linux"))]
fn describe(_pid: Pid) -> Option<Description> {
    None
}
