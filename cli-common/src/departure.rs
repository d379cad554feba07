//! Detects that the process which started us has gone, without reading from or writing to it.
//!
//! Waiting for the end of stdin is not enough. We may have stopped reading, and another child of the
//! same parent may have inherited the pipe and keep it open. So the functions here check our streams
//! and our parent's pid at an interval. In this file, *parent* means the parent process.

use std::future::pending;
use std::time::Duration;

use tokio::time::sleep;
use unwedge_adapter::internal::ancestry::{self, parent_id};

use crate::stdio::{is_stdin_closed, is_stdout_closed, may_share_a_stream};

/// A compromise: a departure is noticed soon, and an idle process seldom wakes.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Completes once nobody can read our stdout.
pub async fn stdout_closed() {
    while !is_stdout_closed().await {
        sleep(CHECK_INTERVAL).await;
    }
}

/// Completes once nobody can write to our stdin.
pub async fn stdin_closed() {
    while !is_stdin_closed().await {
        sleep(CHECK_INTERVAL).await;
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
