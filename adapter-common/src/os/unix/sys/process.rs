//! Single system calls about processes, their groups and their Unix sessions.
//!
//! rustix wraps several of these, but returns a `Pid`, which cannot be 0. The kernel does answer 0, for
//! a group or a Unix session that lies outside our pid namespace.

use std::io;
use std::os::fd::{OwnedFd, RawFd};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, waitpid};

use super::checked;

/// The usual limit on open descriptors. Most processes have none with a higher number.
pub(super) const USUAL_DESCRIPTOR_LIMIT: RawFd = 1024;

/// The lowest descriptor that is not one of the standard streams.
pub(super) const FIRST_OTHER_DESCRIPTOR: RawFd = 3;

/// A child that has just been started.
pub(crate) struct Spawned {
    pub(crate) pid: Pid,
    /// A pidfd for the child, if starting it has produced one.
    pub(crate) pidfd: Option<OwnedFd>,
}

/// Writes `title` over this process's arguments, from where lists of processes read its command line.
///
/// This process must have one thread, and nothing may read its arguments afterwards.
#[cfg(target_os = "macos")]
pub(crate) fn overwrite_arguments(title: &[u8]) -> io::Result<()> {
    // SAFETY: the loader has set both variables before `main`, to a list and its length.
    let arguments =
        unsafe { std::slice::from_raw_parts(*libc::_NSGetArgv(), *libc::_NSGetArgc() as usize) };
    let start =
        arguments.first().filter(|first| !first.is_null()).ok_or(io::ErrorKind::NotFound)?;

    // The kernel lays the strings end to end. One that lies elsewhere is the program's own.
    let mut room = 0;
    for &argument in arguments {
        if argument != start.wrapping_add(room) {
            break;
        }
        // SAFETY: each argument ends in a NUL.
        room += unsafe { libc::strlen(argument) } + 1;
    }

    // SAFETY: these bytes are the strings that were just measured, and no other thread reads them.
    let bytes = unsafe { std::slice::from_raw_parts_mut(start.cast::<u8>(), room) };
    let length = title.len().min(room - 1);
    bytes.fill(0);
    bytes[..length].copy_from_slice(&title[..length]);
    Ok(())
}

/// Whether a process or a thread has this id, whichever user it belongs to.
pub(crate) fn exists(pid: Pid) -> bool {
    // SAFETY: `getpgid` takes an integer, and touches no memory.
    let group = unsafe { libc::getpgid(pid.as_raw_pid()) };
    group >= 0
}

/// A process's group, if the process exists and its group lies in our pid namespace.
pub fn group_of(pid: Pid) -> Option<Pid> {
    // SAFETY: `getpgid` takes an integer, and touches no memory.
    pid_if_positive(unsafe { libc::getpgid(pid.as_raw_pid()) })
}

/// A process's Unix session, if the process exists and that session lies in our pid namespace. It is
/// async-signal-safe.
pub(crate) fn session_of(pid: Pid) -> Option<Pid> {
    // SAFETY: `getsid` takes an integer, and touches no memory.
    pid_if_positive(unsafe { libc::getsid(pid.as_raw_pid()) })
}

/// Makes this process the leader of a new Unix session and group. It is async-signal-safe.
///
/// It fails if this process already leads a group. rustix's `setsid` will not do: it takes the result
/// for a `Pid`, which cannot be 0, and the gVisor sandbox returns 0 on success.
pub(super) fn new_session() -> io::Result<()> {
    // SAFETY: `setsid` takes no argument, and touches no memory.
    checked(unsafe { libc::setsid() })?;
    Ok(())
}

/// Copies this process. Returns the copy's pid in the original, and `None` in the copy, which leads a new
/// Unix session.
///
/// This process must have only one thread. Otherwise the copy could wait for ever for a lock.
pub fn fork_into_new_session() -> io::Result<Option<Pid>> {
    // SAFETY: the copy has its own memory, and with a single thread no state in that is half changed.
    let copy = Pid::from_raw(checked(unsafe { libc::fork() })?);
    if copy.is_none() {
        new_session().expect("a new process leads no group");
    }
    Ok(copy)
}

/// The pid of some child that has ended, if there is one. The child stays unreaped.
///
/// `waitid` fails here only if this process has no children, for which `None` is the right answer.
pub(crate) fn ended_child() -> Option<Pid> {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: all zeros is a valid `siginfo_t`. `waitid` either fills it in for a child, or leaves its
    // pid at 0, so that field can be read in both cases.
    let pid = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, options);
        info.si_pid()
    };
    pid_if_positive(pid)
}

/// Blocks until a child has ended, and reaps it without asking how it ended. It is async-signal-safe.
pub(crate) fn wait_and_reap(child: Pid) {
    #[expect(
        clippy::let_underscore_must_use,
        reason = "this fails only if the child is already reaped, as when SIGCHLD is ignored"
    )]
    let _ = retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()));
}

/// Has `hook` run when this process returns from `main` or calls `exit`.
///
/// Registering fails only for lack of memory. That is ignored: the hooks only make the exit wait for
/// work, and the keeper ends the open runs in any case.
pub(crate) fn at_exit(hook: extern "C" fn()) {
    // SAFETY: the hook lives as long as this code does, and as an `extern "C"` function cannot unwind.
    unsafe { libc::atexit(hook) };
}

/// The descriptors that this process has open. If they cannot be listed, it returns all likely numbers.
pub(super) fn open_descriptors() -> Vec<RawFd> {
    let folder = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    let Ok(entries) = std::fs::read_dir(folder) else {
        return (0..USUAL_DESCRIPTOR_LIMIT).collect();
    };
    entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Signals a process's main thread and no other. Returns whether it was signalled.
#[cfg(target_os = "linux")]
pub(crate) fn signal_main_thread(pid: Pid, signal: rustix::process::Signal) -> bool {
    // A main thread has the id of its process.
    let id = pid.as_raw_pid();
    // SAFETY: `tgkill` takes three integers, and touches no memory.
    let result = unsafe { libc::syscall(libc::SYS_tgkill, id, id, signal.as_raw()) };
    result == 0
}

fn pid_if_positive(raw: libc::pid_t) -> Option<Pid> {
    if raw > 0 { Pid::from_raw(raw) } else { None }
}
