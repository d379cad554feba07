//! Notices that the client has gone, though one of its other children keeps our stdin open.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, getppid};

const PERIOD: Duration = Duration::from_millis(500);

/// Completes once nobody can read our stdout, or our `parent` has died, once that is known.
pub async fn of_the_client(parent: Arc<OnceLock<Option<Pid>>>) {
    while parent.get().is_none_or(|&parent| parent == getppid()) && !is_stdout_closed() {
        tokio::time::sleep(PERIOD).await;
    }
}

fn is_stdout_closed() -> bool {
    let stdout = std::io::stdout();
    let mut polled = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut polled, Some(&Timespec::default())).is_ok()
        && polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}
