//! `Timer`, on the real clock. A runtime's own may be paused for a test, and a child's never is.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};

use unwedge_core::Instant;

use crate::clock;
use crate::os::threads;
use crate::sync::lock;

/// A deadline, and a number that tells apart those that are equal.
type Key = (Instant, u64);

struct Timers {
    armed: BTreeMap<Key, Waker>,
    count: u64,
    /// The process that has the thread. A `fork` of it has none.
    thread_in: Option<u32>,
    /// When the thread wakes by itself.
    wakes_at: Option<Instant>,
}

static TIMERS: Mutex<Timers> =
    Mutex::new(Timers { armed: BTreeMap::new(), count: 0, thread_in: None, wakes_at: None });
static EARLIER: Condvar = Condvar::new();

/// Wakes a task at a deadline that may move. One thread serves them all.
#[derive(Default)]
pub(super) struct Timer(Option<Key>);

impl Timer {
    /// Starts the thread, unless it runs. Every run does this first.
    pub(super) fn start_thread() -> io::Result<()> {
        let mut timers = lock(&TIMERS);
        let this_process = Some(std::process::id());
        if timers.thread_in != this_process {
            threads::spawn("unwedge-timer", keep_time)?;
            timers.thread_in = this_process;
        }
        Ok(())
    }

    /// Wakes the task no later than `deadline`, and perhaps earlier.
    pub(super) fn wake_by(&mut self, cx: &mut Context<'_>, deadline: Instant) {
        let mut timers = lock(&TIMERS);
        // An earlier one is kept: a needless wake-up is cheaper than moving it every time.
        let kept = self.0.filter(|(armed, _)| *armed <= deadline);
        if kept.and_then(|key| timers.armed.get(&key)).is_some_and(|it| it.will_wake(cx.waker())) {
            return;
        }
        timers.count += 1;
        let key = (deadline, timers.count);
        let replaced = self.0.replace(key).and_then(|key| timers.armed.remove(&key));
        timers.armed.insert(key, cx.waker().clone());
        if timers.wakes_at.is_none_or(|at| deadline < at) {
            timers.wakes_at = Some(deadline);
            EARLIER.notify_one();
        }
        // Dropping a waker may drop a task, and its timers with it.
        drop(timers);
        drop(replaced);
    }

    /// Ready once the clock has reached `deadline`.
    pub(super) fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if clock::real_now() >= deadline {
            return Poll::Ready(());
        }
        self.wake_by(cx, deadline);
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        drop(self.0.and_then(|key| lock(&TIMERS).armed.remove(&key)));
    }
}

fn keep_time() {
    let mut timers = lock(&TIMERS);
    loop {
        let now = clock::real_now();
        if let Some(first) = timers.armed.first_entry().filter(|first| first.key().0 <= now) {
            let waker = first.remove();
            drop(timers);
            waker.wake();
            timers = lock(&TIMERS);
            continue;
        }
        // It sleeps on toward a deadline that was withdrawn, so that the next run need not wake it.
        let next = timers.armed.keys().next().map(|(deadline, _)| *deadline);
        timers.wakes_at = next.into_iter().chain(timers.wakes_at.filter(|at| *at > now)).min();
        timers = match timers.wakes_at.map(|at| at.duration_since(now)) {
            Some(span) => {
                EARLIER.wait_timeout(timers, span).unwrap_or_else(PoisonError::into_inner).0
            }
            None => EARLIER.wait(timers).unwrap_or_else(PoisonError::into_inner),
        };
    }
}
