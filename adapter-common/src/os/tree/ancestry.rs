//! The processes above this one, from which a one-shot client infers which of the broker's sessions
//! has started it, and so waits for it.
//!
//! On a system that does not list its processes, these functions find nothing. Reading another process's
//! variables waits for that process's page faults, so callers should allow for blocking.

use std::ffi::OsString;

use unwedge_core::session::parents::Process;

use super::SystemKind;
pub use super::native::parent_id;
use super::native::pids::from_number;

/// The most ancestors that [`ancestors`] returns. It is a generous guess at how many shells and wrappers
/// can lie between an agent and a command that the agent runs.
const MAX_GENERATIONS: usize = 16;

/// A process, with the pid of its parent.
pub(crate) struct Description {
    pub(crate) process: Process,
    pub(crate) parent: Option<u32>,
}

fn describe(pid: u32) -> Option<Description> {
    SystemKind::Native.get().describe(from_number(pid)?)
}

/// This process, if the system tells.
pub fn this_process() -> Option<Process> {
    Some(describe(std::process::id())?.process)
}

/// This process's nearest ancestors, its parent first.
pub fn ancestors() -> Vec<Process> {
    let mut ancestors = Vec::new();
    let mut next = Some(parent_id());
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
pub fn environment(pid: u32) -> Option<Vec<(OsString, OsString)>> {
    SystemKind::Native.get().environment(from_number(pid)?)
}

/// Gives this process the present umask of another, if the system tells that.
#[cfg(unix)]
pub fn copy_umask_of(pid: u32) {
    if let Some(mask) = from_number(pid).and_then(|pid| SystemKind::Native.get().umask(pid)) {
        rustix::process::umask(mask);
    }
}

/// Whether a process has not ended. One that lies outside our pid namespace, and so has the pid 0, counts
/// as alive. This does not block.
pub fn is_alive(pid: u32) -> bool {
    from_number(pid).is_none_or(|pid| SystemKind::Native.get().is_alive(pid))
}

/// Whether a process has ended, or is known to be in the middle of its exit. It closes its pipes then.
#[cfg(unix)]
pub fn is_exiting(pid: u32) -> bool {
    from_number(pid).is_some_and(|pid| SystemKind::Native.get().is_exiting(pid)) || !is_alive(pid)
}

/// Whether the process lives that a broker's client has named as its own.
///
/// `peer_pid` is the process at the other end of the client's connection, if the system tells.
/// `claimed_pid` then counts only if it is that process or a child of it, since an id that has come
/// through a tunnel from another machine means nothing on this one.
///
/// pi gives its own pid. A child is allowed for a wrapper that connects on behalf of the agent that it has
/// started. Further descendants are not, since a tunnel's `sshd` may have a whole login below it.
pub(crate) fn is_client_alive(claimed_pid: u32, peer_pid: Option<u32>) -> bool {
    let Some(claimed) = from_number(claimed_pid) else { return false };
    if let Some(peer_pid) = peer_pid
        && peer_pid != claimed_pid
        && describe(claimed_pid).and_then(|client| client.parent) != Some(peer_pid)
    {
        return false;
    }
    SystemKind::Native.get().is_alive(claimed)
}
