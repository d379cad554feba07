//! Puts a timeout on blocking work that a hung disk could hold up forever.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// Starts `work` at once, and returns a future for its result.
///
/// The future gives `None` if the work is not done within `limit`, panics, or cannot be started. Work
/// that is late is not interrupted, and its result is dropped. Each piece of work gets a new thread,
/// because threads that are stuck forever would use up the runtime's blocking pool.
pub fn within<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    limit: Duration,
    work: F,
) -> impl Future<Output = Option<T>> + use<T, F> {
    let (sender, receiver) = oneshot::channel();
    let runtime = Handle::current();

    let spawned = std::thread::Builder::new().name("unwedge-disk".into()).spawn(move || {
        // The work may start a run, which needs the runtime.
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
            Ok(Err(_)) | Err(_) => None,
        }
    }
}
