//! The clock and timers: the core's `Instant`, read from a runtime.

use std::future::poll_fn;
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::FutureExt;
use unwedge_core::Instant;

use crate::runtime::Runtime;

static ORIGIN: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);

pub(crate) fn now<R: Runtime>() -> Instant {
    let origin = *ORIGIN;
    Instant::ZERO + R::now().saturating_duration_since(origin)
}

/// The time on a clock that no test can pause.
pub(crate) fn real_now() -> Instant {
    Instant::ZERO + ORIGIN.elapsed()
}

pub(crate) fn to_std(instant: Instant) -> std::time::Instant {
    *ORIGIN + instant.duration_since(Instant::ZERO)
}

/// The time with the wall clock's, as the protocol needs it.
#[cfg(all(unix, feature = "broker"))]
pub(crate) fn now_with_date<R: Runtime>() -> unwedge_protocol::Now {
    let since = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    unwedge_protocol::Now { instant: now::<R>(), unix_ms: since.as_millis() as u64 }
}

/// Wakes a task at a deadline that may move.
#[derive(Debug)]
pub(crate) struct Alarm<R: Runtime>(Option<(Instant, R::Timer)>);

impl<R: Runtime> Alarm<R> {
    /// Runtimes overflow on far instants, so a far deadline is reached in steps.
    const FARTHEST: Duration = Duration::from_secs(30 * 86_400);

    pub(crate) const fn new() -> Self {
        Self(None)
    }

    /// Wakes the task no later than `deadline`, and perhaps earlier. The caller decides expiry
    /// from the clock, since a busy runtime can leave an elapsed timer pending.
    pub(crate) fn wake_by(&mut self, cx: &mut Context<'_>, now: Instant, deadline: Instant) {
        let deadline = deadline.min(now + Self::FARTHEST);
        // An earlier timer is kept: one needless wake-up is cheaper than moving it every time.
        self.0.take_if(|(armed, _)| *armed > deadline || *armed <= now);
        let (_, timer) = self.0.get_or_insert_with(|| (deadline, R::timer(to_std(deadline))));
        if timer.poll(cx).is_ready() {
            self.0 = None;
            cx.waker().wake_by_ref();
        }
    }

    /// Ready once the clock has reached `deadline`.
    pub(crate) fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let now = now::<R>();
        if now >= deadline {
            return Poll::Ready(());
        }
        self.wake_by(cx, now, deadline);
        Poll::Pending
    }
}

pub(crate) async fn sleep<R: Runtime>(span: Duration) {
    let (deadline, mut alarm) = (now::<R>() + span, Alarm::<R>::new());
    poll_fn(|cx| alarm.poll_until(cx, deadline)).await;
}
