//! The guard's clock and its one timer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Sleep, sleep};
use unwedge_core::Instant;

/// If the timer fires later than this after its deadline, the guard was probably suspended, as by
/// Ctrl-Z in the client's terminal. It is a guess at more than a busy machine delays a timer.
const SUSPENSION_THRESHOLD: Duration = Duration::from_secs(1);
/// After a suspension the timer waits this much longer. That gives the guard time to read the
/// responses that came meanwhile, before it would fail their requests. The length is a guess.
const CATCH_UP_DELAY: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub struct Timer {
    /// The moment that [`Instant::ZERO`] stands for.
    origin: tokio::time::Instant,
    sleep: Pin<Box<Sleep>>,
    /// The deadline for which `sleep` was set. `None` once it has fired.
    armed_for: Option<Instant>,
    /// Whether `sleep` is now waiting out [`CATCH_UP_DELAY`].
    is_catching_up: bool,
}

impl Timer {
    pub fn new() -> Self {
        Self {
            origin: tokio::time::Instant::now(),
            sleep: Box::pin(sleep(Duration::ZERO)),
            armed_for: None,
            is_catching_up: false,
        }
    }

    pub fn now(&self) -> Instant {
        Instant::ZERO + self.origin.elapsed()
    }

    /// Is ready at `deadline`, or at an earlier deadline that was given to a previous poll.
    ///
    /// Every response moves the guard's deadline later, and resetting the timer each time would slow
    /// each request down. So the timer is only ever moved earlier, and the caller must expect it to
    /// fire when nothing is due.
    pub fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if self.armed_for.is_none_or(|armed_for| deadline < armed_for) {
            self.sleep.as_mut().reset(self.origin + deadline.duration_since(Instant::ZERO));
            self.armed_for = Some(deadline);
        }
        ready!(self.sleep.as_mut().poll(cx));

        // If the extra wait is pending, a later poll resumes at the `ready!` above. The flag then keeps
        // that poll, which is later still, from starting another wait.
        if !self.is_catching_up && self.now().duration_since(deadline) > SUSPENSION_THRESHOLD {
            self.is_catching_up = true;
            self.sleep.as_mut().reset(tokio::time::Instant::now() + CATCH_UP_DELAY);
            ready!(self.sleep.as_mut().poll(cx));
        }
        self.is_catching_up = false;
        self.armed_for = None;
        Poll::Ready(())
    }
}
