//! A thread's activity, from its *wait channel*: the name of the kernel function in which it sleeps.
//!
//! Any process of the same user may read that name, so this is the way when the system call is hidden.
//! It tells the kind of wait, but not the descriptor. So a descriptor is named only if the process has
//! just one that fits. `poll` and `select` fit them all, and stay unknown.
//!
//! The names differ between kernels and compilers, which is why they are matched by their parts.

use std::os::fd::RawFd;
use std::time::Duration;

use rustix::process::Pid;
use unwedge_core::run::internal::snapshot::{Activity, Descriptor, Direction, PipeEnd, Timeout};

use super::descriptors::{EPOLL_LINK, MAX_WATCHED, Watch};
use super::locks::LockRequest;
use super::{Inspector, ThreadId};

const FIFO_OPEN: &[&str] = &["wait_for_partner", "fifo_open"];
const LOCK: &[&str] = &["lock_inode_wait", "do_lock_file_wait", "fcntl_setlk", "sys_flock"];
const VFORK: &[&str] = &["vfork", "kernel_clone", "do_fork"];

/// The activity of a thread that is in an ordinary sleep.
pub(super) fn activity(thread: ThreadId, inspector: &mut Inspector) -> (Activity, Timeout) {
    let channel = Channel::of(thread);
    let process = thread.process;

    if channel.is(&["nanosleep"]) {
        (Activity::Sleep(None), Timeout::Set)
    } else if channel.is(&["sys_pause"]) {
        (Activity::Sleep(Some(Duration::MAX)), Timeout::Never)
    } else if channel.is(&["futex"]) {
        (Activity::Parked, Timeout::Unknown)
    } else if channel.is(&["sigsuspend", "sigtimedwait"]) {
        (Activity::Signal, Timeout::Unknown)
    } else if channel.0 == "do_wait" {
        (Activity::Child(None), Timeout::Never)
    } else if channel.is(LOCK) {
        let Inspector { locks, open_files, .. } = inspector;
        (Activity::Lock(locks.awaited(process, LockRequest::Unknown, open_files)), Timeout::Never)
    } else if channel.is(FIFO_OPEN) {
        (Activity::OpenFifo(None), Timeout::Never)
    } else if channel.is(&["pipe_read", "pipe_wait_readable"]) {
        (pipe_activity(thread, Direction::Read, inspector), Timeout::Never)
    } else if channel.is(&["pipe_write", "pipe_wait_writable"]) {
        (pipe_activity(thread, Direction::Write, inspector), Timeout::Never)
    } else if channel.is(&["ep_poll", "epoll_wait"]) {
        (epoll_activity(thread, inspector).unwrap_or(Activity::Unknown), Timeout::Unknown)
    } else if channel.is(&["inet_csk_accept"]) {
        let is_listener = |descriptor: &Descriptor| matches!(descriptor, Descriptor::Listener(_));
        (only_socket(process, inspector, is_listener), Timeout::Unknown)
    } else if channel.is(&["wait_woken", "sk_wait_data"]) {
        (connection_activity(process, inspector), Timeout::Unknown)
    } else {
        (Activity::Unknown, Timeout::Unknown)
    }
}

/// The activity of a thread that no signal can wake. The parent of a `vfork` is in that state too.
pub(super) fn uninterruptible_activity(thread: ThreadId) -> Activity {
    if Channel::of(thread).is(VFORK) { Activity::Child(None) } else { Activity::Uninterruptible }
}

/// For a thread in `restart_syscall`, by which a sleep, a `poll` or a futex goes on after a stop. The last
/// two show their own channels. The kernel skips the functions of a sleep, and names the entry point.
pub(super) fn is_restarted_sleep(thread: ThreadId) -> bool {
    Channel::of(thread).is(&["syscall", "sys_call"])
}

pub(super) fn is_opening_fifo(thread: ThreadId) -> bool {
    Channel::of(thread).is(FIFO_OPEN)
}

/// The name of a kernel function. It is empty or `0` if the kernel does not tell.
struct Channel(String);

impl Channel {
    fn of(thread: ThreadId) -> Self {
        Self(thread.read("wchan").unwrap_or_default())
    }

    fn is(&self, parts: &[&str]) -> bool {
        parts.iter().any(|part| self.0.contains(part))
    }
}

fn pipe_activity(thread: ThreadId, direction: Direction, inspector: &mut Inspector) -> Activity {
    match inspector.open_files.pipes_of(thread.process, direction)[..] {
        [only] => {
            Activity::Transfer(inspector.describe(thread.process, Watch::new(only, direction)))
        }
        // A helper thread may be reading a pipe of its own process, which is no wait at all.
        _ if !thread.is_main() => Activity::Unknown,
        _ => {
            let end = PipeEnd {
                fifo: None,
                direction,
                is_stdin: false,
                peers: Vec::new(),
                has_all_peers: false,
            };
            Activity::Transfer(Descriptor::Pipe(end))
        }
    }
}

fn epoll_activity(thread: ThreadId, inspector: &mut Inspector) -> Option<Activity> {
    let mut sets = Vec::new();
    for fd in descriptors_linked_to(thread.process, inspector, |link| link == EPOLL_LINK) {
        let set = Watch::all_in_epoll(thread.process, fd)?;
        // A duplicate of a descriptor shows the same set.
        if !sets.contains(&set) {
            sets.push(set);
        }
    }

    // Nothing tells on which of several sets a thread waits. The main thread is given all of them, as
    // the others are then the loops of its helpers. A helper is given none, since the main thread may be
    // blocked somewhere else, with nobody waiting on its set.
    if sets.len() > 1 && !thread.is_main() {
        return Some(Activity::Parked);
    }
    Some(Activity::EventLoop(inspector.describe_all(thread.process, &sets.concat())?))
}

/// Sockets share their wait channel with terminals, with `inotify` and with other devices. So the process
/// must have none of those.
fn connection_activity(process: Pid, inspector: &mut Inspector) -> Activity {
    let is_device = |link: &str| link.starts_with("/dev/") && link != "/dev/null";
    let shares_channel = |link: &str| is_device(link) || link.ends_with("notify");
    if !descriptors_linked_to(process, inspector, shares_channel).is_empty() {
        return Activity::Unknown;
    }
    only_socket(process, inspector, |descriptor| !matches!(descriptor, Descriptor::Listener(_)))
}

/// A transfer on the one socket of a process that `fits`, if there is just one.
fn only_socket(process: Pid, inspector: &mut Inspector, fits: fn(&Descriptor) -> bool) -> Activity {
    let sockets = descriptors_linked_to(process, inspector, |link| link.starts_with("socket:"));
    if sockets.len() > MAX_WATCHED {
        return Activity::Unknown;
    }

    let mut fitting = Vec::new();
    for fd in sockets {
        let descriptor = inspector.describe(process, Watch { fd, direction: None });
        if fits(&descriptor) && !fitting.contains(&descriptor) {
            fitting.push(descriptor);
        }
    }
    match <[Descriptor; 1]>::try_from(fitting) {
        Ok([only]) => Activity::Transfer(only),
        Err(_) => Activity::Unknown,
    }
}

fn descriptors_linked_to(
    process: Pid,
    inspector: &mut Inspector,
    is_wanted: impl Fn(&str) -> bool,
) -> Vec<RawFd> {
    let files = inspector.open_files.of(process).iter();
    files.filter(|file| is_wanted(&file.link)).map(|file| file.fd).collect()
}
