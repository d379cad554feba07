//! The processes that tools with `background = "keep"` have left running. They end with the server.

use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use unwedge_adapter::internal::TreeHandle;

use crate::server::SHUTDOWN_GRACE;

/// How often a process tree is checked for having ended by itself. Nobody waits for that news, so
/// the check can be rare.
const CHECK_PERIOD: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct KeptJobs {
    /// One async task for each process tree.
    watchers: TaskTracker,
}

impl KeptJobs {
    /// Ends the processes of `tree` once `stop` is cancelled. If the server is killed before that,
    /// its keeper ends them.
    pub fn add(&self, tree: TreeHandle, stop: CancellationToken) {
        self.watchers.spawn(watch(tree, stop));
    }

    /// Waits until every tree has ended.
    pub async fn wait_for_all(&self) {
        self.watchers.close();
        self.watchers.wait().await;
    }
}

async fn watch(tree: TreeHandle, stop: CancellationToken) {
    while stop.run_until_cancelled(sleep(CHECK_PERIOD)).await.is_some() {
        // If the check panics, the tree counts as alive, so that it is still ended with the server.
        let is_empty = spawn_blocking(move || tree.is_empty()).await.unwrap_or(false);
        if is_empty {
            // The keeper need not watch over this tree any longer.
            tree.unregister();
            return;
        }
    }

    if let Err(error) = spawn_blocking(move || tree.end(SHUTDOWN_GRACE)).await {
        tracing::debug!("leaving a tool's processes to the keeper: {error}");
    }
}
