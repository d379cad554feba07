//! Starting a broker's process, and checking that a client's process is alive.

use std::io;
use std::process::Command;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::os::sys;
use crate::os::tree::ancestry::parent_of;

/// Starts a process that has no tie to this one. It is not our child process, is outside our Unix
/// session and terminal, and has none of our descriptors but the three standard streams that
/// `command` names.
pub(crate) fn spawn_detached(mut command: Command) -> io::Result<()> {
    // In our working folder, it would keep that file system from being unmounted.
    command.current_dir("/");
    sys::daemonize(&mut command);

    // Our own child process only forks the real process, and exits at once.
    let mut intermediate = command.spawn()?;
    if let Err(error) = intermediate.wait() {
        // If this process ignores SIGCHLD, the system has already reaped that child.
        tracing::debug!("cannot wait for the process that started a broker: {error}");
    }
    Ok(())
}

/// Whether the process lives that a client has named as its own.
///
/// `peer_pid` is the process at the other end of the client's connection, if the system tells.
/// `claimed_pid` then counts only if it is that process or a child of it, since an id that has come
/// through a tunnel from another machine means nothing on this one.
///
/// pi gives its own pid. A child is allowed for a wrapper that connects on behalf of the agent that it has
/// started. Further descendants are not, since a tunnel's `sshd` may have a whole login below it.
pub(crate) fn is_client_alive(claimed_pid: u32, peer_pid: Option<u32>) -> bool {
    let Some(claimed) = to_pid(claimed_pid) else { return false };

    if let Some(peer_pid) = peer_pid {
        let Some(peer) = to_pid(peer_pid) else { return false };
        if claimed != peer && parent_of(claimed) != Some(peer) {
            return false;
        }
    }
    // Process 1 lives for as long as the system does, so it need not be asked. For any other,
    // EPERM says that the process exists, and is another user's.
    claimed.is_init() || matches!(test_kill_process(claimed), Ok(()) | Err(Errno::PERM))
}

/// `None` for 0, and for a number too large to be a process id.
fn to_pid(number: u32) -> Option<Pid> {
    Pid::from_raw(i32::try_from(number).ok()?)
}
