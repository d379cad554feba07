//! Detects that the process which started us has gone, without reading from or writing to it.
//!
//! Waiting for the end of stdin is not enough. We may have stopped reading, and another child of the
//! same parent may have inherited the pipe and keep it open. So the functions here check our streams
//! and our parent's pid at an interval. In this file, *parent* means the parent process.

use std::fs;
use std::future::pending;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::parent_id;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::time::sleep;
use unwedge_adapter::internal::ancestry;

/// A compromise: a departure is noticed soon, and an idle process seldom wakes.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// The events with which `poll` reports that a stream's other end is closed.
const CLOSED: PollFlags = PollFlags::ERR.union(PollFlags::HUP);

/// The event with which `poll` reports that a socket's other end has shut down only its writing.
#[cfg(target_os = "linux")]
const HALF_CLOSED: PollFlags = PollFlags::RDHUP;
#[cfg(not(target_os = "linux"))]
const HALF_CLOSED: PollFlags = PollFlags::empty();

/// Completes once nobody can read our stdout.
pub async fn stdout_closed() {
    while !is_closed(std::io::stdout().as_fd(), PollFlags::empty()) {
        sleep(CHECK_INTERVAL).await;
    }
}

/// Completes once nobody can write to our stdin.
pub async fn stdin_closed() {
    while !is_closed(std::io::stdin().as_fd(), HALF_CLOSED) {
        sleep(CHECK_INTERVAL).await;
    }
}

/// Whether `stream` reports [`CLOSED`], which `poll` does unasked, or one of the `extra_events`.
fn is_closed(stream: BorrowedFd<'_>, extra_events: PollFlags) -> bool {
    let mut polled = [PollFd::new(&stream, extra_events)];
    let no_wait = Timespec::default();
    match poll(&mut polled, Some(&no_wait)) {
        Ok(_) => polled[0].revents().intersects(CLOSED | extra_events),
        // A signal or a lack of memory says nothing about the stream, and the caller checks again.
        Err(_) => false,
    }
}

/// Completes once our present parent has died, if that parent is the MCP client: the process at the
/// other end of our stdin or stdout.
///
/// It never completes for a parent that has only started us, as the shell in `a | unwedge | b &`.
/// Where `/proc` cannot tell the two apart, the parent counts as the MCP client.
pub fn client_parent_exited() -> impl Future<Output = ()> {
    // These are read before the first poll of the future, as the parent may be dead by then.
    let parent = parent_id();
    let shared_at_first = may_share_a_stream(parent);

    async move {
        // A shell holds the ends of a pipeline until it has started every command. So the parent
        // counts as the client only if it still has our streams a little later, or has died with them.
        sleep(CHECK_INTERVAL).await;
        let is_client = shared_at_first && (may_share_a_stream(parent) || parent_id() != parent);

        if is_client { parent_exited(parent).await } else { pending().await }
    }
}

/// Completes once the process `parent` is no longer our parent.
pub async fn parent_exited(parent: u32) {
    while parent_id() == parent {
        sleep(CHECK_INTERVAL).await;
    }
}

/// Completes once the process `pid`, which need not be our parent, has ended.
pub async fn process_ended(pid: u32) {
    // A pid is not reused within so short a time, and if it were, this would only complete late.
    while ancestry::is_alive(pid) {
        sleep(CHECK_INTERVAL).await;
    }
}

/// Whether a process holds an end of our stdin or stdout, or `/proc` cannot rule that out.
fn may_share_a_stream(pid: u32) -> bool {
    let Ok(stdin) = fs::read_link("/proc/self/fd/0") else { return true };
    let Ok(stdout) = fs::read_link("/proc/self/fd/1") else { return true };
    let Ok(descriptors) = fs::read_dir(format!("/proc/{pid}/fd")) else { return true };

    // Both ends of a pipe have the same name in `/proc`, but the two ends of a socket do not. So
    // the comparison below could not find the other end of a socket, and rules nothing out.
    if stdin.to_string_lossy().starts_with("socket:") {
        return true;
    }

    // A descriptor that cannot be read has been closed meanwhile. Two processes that both have
    // `/dev/null` open are not connected by it.
    for descriptor in descriptors.flatten() {
        let Ok(target) = fs::read_link(descriptor.path()) else { continue };
        if (target == stdin || target == stdout) && target != Path::new("/dev/null") {
            return true;
        }
    }
    false
}
