//! Reading and setting the soft values of resource limits, in which runs store their marks.

#[cfg(target_os = "linux")]
use rustix::process::Pid;
use rustix::process::{Resource, Rlimit, setrlimit};

/// A soft value for a resource limit. Setting it also sets the hard value to unlimited, so it is only for
/// limits whose hard value already is.
#[derive(Clone, Copy)]
pub(crate) struct SoftLimit {
    pub(crate) resource: Resource,
    pub(crate) value: u64,
}

impl SoftLimit {
    fn to_rlimit(self) -> Rlimit {
        Rlimit { current: Some(self.value), maximum: None }
    }
}

/// Reads a soft limit of any process. rustix cannot read another process's limit without setting it.
#[cfg(target_os = "linux")]
pub(crate) fn soft_limit(pid: Pid, resource: Resource) -> rustix::io::Result<u64> {
    /// The kernel's `struct rlimit64`.
    #[repr(C)]
    struct Rlimit64 {
        soft: u64,
        hard: u64,
    }

    let no_new_limit = std::ptr::null::<Rlimit64>();
    let mut limit = Rlimit64 { soft: 0, hard: 0 };
    // SAFETY: the new limit may be null, and the kernel writes one `Rlimit64` to the last pointer.
    let result = unsafe {
        libc::syscall(
            libc::SYS_prlimit64,
            pid.as_raw_pid(),
            resource as u32,
            no_new_limit,
            &raw mut limit,
        )
    };
    if result == 0 { Ok(limit.soft) } else { Err(super::last_errno()) }
}

/// Sets a soft limit of another process.
#[cfg(target_os = "linux")]
pub(crate) fn set_soft_limit_of(pid: Pid, limit: SoftLimit) -> rustix::io::Result<()> {
    rustix::process::prlimit(Some(pid), limit.resource, limit.to_rlimit())?;
    Ok(())
}

/// Sets a soft limit of this process, if it can. It is async-signal-safe.
///
/// It cannot if the library's user has given the command a hook that sets a hard limit. The child must
/// then still start, only without its mark in that limit.
pub(super) fn try_set_own_soft_limit(limit: SoftLimit) {
    #[expect(clippy::let_underscore_must_use, reason = "a child cannot log before its `exec`")]
    let _ = setrlimit(limit.resource, limit.to_rlimit());
}
