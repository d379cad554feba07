//! [`Job`], a spawned future that starts and stops at once.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use tokio::task::{self, AbortHandle};

type SharedFuture = Rc<RefCell<Option<Pin<Box<dyn Future<Output = ()>>>>>>;

/// A future that runs in the background until this is dropped.
///
/// tokio starts and aborts a task only on a later turn. By then the host's next request may have been
/// judged against a wait that it had yet to begin, or had already given up.
pub struct Job {
    future: SharedFuture,
    task: AbortHandle,
}

impl Job {
    /// Runs `future` up to its first wait. It returns `None` if that was all.
    pub fn start(future: impl Future<Output = ()> + 'static) -> Option<Self> {
        let mut future: Pin<Box<dyn Future<Output = ()>>> = Box::pin(future);
        if future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
            return None;
        }

        let future = Rc::new(RefCell::new(Some(future)));
        let for_task = Rc::clone(&future);
        let task = task::spawn_local(poll_fn(move |cx| match &mut *for_task.borrow_mut() {
            Some(future) => future.as_mut().poll(cx),
            None => Poll::Ready(()),
        }));
        Some(Self { future, task: task.abort_handle() })
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.task.abort();
        // It is borrowed only if the future is dropping its own job, as its last step.
        if let Ok(mut future) = self.future.try_borrow_mut() {
            *future = None;
        }
    }
}
