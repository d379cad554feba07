//! Notices that the client has gone, though one of its other children keeps our stdin open.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::getppid;

const PERIOD: Duration = Duration::from_millis(500);

/// Completes once nobody can read our stdout, or our present parent has died.
pub fn of_the_client() -> impl Future<Output = ()> {
    let parent = getppid();
    async move {
        while getppid() == parent && !is_stdout_closed() {
            tokio::time::sleep(PERIOD).await;
        }
    }
}

fn is_stdout_closed() -> bool {
    let stdout = std::io::stdout();
    let mut polled = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut polled, Some(&Timespec::default())).is_ok()
        && polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}
