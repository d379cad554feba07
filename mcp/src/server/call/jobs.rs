//! The processes that tools with `background = "keep"` leave running. They end with the server.

use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use unwedge_adapter::internal::TreeHandle;

use crate::server::LAST_GRACE;

/// How often it looks whether they have ended by themselves.
const PERIOD: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Jobs(TaskTracker);

impl Jobs {
    /// Ends these once `stop` is cancelled. If we are killed first, our keeper does.
    pub fn add(&self, jobs: TreeHandle, stop: CancellationToken) {
        self.0.spawn(async move {
            while stop.run_until_cancelled(sleep(PERIOD)).await.is_some() {
                if spawn_blocking(move || jobs.is_empty()).await.is_ok_and(|is_empty| is_empty) {
                    return jobs.release();
                }
            }
            // If that fails, the keeper still has them.
            let _ = spawn_blocking(move || jobs.end(LAST_GRACE)).await;
        });
    }

    pub async fn ended(&self) {
        self.0.close();
        self.0.wait().await;
    }
}
