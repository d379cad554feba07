//! Puts a timeout on blocking work that a hung disk could hold up forever.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// Starts `work` at once, and returns a future for its result.
///
/// The future gives `None` if the work is not done within `limit`, panics, or cannot be started. Work
/// that is late is not interrupted, and its result is dropped. Each piece of work gets a new thread,
/// because threads that are stuck forever would use up tokio's pool of blocking threads.
pub fn within<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    limit: Duration,
    work: F,
) -> impl Future<Output = Option<T>> + use<T, F> {
    let (sender, receiver) = oneshot::channel();
    let runtime = Handle::current();

    let spawned = std::thread::Builder::new().name("unwedge-disk".into()).spawn(move || {
        // The work may call `Command::spawn`, which needs the tokio runtime.
        let _entered = runtime.enter();
        if sender.send(work()).is_err() {
            tracing::debug!("work on the disk has finished after its caller stopped waiting");
        }
    });
    if let Err(error) = spawned {
        tracing::warn!("cannot start a thread: {error}");
    }

    async move {
        match timeout(limit, receiver).await {
            Ok(Ok(result)) => Some(result),
            // The thread has panicked or failed to start. Either has been reported on stderr.
            Ok(Err(_no_result)) => None,
            Err(_elapsed) => None,
        }
    }
}
