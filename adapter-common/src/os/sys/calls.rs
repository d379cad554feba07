//! Single calls on sockets, processes and descriptors.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::process::Pid;

/// The result of a call that fails with -1.
pub(super) fn checked<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The other end of a Unix socket.
pub(crate) struct Credentials {
    pub(crate) uid: u32,
    /// `None` if the system does not tell, and 0 for one outside our pid namespace.
    pub(crate) pid: Option<u32>,
}

#[cfg(any(target_os = "linux", target_os = "android"))]
pub(crate) fn peer(socket: BorrowedFd<'_>) -> io::Result<Credentials> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut size = size_of::<libc::ucred>() as libc::socklen_t;
    let (fd, out) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `out` points to `size` writable bytes. rustix's wrapper will not do: it cannot hold
    // the pid 0 that the kernel reports for a peer outside our pid namespace.
    checked(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut size) })?;
    Ok(Credentials { uid: peer.uid, pid: peer.pid.try_into().ok() })
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub(crate) fn peer(socket: BorrowedFd<'_>) -> io::Result<Credentials> {
    let (mut uid, mut gid) = (0, 0);
    // SAFETY: both pointers are to live integers.
    checked(unsafe { libc::getpeereid(socket.as_raw_fd(), &mut uid, &mut gid) })?;
    Ok(Credentials { uid, pid: None })
}

/// Whether a process or a thread has this id. Its group may be one that our pid namespace lacks.
pub(crate) fn exists(pid: Pid) -> bool {
    // SAFETY: the call touches no memory. rustix's wrappers cannot hold the group 0.
    unsafe { libc::getpgid(pid.as_raw_pid()) >= 0 }
}

/// The group of a process, if it exists and has one in our pid namespace.
pub fn group_of(pid: Pid) -> Option<Pid> {
    // SAFETY: the call touches no memory. rustix's wrappers cannot hold the group 0.
    Pid::from_raw(unsafe { libc::getpgid(pid.as_raw_pid()) }.max(0))
}

/// The session of a process, if it exists and has one in our pid namespace.
pub(crate) fn session_of(pid: Pid) -> Option<Pid> {
    // SAFETY: the call touches no memory. rustix's wrapper cannot hold the session 0.
    Pid::from_raw(unsafe { libc::getsid(pid.as_raw_pid()) }.max(0))
}

/// Makes this process the leader of a new session. It is async-signal-safe.
pub(super) fn new_session() -> io::Result<()> {
    // SAFETY: the call touches no memory. rustix's wrapper cannot hold the 0 that gVisor returns.
    checked(unsafe { libc::setsid() }).map(drop)
}

/// A child that has ended, which stays unreaped.
pub(crate) fn ended_child() -> Option<Pid> {
    // SAFETY: `info` is plain data that the call fills in, and its pid stays 0 if there is no such
    // child. rustix's wrapper does not give the pid.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT);
        Pid::from_raw(info.si_pid().max(0))
    }
}

/// Has `work` called when this process exits in the ordinary way.
pub(crate) fn at_exit(work: extern "C" fn()) {
    // SAFETY: the function lives as long as this code does, and cannot unwind.
    unsafe { libc::atexit(work) };
}

/// The numbers that this process has open, or if it cannot list them, those that it is likely to.
pub(super) fn open_descriptors() -> Vec<libc::c_int> {
    let folder = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    let Ok(entries) = std::fs::read_dir(folder) else { return (0..1024).collect() };
    entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Signals a process's main thread and no other. False if it was not signalled.
#[cfg(target_os = "linux")]
pub(crate) fn signal_main_thread(pid: Pid, signal: rustix::process::Signal) -> bool {
    let pid = pid.as_raw_pid();
    // SAFETY: the call takes integers. rustix has no wrapper.
    unsafe { libc::syscall(libc::SYS_tgkill, pid, pid, signal.as_raw()) == 0 }
}
