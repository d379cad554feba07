//! The guard's clock and timer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Sleep, sleep};
use unwedge_core::Instant;

/// An alarm that is later than this was held up, as by Ctrl-Z in the client's terminal.
const LATE: Duration = Duration::from_secs(1);
/// The time that we then get to read the answers that came meanwhile.
const CATCH_UP: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub struct Alarm {
    origin: tokio::time::Instant,
    sleep: Pin<Box<Sleep>>,
    set_for: Option<Instant>,
    is_catching_up: bool,
}

impl Alarm {
    pub fn new() -> Self {
        let (origin, sleep) = (tokio::time::Instant::now(), Box::pin(sleep(Duration::ZERO)));
        Self { origin, sleep, set_for: None, is_catching_up: false }
    }

    pub fn now(&self) -> Instant {
        Instant::ZERO + self.origin.elapsed()
    }

    /// Rings at `due`, or before. It is not put off, as that would cost something for each call.
    pub fn poll(&mut self, cx: &mut Context<'_>, due: Option<Instant>) -> Poll<()> {
        let Some(due) = due else { return Poll::Pending };
        if self.set_for.is_none_or(|set| due < set) {
            self.sleep.as_mut().reset(self.origin + due.duration_since(Instant::ZERO));
            self.set_for = Some(due);
        }
        ready!(self.sleep.as_mut().poll(cx));
        if !std::mem::take(&mut self.is_catching_up) && self.now().duration_since(due) > LATE {
            self.is_catching_up = true;
            self.sleep.as_mut().reset(tokio::time::Instant::now() + CATCH_UP);
            ready!(self.sleep.as_mut().poll(cx));
        }
        self.set_for = None;
        Poll::Ready(())
    }
}
