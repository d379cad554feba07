//! Starting a broker's process.

use std::fs::File;
use std::io;
use std::process::{Command, Stdio};

use crate::os::sys;

/// Starts a process that has no tie to this one. It is not our child process, is outside our Unix
/// session and terminal, and has none of our descriptors. It has no stdin or stdout.
pub(crate) fn spawn_detached(mut command: Command, stderr: Option<File>) -> io::Result<()> {
    command.stdin(Stdio::null()).stdout(Stdio::null());
    command.stderr(stderr.map_or_else(Stdio::null, Stdio::from));
    // In our working folder, it would keep that file system from being unmounted.
    command.current_dir("/");
    sys::daemonize(&mut command);

    // Our own child process only forks the real process, and exits at once.
    let mut intermediate = sys::between_spawns(|| command.spawn())?;
    if let Err(error) = intermediate.wait() {
        // If this process ignores SIGCHLD, the system has already reaped that child.
        tracing::debug!("cannot wait for the process that started a broker: {error}");
    }
    Ok(())
}
