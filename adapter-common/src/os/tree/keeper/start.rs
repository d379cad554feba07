//! Starting a keeper, which is a copy of the host's own program: a library has no other to hand.
//!
//! A `fork` is quickest, but takes time in proportion to the host's memory, and then holds on to all
//! that the host changes later. So a host that is large or has threads runs its executable again, and
//! the keeper takes over before `main`.

use std::io;
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, getpid};

use super::process::{keep, move_out};
use crate::os::sys;

/// Gives its pid, and our end of its socket.
pub(super) fn start() -> io::Result<(Pid, UnixStream)> {
    #[cfg(target_os = "linux")]
    if let Some(started) = again::start() {
        return Ok(started);
    }
    let (ours, theirs) = UnixStream::pair()?;
    theirs.set_nonblocking(true)?;
    let host = getpid();
    let keeper = sys::fork_keeper(theirs.into(), |link| {
        move_out();
        keep(link, host);
    })?;
    Ok((keeper, ours))
}

#[cfg(target_os = "linux")]
mod again {
    use std::ffi::OsStr;
    use std::io::{Read, Write};
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::net::UnixStream;
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};
    use std::time::Duration;

    use rustix::process::{Pid, getpid};

    use super::{keep, move_out};
    use crate::os::sys;
    use crate::os::tree::linux::procfs::{Stat, is_in_executable, parse_pid};
    use crate::os::tree::system::KEEPER_NAME;

    /// Makes this program a keeper. Its value is the host's pid.
    const VARIABLE: &str = "UNWEDGE_KEEPER_OF";

    /// Up to this size, a host with one thread forks.
    const SMALL_HOST: u64 = 32 << 20;

    /// The longest that loading the executable and its libraries may take.
    const TIME_TO_LOAD: Duration = Duration::from_secs(5);

    sys::before_main!(BEFORE_MAIN, take_over);

    extern "C" fn take_over() {
        let Some(host) = std::env::var_os(VARIABLE) else { return };
        sys::become_keeper(|link| {
            move_out();
            let mut link = UnixStream::from(link);
            if let Some(host) = host.to_str().and_then(parse_pid)
                && link.write_all(b"!").is_ok()
            {
                keep(link.into(), host);
            }
        });
    }

    /// `None` if a `fork` is the better way, or the only one.
    pub(super) fn start() -> Option<(Pid, UnixStream)> {
        let host = Stat::of(getpid())?;
        let size = host.resident_pages * rustix::param::page_size() as u64;
        if host.threads == 1 && size <= SMALL_HOST {
            return None;
        }
        // If this code is in a shared library, running the executable would start the host's `main`.
        if !is_in_executable(BEFORE_MAIN as usize) {
            return None;
        }

        let (mut ours, theirs) = UnixStream::pair().ok()?;
        theirs.set_nonblocking(true).ok()?;
        ours.set_read_timeout(Some(TIME_TO_LOAD)).ok()?;
        let mut keeper = Command::new("/proc/self/exe")
            .arg0(OsStr::from_bytes(KEEPER_NAME.to_bytes()))
            .env(VARIABLE, getpid().to_string())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .ok()?;
        if ours.read_exact(&mut [0]).is_err() {
            // As when a library of the host has been deleted. Both fail only if it is gone already.
            let _ = keeper.kill();
            let _ = keeper.wait();
            return None;
        }
        Some((Pid::from_child(&keeper), ours))
    }
}
