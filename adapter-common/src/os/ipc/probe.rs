//! Whether the process lives that a session has named as its own.

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

#[cfg(target_os = "linux")]
use crate::os::tree::linux::procfs::parent_of;

/// `peer` is the process that has connected, if the system tells. The id that it gave counts only if
/// it is that process or a child of it: one that came through a tunnel means nothing here.
pub(crate) fn is_alive(pid: u32, peer: Option<u32>) -> bool {
    let as_pid = |number: u32| Pid::from_raw(number.try_into().ok()?);
    let Some(process) = as_pid(pid) else { return false };
    let is_parent = |peer| as_pid(peer).is_some_and(|peer| parent_of(process) == Some(peer));
    peer.is_none_or(|peer| peer == pid || is_parent(peer))
        && (process.is_init() || matches!(test_kill_process(process), Ok(()) | Err(Errno::PERM)))
}

#[cfg(not(target_os = "linux"))]
fn parent_of(_: Pid) -> Option<Pid> {
    None
}
