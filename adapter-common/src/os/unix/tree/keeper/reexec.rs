//! Starting a keeper by running the host's executable again.
//!
//! A `fork` takes time in proportion to the host's memory, and the copy holds on to each page that the
//! host changes later. A new process has neither cost. The host starts it with [`HOST_VARIABLE`] set,
//! and with the keeper's socket as its stdin. A function that the loader calls before `main` sees the
//! variable, and runs the keeper in place of the program.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, getpid};

use super::process;
use crate::os::sys;
use crate::os::unix::tree::linux::keeper_name::KEEPER_NAME;
use crate::os::unix::tree::linux::procfs;
use crate::os::unix::tree::linux::stat::Stat;

/// Makes this program a keeper. Its value is the host's pid.
const HOST_VARIABLE: &str = "UNWEDGE_KEEPER_OF";

/// Up to this many bytes of memory, a host with one thread is taken to be quicker to fork. The number
/// is a rough guess. A host with more threads avoids a `fork` at any size, as the copy could inherit a
/// lock that another thread holds.
const MAX_SIZE_TO_FORK: u64 = 32 << 20;

/// The longest that loading the executable and its libraries may take, a generous guess. After that,
/// the host forks its keeper instead.
const LOAD_TIMEOUT: Duration = Duration::from_secs(5);

/// The byte by which a new keeper tells its host that it is running.
const READY: [u8; 1] = *b"!";

sys::before_main!(BEFORE_MAIN, become_keeper_if_asked);

/// Runs before `main` in every program that links this crate. In a keeper, it never returns.
extern "C" fn become_keeper_if_asked() {
    let Some(host) = std::env::var_os(HOST_VARIABLE) else { return };
    sys::become_keeper(|socket| {
        process::detach_from_host();
        // A host always sets its pid. Any other value was set by someone else, and the process exits.
        let Some(host) = host.to_str().and_then(procfs::parse_pid) else { return };

        let mut socket = UnixStream::from(socket);
        // The write fails if the host has died. A host sends no run before it has read `READY`, so this
        // keeper would then know of nothing to kill.
        if socket.write_all(&READY).is_ok() {
            process::run(socket.into(), host);
        }
    });
}

/// Whether this host can start its keeper by running its executable again, and should.
pub(super) fn is_better_than_fork() -> bool {
    // Without `/proc`, there is no `/proc/self/exe` to run either.
    let Some(host) = Stat::of(getpid()) else { return false };
    let size = host.resident_pages * procfs::page_size();
    if host.threads == 1 && size <= MAX_SIZE_TO_FORK {
        return false;
    }
    // If this crate is in a shared library, the executable lacks `become_keeper_if_asked`, and
    // running it again would start the host's `main`.
    procfs::is_in_executable(BEFORE_MAIN as usize)
}

/// Starts a keeper, and returns its pid and the host's end of its socket.
pub(super) fn start() -> io::Result<(Pid, UnixStream)> {
    let (mut host_end, keeper_end) = UnixStream::pair()?;
    // The keeper's loop in `process` needs reads that do not block.
    keeper_end.set_nonblocking(true)?;
    host_end.set_read_timeout(Some(LOAD_TIMEOUT))?;

    let mut keeper = Command::new("/proc/self/exe")
        .arg0(OsStr::from_bytes(KEEPER_NAME.to_bytes()))
        .env(HOST_VARIABLE, getpid().to_string())
        .stdin(OwnedFd::from(keeper_end))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    let pid = Pid::from_child(&keeper);

    // Loading can fail, as when one of the host's libraries has been deleted since the host started.
    if let Err(error) = host_end.read_exact(&mut [0; READY.len()]) {
        if let Err(error) = keeper.kill() {
            tracing::debug!(%error, "a keeper that failed to load is already gone");
        }
        sys::wait_and_reap(pid);
        return Err(error);
    }
    Ok((pid, host_end))
}
