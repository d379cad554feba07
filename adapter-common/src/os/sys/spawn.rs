//! Starting a child without `fork`, which is 70 times slower from a host of 2 GiB.
//!
//! std forks as soon as a command has a hook, and `posix_spawn` can neither set a limit nor give a
//! pidfd. So this does what `posix_spawn` does inside: the child borrows our memory, and this thread
//! waits until it has called `exec`.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{io, ptr};

use libc::{c_char, c_int, c_void};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, WaitOptions, waitpid};

use super::calls::checked;
use super::limits::{SoftLimit, set_soft_limit};
use super::signals::{block_signals, reset_all_signals, restore_mask};

const STACK_SIZE: usize = 64 << 10;

/// What a new process leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Leads {
    Group,
    Session,
    /// A session whose controlling terminal is its stdout.
    Terminal,
}

/// A process to start with no signal blocked or ignored.
pub(crate) struct Spawn<'a> {
    pub(crate) file: &'a Path,
    /// With the program's name first.
    pub(crate) args: Vec<&'a OsStr>,
    pub(crate) vars: Vec<(OsString, OsString)>,
    pub(crate) folder: Option<&'a Path>,
    pub(crate) streams: [BorrowedFd<'a>; 3],
    pub(crate) leads: Leads,
    pub(crate) limit: Option<SoftLimit>,
    pub(crate) wants_pidfd: bool,
}

/// All that the child needs, made ready so that it need not allocate.
struct Prepared {
    file: CString,
    argv: Vec<*const c_char>,
    envp: Vec<*const c_char>,
    folder: Option<CString>,
    streams: [c_int; 3],
    leads: Leads,
    limit: Option<SoftLimit>,
    /// The child puts the reason here if it cannot `exec`.
    error: Option<io::Error>,
}

impl Spawn<'_> {
    /// The pidfd comes with the process, so it is there even if something else reaps that at once.
    pub(crate) fn start(self) -> io::Result<(Pid, Option<OwnedFd>)> {
        let args: Vec<CString> = self.args.into_iter().map(c_string).collect::<io::Result<_>>()?;
        let mut vars = Vec::new();
        for (name, value) in &self.vars {
            vars.push(c_string(&[&**name, value].join("=".as_ref()))?);
        }
        let mut prepared = Prepared {
            file: c_string(self.file.as_ref())?,
            argv: pointers(&args),
            envp: pointers(&vars),
            folder: self.folder.map(|folder| c_string(folder.as_ref())).transpose()?,
            streams: self.streams.map(|stream| stream.as_raw_fd()),
            leads: self.leads,
            limit: self.limit,
            error: None,
        };
        let started = match clone(&mut prepared, self.wants_pidfd) {
            // Some emulators refuse the flag.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => {
                clone(&mut prepared, false)?
            }
            started => started?,
        };
        let Some(error) = prepared.error else { return Ok(started) };
        // It has exited. This fails only if the host has reaped it in some other way.
        let _ = retry_on_intr(|| waitpid(Some(started.0), WaitOptions::empty()));
        Err(error)
    }
}

fn clone(prepared: &mut Prepared, wants_pidfd: bool) -> io::Result<(Pid, Option<OwnedFd>)> {
    extern "C" fn child(prepared: *mut c_void) -> c_int {
        // SAFETY: this is the pointer from below, whose owner does not run meanwhile.
        let prepared = unsafe { &mut *prepared.cast::<Prepared>() };
        let Err(error) = prepared.exec();
        prepared.error = Some(error);
        127
    }

    let mut flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    if wants_pidfd {
        flags |= libc::CLONE_PIDFD;
    }
    // Of `u128`, for the alignment of a stack.
    let mut stack = Vec::<u128>::with_capacity(STACK_SIZE / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let mut pidfd: c_int = -1;
    // No handler of ours may run in the child, on our memory.
    let mask = block_signals();
    // SAFETY: the call returns only once the child has left our memory, so the stack and `prepared`
    // outlive its use of them. The child makes only async-signal-safe calls, and cannot unwind.
    let cloned = checked(unsafe {
        libc::clone(child, top.cast(), flags, ptr::from_mut(prepared).cast(), &raw mut pidfd)
    });
    restore_mask(&mask);
    let pid = Pid::from_raw(cloned?).expect("only the child would get 0");
    // SAFETY: the kernel has just made this descriptor for us.
    let pidfd = if pidfd < 0 { None } else { Some(unsafe { OwnedFd::from_raw_fd(pidfd) }) };
    Ok((pid, pidfd))
}

impl Prepared {
    /// Runs in the child. It must not allocate or take a lock.
    fn exec(&self) -> io::Result<Infallible> {
        if let Some(limit) = self.limit {
            // Without it, the mark is still in the variables.
            let _ = set_soft_limit(None, limit);
        }
        // SAFETY: the calls take integers, and strings and lists that end with null and outlive them.
        unsafe {
            checked(if self.leads == Leads::Group { libc::setpgid(0, 0) } else { libc::setsid() })?;
            let mut streams = self.streams;
            // In a host that has closed its own streams, one of these could overwrite another.
            for stream in streams.iter_mut().filter(|stream| **stream < 3) {
                *stream = checked(libc::fcntl(*stream, libc::F_DUPFD_CLOEXEC, 3))?;
            }
            for (number, stream) in (0..).zip(streams) {
                checked(libc::dup2(stream, number))?;
            }
            if self.leads == Leads::Terminal {
                checked(libc::ioctl(libc::STDOUT_FILENO, libc::TIOCSCTTY as _, 0))?;
            }
            if let Some(folder) = &self.folder {
                checked(libc::chdir(folder.as_ptr()))?;
            }
            reset_all_signals();
            libc::execve(self.file.as_ptr(), self.argv.as_ptr(), self.envp.as_ptr());
        }
        Err(io::Error::last_os_error())
    }
}

fn c_string(text: &OsStr) -> io::Result<CString> {
    let has_nul =
        |_| io::Error::new(io::ErrorKind::InvalidInput, "nul byte found in provided data");
    CString::new(text.as_bytes()).map_err(has_nul)
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}
