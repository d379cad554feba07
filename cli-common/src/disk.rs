//! Work that a disk can hold up for good.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// Starts `work` on a thread of its own, as stuck threads would use up the runtime's pool. Gives `None`
/// if it is not done within `limit`, and its result is then dropped whenever it comes.
pub fn within<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    limit: Duration,
    work: F,
) -> impl Future<Output = Option<T>> + use<T, F> {
    let ((sender, result), runtime) = (oneshot::channel(), Handle::current());
    let started = std::thread::Builder::new().name("unwedge-disk".into()).spawn(move || {
        let _entered = runtime.enter();
        let _ = sender.send(work());
    });
    if let Err(error) = started {
        tracing::warn!("cannot start a thread: {error}");
    }
    async move { timeout(limit, result).await.ok()?.ok() }
}
