//! Notices that whoever started us has gone, also if one of its other children keeps our stdin open.

use std::fs;
use std::future::pending;
use std::os::fd::AsFd;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::time::sleep;

const PERIOD: Duration = Duration::from_millis(500);

/// Completes once nobody can read our stdout.
pub async fn of_the_reader() {
    of_the_peer(std::io::stdout(), PollFlags::empty()).await;
}

/// Completes once nobody can write to our stdin.
pub async fn of_the_writer() {
    // That is all that a socket tells when it is shut down.
    #[cfg(target_os = "linux")]
    let also = PollFlags::RDHUP;
    #[cfg(not(target_os = "linux"))]
    let also = PollFlags::empty();
    of_the_peer(std::io::stdin(), also).await;
}

async fn of_the_peer(stream: impl AsFd, also: PollFlags) {
    let is_closed = move || {
        let mut polled = [PollFd::new(&stream, also)];
        poll(&mut polled, Some(&Timespec::default())).is_ok()
            && polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP | also)
    };
    while !is_closed() {
        sleep(PERIOD).await;
    }
}

/// Completes once our present parent has died, unless it has only started us, as in `a | us | b &`.
pub fn of_the_parent() -> impl Future<Output = ()> {
    let parent = parent_id();
    let may_be_the_client = shares_a_stream(parent);
    async move {
        sleep(PERIOD).await;
        // A shell may not have closed its copies of a pipeline's ends at the first look.
        if !may_be_the_client || (!shares_a_stream(parent) && parent_id() == parent) {
            return pending().await;
        }
        of(parent).await;
    }
}

/// Completes once this process is no longer our parent.
pub async fn of(parent: u32) {
    while parent_id() == parent {
        sleep(PERIOD).await;
    }
}

/// Whether a process holds an end of our stdin or stdout, or that cannot be ruled out.
fn shares_a_stream(pid: u32) -> bool {
    let ours = [0, 1].map(|fd| fs::read_link(format!("/proc/self/fd/{fd}")));
    let ([Ok(stdin), Ok(stdout)], Ok(theirs)) = (ours, fs::read_dir(format!("/proc/{pid}/fd")))
    else {
        return true;
    };
    let is_ours =
        |link: PathBuf| (link == stdin || link == stdout) && link != Path::new("/dev/null");
    // The two ends of a socket have different names.
    stdin.to_string_lossy().starts_with("socket:")
        || theirs.flatten().filter_map(|fd| fs::read_link(fd.path()).ok()).any(is_ours)
}
