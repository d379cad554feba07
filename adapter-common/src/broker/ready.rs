//! Tells the broker's async task which of its many sources have woken it.
//!
//! A task's own waker says only that something is ready, so the task would have to try thousands of
//! idle connections. Instead each source has a waker of its own, which puts that source in a queue
//! and then wakes the task.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Wake, Waker};

use unwedge_protocol::ConnId;

use crate::sync::lock;

/// Something that can have work for the broker's task.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    /// A client waits to be accepted.
    Listener,
    /// A disk job has finished.
    Disk,
    /// The broker's folder has changed.
    Folder,
    /// A connection has input or room for output, or wants another turn.
    Connection(ConnId),
}

/// The sources that have been woken and not yet served.
///
/// # Invariants
///
/// - A source is in the queue at most once, and its `is_queued` is set while it is.
/// - `sleeping_task` is set only while the queue is empty.
#[derive(Debug, Default)]
pub(super) struct ReadyQueue(Arc<Mutex<Queue>>);

#[derive(Debug, Default)]
struct Queue {
    ready: Vec<Arc<SourceWaker>>,
    sleeping_task: Option<Waker>,
}

#[derive(Debug)]
struct SourceWaker {
    source: Source,
    is_queued: AtomicBool,
    /// This is weak because the queue holds the wakers that are in it, which would make a cycle.
    queue: Weak<Mutex<Queue>>,
}

impl ReadyQueue {
    /// A waker that queues `source`.
    pub(super) fn waker(&self, source: Source) -> Waker {
        let queue = Arc::downgrade(&self.0);
        Arc::new(SourceWaker { source, is_queued: AtomicBool::new(false), queue }).into()
    }

    /// Moves all ready sources to `sources`, a buffer that the caller reuses. The task counts as
    /// awake from now until [`Self::try_sleep`].
    pub(super) fn drain_into(&self, sources: &mut Vec<Source>) {
        let mut queue = lock(&self.0);
        for waker in queue.ready.drain(..) {
            let was_queued = waker.is_queued.swap(false, Ordering::SeqCst);
            debug_assert!(was_queued, "a source is in the queue twice");
            sources.push(waker.source);
        }

        // Dropping a waker can run a runtime's code, so that is done after unlocking.
        let old_waker = queue.sleeping_task.take();
        drop(queue);
        drop(old_waker);
    }

    /// Has `task` woken for the next source that becomes ready. Returns false if one already is, in
    /// which case the task must come back by itself.
    pub(super) fn try_sleep(&self, task: &Waker) -> bool {
        let mut queue = lock(&self.0);
        if !queue.ready.is_empty() {
            debug_assert!(queue.sleeping_task.is_none());
            return false;
        }
        queue.sleeping_task = Some(task.clone());
        true
    }
}

impl Wake for SourceWaker {
    fn wake(self: Arc<Self>) {
        // If the queue is gone, so is the broker, and there is nobody to wake.
        let Some(shared) = self.queue.upgrade() else { return };
        let was_queued = self.is_queued.swap(true, Ordering::SeqCst);
        if was_queued {
            return;
        }

        let mut queue = lock(&shared);
        queue.ready.push(self);
        let sleeping_task = queue.sleeping_task.take();
        drop(queue);

        if let Some(task) = sleeping_task {
            task.wake();
        }
    }
}
