//! `Timer`, which wakes an async task at a time on the real clock.
//!
//! Runs cannot use their runtime's timers. When tokio's clock is paused for a test, it jumps ahead
//! whenever the runtime is idle, and the runtime is idle while a child works. Every run would then
//! time out at once. So one thread of our own serves the timers of all runs: it sleeps until the
//! earliest deadline in a global queue, and wakes that deadline's task.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use unwedge_core::Instant;

use crate::clock::real_now;
use crate::os::threads;
use crate::sync::lock;

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    wakers: BTreeMap::new(),
    next_serial: 0,
    thread_owner: None,
    thread_wakes_at: None,
});

/// Notified when a timer is armed for a time before the thread would wake by itself.
static EARLIER_DEADLINE: Condvar = Condvar::new();

/// The timers that are armed.
///
/// A waker is never woken or dropped while this is locked. Either could drop a task with a
/// [`Timer`] in it, which would take the lock again.
struct Queue {
    wakers: BTreeMap<Key, Waker>,
    next_serial: u64,
    /// The pid of the process that has the thread. A `fork` copies this queue, but not the thread.
    thread_owner: Option<u32>,
    /// When the thread next wakes by itself. `None` if it sleeps until it is notified.
    thread_wakes_at: Option<Instant>,
}

/// A timer's position in the queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    deadline: Instant,
    /// Tells apart timers with the same deadline.
    serial: u64,
}

/// Wakes a task at a deadline that may differ from poll to poll.
#[derive(Default)]
pub(super) struct Timer {
    /// The key under which it was last armed. That is no longer in the queue once it has fired.
    key: Option<Key>,
}

impl Timer {
    /// Starts the thread, unless this process has it already. No timer fires without it, so
    /// `RunDriver` calls this before each run, and timers are used only for runs that have started.
    pub(super) fn start_thread() -> io::Result<()> {
        let mut queue = lock(&QUEUE);
        let this_process = Some(std::process::id());
        if queue.thread_owner != this_process {
            threads::spawn("unwedge-timer", fire_timers)?;
            queue.thread_owner = this_process;
        }
        Ok(())
    }

    /// Wakes the task no later than `deadline`, and perhaps earlier.
    pub(super) fn wake_by(&mut self, cx: &mut Context<'_>, deadline: Instant) {
        let mut queue = lock(&QUEUE);

        // A timer that fires too early is kept: one needless wake-up is cheaper than moving the
        // timer each time that the deadline moves.
        if let Some(key) = self.key
            && key.deadline <= deadline
            && queue.wakers.get(&key).is_some_and(|waker| waker.will_wake(cx.waker()))
        {
            return;
        }

        let old_waker = self.key.and_then(|key| queue.wakers.remove(&key));
        self.key = Some(queue.insert(deadline, cx.waker().clone()));
        drop(queue);
        drop(old_waker);
    }

    /// Ready once the real clock has reached `deadline`.
    pub(super) fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if real_now() >= deadline {
            return Poll::Ready(());
        }
        self.wake_by(cx, deadline);
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let Some(key) = self.key else { return };
        // The lock is released at the end of this statement, before the waker is dropped.
        let waker = lock(&QUEUE).wakers.remove(&key);
        drop(waker);
    }
}

impl Queue {
    /// Arms a timer, and notifies the thread if it would sleep past the deadline.
    fn insert(&mut self, deadline: Instant, waker: Waker) -> Key {
        let key = Key { deadline, serial: self.next_serial };
        self.next_serial += 1;
        self.wakers.insert(key, waker);

        if self.thread_wakes_at.is_none_or(|wakes_at| deadline < wakes_at) {
            self.thread_wakes_at = Some(deadline);
            EARLIER_DEADLINE.notify_one();
        }
        key
    }

    /// Removes the earliest timer if it is due.
    fn pop_due(&mut self, now: Instant) -> Option<Waker> {
        let earliest = self.wakers.first_entry()?;
        if earliest.key().deadline <= now { Some(earliest.remove()) } else { None }
    }

    /// When the thread should next wake by itself.
    ///
    /// The thread keeps a wake-up that it had planned, even if the timer for it has been dropped. That
    /// saves work when short runs follow each other: the next run's deadline is usually later than
    /// the planned wake-up, so [`Self::insert`] need not notify the thread.
    fn next_wake_up(&self, now: Instant) -> Option<Instant> {
        let earliest = self.wakers.first_key_value().map(|(key, _)| key.deadline);
        match (self.thread_wakes_at, earliest) {
            (Some(planned), Some(earliest)) if planned > now => Some(planned.min(earliest)),
            (Some(planned), None) if planned > now => Some(planned),
            _ => earliest,
        }
    }
}

/// The body of the timer thread.
fn fire_timers() {
    let mut queue = lock(&QUEUE);
    loop {
        let now = real_now();
        match queue.pop_due(now) {
            Some(waker) => {
                drop(queue);
                waker.wake();
                queue = lock(&QUEUE);
            }
            None => queue = sleep(queue, now),
        }
    }
}

/// Releases the lock until the next wake-up is due, or an earlier deadline is added.
fn sleep(mut queue: MutexGuard<'_, Queue>, now: Instant) -> MutexGuard<'_, Queue> {
    queue.thread_wakes_at = queue.next_wake_up(now);
    let Some(wakes_at) = queue.thread_wakes_at else {
        return EARLIER_DEADLINE.wait(queue).unwrap_or_else(PoisonError::into_inner);
    };
    let waited = EARLIER_DEADLINE.wait_timeout(queue, wakes_at.duration_since(now));
    let (queue, _timed_out) = waited.unwrap_or_else(PoisonError::into_inner);
    queue
}
