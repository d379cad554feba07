//! Starting a child without `fork`, which is 70 times slower from a host of 2 GiB.
//!
//! std forks as soon as a command has a hook, and `posix_spawn` can neither set a limit nor give a
//! pidfd. So this module does what `posix_spawn` does inside:
//!
//! 1. The host prepares all that the child needs, as C strings.
//! 2. `clone` starts the child in the host's own memory, on a stack of its own. The calling thread is
//!    suspended until the child has called `exec` or has exited.
//! 3. The child sets itself up, and calls `exec`. If that fails, it leaves the error in the shared
//!    memory and exits.
//!
//! The host's other threads go on running meanwhile, so the child must be async-signal-safe.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{io, ptr};

use libc::{c_char, c_int, c_void};
use rustix::process::Pid;

use super::checked;
use super::hooks::make_stdout_the_controlling_terminal;
use super::limits::{SoftLimit, try_set_own_soft_limit};
use super::process::{FIRST_OTHER_DESCRIPTOR, Spawned, new_session, wait_and_reap};
use super::signals::{block_signals, reset_all_signals, restore_mask};

/// The size in bytes of the stack that the child uses until its `exec`. It is generous for the few
/// system calls that the child makes.
const STACK_SIZE: usize = 64 << 10;

/// The exit code of a child that could not `exec`, as in a shell. The host reads the error itself from
/// [`ChildContext::error`].
const EXEC_FAILED: c_int = 127;

/// How far a new child is set apart from the host. In each case it leads a new process group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Isolation {
    /// It stays in the host's Unix session.
    Group,
    /// It leads a new Unix session, which has no controlling terminal.
    Session,
    /// It leads a new Unix session, whose controlling terminal is its stdout.
    SessionWithTerminal,
}

/// A child to start. It begins with no signal blocked or ignored.
pub(crate) struct Spawn<'a> {
    /// The program's file. It is not looked for in `PATH`.
    pub(crate) file: &'a Path,
    /// The arguments, with the program's name first.
    pub(crate) args: Vec<&'a OsStr>,
    /// The names and values of all its variables.
    pub(crate) vars: Vec<(OsString, OsString)>,
    /// Its working folder, if that is not the host's.
    pub(crate) folder: Option<&'a Path>,
    /// Its stdin, stdout and stderr.
    pub(crate) streams: [BorrowedFd<'a>; 3],
    pub(crate) isolation: Isolation,
    /// A limit to set in the child, if it can be set.
    pub(crate) limit: Option<SoftLimit>,
    /// Whether to ask for a pidfd. It is made together with the child, so it exists even if other code
    /// reaps the child at once.
    pub(crate) wants_pidfd: bool,
}

impl Spawn<'_> {
    /// Starts the child, and returns once it has called `exec`.
    pub(crate) fn start(self) -> io::Result<Spawned> {
        let mut args = Vec::with_capacity(self.args.len());
        for arg in &self.args {
            args.push(to_c_string(arg)?);
        }
        let mut vars = Vec::with_capacity(self.vars.len());
        for (name, value) in &self.vars {
            let assignment = [name.as_os_str(), value.as_os_str()].join(OsStr::new("="));
            vars.push(to_c_string(&assignment)?);
        }
        let folder = match self.folder {
            Some(folder) => Some(to_c_string(folder.as_os_str())?),
            None => None,
        };
        let mut context = ChildContext {
            file: to_c_string(self.file.as_os_str())?,
            argv: null_terminated_pointers(&args),
            envp: null_terminated_pointers(&vars),
            folder,
            streams: self.streams.map(|stream| stream.as_raw_fd()),
            isolation: self.isolation,
            limit: self.limit,
            error: None,
        };

        let pidfd_flag = if self.wants_pidfd { libc::CLONE_PIDFD } else { 0 };
        let spawned = match clone_child(&mut context, pidfd_flag) {
            // Some emulators refuse the flag for a pidfd. The caller then tries to open one afterwards.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                clone_child(&mut context, 0)?
            }
            result => result?,
        };

        if let Some(error) = context.error {
            wait_and_reap(spawned.pid);
            return Err(error);
        }
        Ok(spawned)
    }
}

/// Starts a child that runs [`child_main`], and returns once it has called `exec` or has exited.
fn clone_child(context: &mut ChildContext, extra_flags: c_int) -> io::Result<Spawned> {
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD | extra_flags;
    let context = ptr::from_mut(context).cast::<c_void>();
    let mut raw_pidfd: RawFd = -1;

    // Elements of `u128` give the stack the alignment that it needs. It grows downwards from its end.
    let mut stack = Vec::<u128>::with_capacity(STACK_SIZE / size_of::<u128>());
    let stack_top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast::<c_void>();

    // The child inherits this mask. So none of the host's handlers runs in it, on the host's memory.
    let old_mask = block_signals();
    // SAFETY: `clone` returns only once the child has stopped using our memory, so the stack and the
    // context outlive that use. The child is async-signal-safe, and cannot unwind.
    let cloned =
        checked(unsafe { libc::clone(child_main, stack_top, flags, context, &raw mut raw_pidfd) });
    restore_mask(&old_mask);

    let pid = Pid::from_raw(cloned?).expect("`clone` never returns in the child");
    let mut pidfd = None;
    if raw_pidfd >= 0 {
        // SAFETY: the kernel has just made this descriptor for us, so nothing else owns it.
        pidfd = Some(unsafe { OwnedFd::from_raw_fd(raw_pidfd) });
    }
    Ok(Spawned { pid, pidfd })
}

/// The child's entry point. It returns, with the child's exit code, only if the child cannot `exec`.
extern "C" fn child_main(context: *mut c_void) -> c_int {
    // SAFETY: `clone_child` made this pointer from an exclusive reference, and its thread is suspended.
    let context = unsafe { &mut *context.cast::<ChildContext>() };
    let Err(error) = context.set_up_and_exec();
    context.error = Some(error);
    EXEC_FAILED
}

/// All that the child needs, prepared so that it does not have to allocate.
struct ChildContext {
    file: CString,
    /// These two point into strings that [`Spawn::start`] owns until the child is done with them.
    argv: Vec<*const c_char>,
    envp: Vec<*const c_char>,
    folder: Option<CString>,
    streams: [RawFd; 3],
    isolation: Isolation,
    limit: Option<SoftLimit>,
    /// Where the child leaves the reason if it cannot `exec`.
    error: Option<io::Error>,
}

/// These methods run in the child.
impl ChildContext {
    fn set_up_and_exec(&self) -> io::Result<Infallible> {
        if let Some(limit) = self.limit {
            try_set_own_soft_limit(limit);
        }

        if self.isolation == Isolation::Group {
            // SAFETY: `setpgid` takes integers, and touches no memory.
            checked(unsafe { libc::setpgid(0, 0) })?;
        } else {
            new_session()?;
        }

        self.redirect_streams()?;
        if self.isolation == Isolation::SessionWithTerminal {
            make_stdout_the_controlling_terminal()?;
        }

        if let Some(folder) = &self.folder {
            // SAFETY: the pointer is to a live C string.
            checked(unsafe { libc::chdir(folder.as_ptr()) })?;
        }

        reset_all_signals();
        // SAFETY: the file is a live C string, and both lists hold live C strings and end with null.
        unsafe { libc::execve(self.file.as_ptr(), self.argv.as_ptr(), self.envp.as_ptr()) };
        Err(io::Error::last_os_error())
    }

    /// Makes `streams` the child's stdin, stdout and stderr.
    fn redirect_streams(&self) -> io::Result<()> {
        // If the host has closed its own standard streams, a source can have one of their numbers, and
        // would be overwritten before it is copied. So such a source is moved up first.
        let mut sources = self.streams;
        for source in &mut sources {
            if *source < FIRST_OTHER_DESCRIPTOR {
                // SAFETY: this request takes integers, and adds only to the child's own descriptors.
                let moved =
                    unsafe { libc::fcntl(*source, libc::F_DUPFD_CLOEXEC, FIRST_OTHER_DESCRIPTOR) };
                *source = checked(moved)?;
            }
        }

        let targets = [libc::STDIN_FILENO, libc::STDOUT_FILENO, libc::STDERR_FILENO];
        for (source, target) in sources.into_iter().zip(targets) {
            // SAFETY: the child has its own table of descriptors, so this closes none of the host's.
            checked(unsafe { libc::dup2(source, target) })?;
        }
        Ok(())
    }
}

/// Converts text for the system. If it has a NUL, this fails with the same error as std does.
fn to_c_string(text: &OsStr) -> io::Result<CString> {
    CString::new(text.as_bytes())
        .map_err(|_| io::Error::new(io::ErrorKind::InvalidInput, "nul byte found in provided data"))
}

fn null_terminated_pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}
