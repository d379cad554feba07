//! Clocks and timers, in terms of the core's `Instant`.
//!
//! There are two clocks, which count from the same origin. Sessions and the broker follow the
//! runtime's clock, [`now`], which a test can pause. Runs follow [`real_now`], as their children do.
//!
//! Whether a deadline has passed is always decided by reading a clock, and never by whether a timer
//! has fired. A busy runtime can leave a timer pending after its time.

use std::future::poll_fn;
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::FutureExt;
use unwedge_core::Instant;

use crate::runtime::Runtime;

/// The moment that `Instant::ZERO` stands for: the first time that either clock was read.
static ORIGIN: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);

/// The time on the runtime's clock.
pub(crate) fn now<R: Runtime>() -> Instant {
    // The first use sets the origin, which must come before the reading.
    let origin = *ORIGIN;
    Instant::ZERO + R::now().saturating_duration_since(origin)
}

/// The time on a clock that no test can pause.
pub fn real_now() -> Instant {
    Instant::ZERO + ORIGIN.elapsed()
}

/// Converts a time on either clock to the type that a runtime's timers take.
pub(crate) fn to_std(instant: Instant) -> std::time::Instant {
    *ORIGIN + instant.duration_since(Instant::ZERO)
}

/// The time on the runtime's clock together with the date, which the protocol puts in messages.
#[cfg(feature = "broker")]
pub(crate) fn now_with_date<R: Runtime>() -> unwedge_protocol::Now {
    // A system clock that is set before 1970 gives the earliest date that a frame can carry.
    let since_epoch = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    unwedge_protocol::Now { instant: now::<R>(), unix_ms: since_epoch.as_millis() as u64 }
}

/// Wakes an async task at a deadline on the runtime's clock. The deadline may differ from poll to poll.
#[derive(Debug)]
pub(crate) struct Alarm<R: Runtime> {
    armed: Option<ArmedTimer<R>>,
}

#[derive(Debug)]
struct ArmedTimer<R: Runtime> {
    fires_at: Instant,
    timer: R::Timer,
}

impl<R: Runtime> Alarm<R> {
    /// The longest that one timer is set for. A deadline can be centuries away, as with no timeout,
    /// and a runtime's timer can overflow on that. So a far deadline is reached in steps. The 30 days
    /// are arbitrary.
    const MAX_STEP: Duration = Duration::from_secs(30 * 24 * 60 * 60);

    pub(crate) const fn new() -> Self {
        Self { armed: None }
    }

    /// Wakes the task no later than `deadline`, and perhaps earlier. The caller must read the clock
    /// to know whether the deadline has passed.
    pub(crate) fn wake_by(&mut self, cx: &mut Context<'_>, now: Instant, deadline: Instant) {
        let deadline = deadline.min(now + Self::MAX_STEP);
        let armed = match &mut self.armed {
            // A timer that fires too early is kept: one needless wake-up is cheaper than replacing
            // the timer each time that the deadline moves.
            Some(armed) if now < armed.fires_at && armed.fires_at <= deadline => armed,
            stale => {
                stale.insert(ArmedTimer { fires_at: deadline, timer: R::timer(to_std(deadline)) })
            }
        };

        // A timer that has already fired will wake nobody, so the task must be woken here.
        if armed.timer.poll(cx).is_ready() {
            self.armed = None;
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

/// Waits for `duration` on the runtime's clock.
pub(crate) async fn sleep<R: Runtime>(duration: Duration) {
    let deadline = now::<R>() + duration;
    let mut alarm = Alarm::<R>::new();
    poll_fn(|cx| alarm.poll_until(cx, deadline)).await;
}
