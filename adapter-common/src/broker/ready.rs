//! Tells one task which of its many sources woke it, so that it never scans the idle ones.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Wake, Waker};

use unwedge_protocol::ConnId;

use crate::sync::lock;

#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Listener,
    Disk,
    Folder,
    Connection(ConnId),
}

#[derive(Clone, Debug, Default)]
pub(super) struct ReadyQueue(Arc<Mutex<Woken>>);

#[derive(Debug, Default)]
struct Woken {
    woken: Vec<Arc<Flag>>,
    /// Present only while the task sleeps.
    task: Option<Waker>,
}

#[derive(Debug)]
struct Flag {
    source: Source,
    raised: AtomicBool,
    /// Weak, because the queue holds the raised flags.
    queue: Weak<Mutex<Woken>>,
}

impl ReadyQueue {
    pub(super) fn waker(&self, source: Source) -> Waker {
        let queue = Arc::downgrade(&self.0);
        Arc::new(Flag { source, raised: AtomicBool::new(false), queue }).into()
    }

    /// Moves the sources that have woken to `batch`, each once.
    pub(super) fn take(&self, batch: &mut Vec<Source>) {
        let mut queue = lock(&self.0);
        batch.extend(queue.woken.drain(..).map(|flag| {
            flag.raised.store(false, Ordering::SeqCst);
            flag.source
        }));
        let _woken_anyway = queue.task.take();
        drop(queue);
    }

    /// Arranges to wake the task for the next source, unless one has woken already.
    pub(super) fn sleep(&self, task: &Waker) -> bool {
        let mut queue = lock(&self.0);
        queue.task = queue.woken.is_empty().then(|| task.clone());
        queue.task.is_some()
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        let Some(shared) = self.queue.upgrade() else { return };
        if !self.raised.swap(true, Ordering::SeqCst) {
            let mut queue = lock(&shared);
            queue.woken.push(self);
            let task = queue.task.take();
            drop(queue);
            task.into_iter().for_each(Waker::wake);
        }
    }
}
