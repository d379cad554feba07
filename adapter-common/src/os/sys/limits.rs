//! The soft value of a resource limit, in any process. rustix cannot read another's without setting it.

use rustix::io::Errno;
use rustix::process::{Pid, Resource};

#[derive(Clone, Copy)]
pub(crate) struct SoftLimit {
    pub(crate) resource: Resource,
    pub(crate) value: u64,
}

#[cfg(target_os = "linux")]
pub(crate) fn soft_limit(pid: Pid, resource: Resource) -> rustix::io::Result<u64> {
    let mut limit = [0_u64; 2];
    let (call, none) = (libc::SYS_prlimit64, std::ptr::null::<[u64; 2]>());
    // SAFETY: the kernel writes a soft and a hard value of 64 bits each.
    let result =
        unsafe { libc::syscall(call, pid.as_raw_pid(), resource as u32, none, &mut limit) };
    if result == 0 {
        return Ok(limit[0]);
    }
    let error = std::io::Error::last_os_error();
    Err(Errno::from_io_error(&error).unwrap_or(Errno::NOSYS))
}

/// Sets one that has no hard value, in this process for `None`. It is async-signal-safe.
pub(crate) fn set_soft_limit(pid: Option<Pid>, limit: SoftLimit) -> rustix::io::Result<()> {
    let values = rustix::process::Rlimit { current: Some(limit.value), maximum: None };
    match pid {
        None => rustix::process::setrlimit(limit.resource, values),
        #[cfg(target_os = "linux")]
        Some(_) => rustix::process::prlimit(pid, limit.resource, values).map(drop),
        #[cfg(not(target_os = "linux"))]
        Some(_) => Err(Errno::NOSYS),
    }
}
