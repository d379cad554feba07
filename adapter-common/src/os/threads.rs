//! Threads for the work that must not hold up a runtime.

use std::future::poll_fn;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{process, thread};

use crate::os::sys;
use crate::sync::lock;
use crate::waker_slot::WakerSlot;

/// How long this process's exit waits for the work that [`spawn_and_await_at_exit`] has begun.
///
/// That work ends a run's processes. If the thread that scans them is stuck, `Tree::close` first waits
/// 5 s for it (`TURN_TIMEOUT` in `tree/run.rs`), and then sends SIGKILL itself. This timeout is a
/// little longer, so that the SIGKILL is still sent. A series of slow scans can take longer yet. The
/// exit then goes ahead, and leaves the run to the keeper, with which it is still registered.
const EXIT_TIMEOUT: Duration = Duration::from_secs(6);

/// How often the exit checks whether that work is done. It is short, as a command that exits right
/// after its run is delayed by up to this much.
const EXIT_POLL_INTERVAL: Duration = Duration::from_micros(200);

/// How many pieces of work [`spawn_and_await_at_exit`] has begun and not finished.
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

/// The pid of the process whose threads do that work. A `fork` copies the count, but not the threads.
static WORKING_PROCESS: AtomicU32 = AtomicU32::new(0);

/// Starts a detached thread that blocks all signals before it begins `work`.
///
/// So `work` is not interrupted by a signal that is meant for the host. And if it writes past the limit
/// on file sizes, the write fails, where SIGXFSZ would otherwise end the process.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.into()).spawn(|| {
        sys::block_signals();
        work();
    })?;
    Ok(())
}

/// Does `work` on a new thread, which this process's exit waits for.
///
/// If no thread can be started, as during a fork bomb, it does the work on the calling thread.
pub(crate) fn spawn_and_await_at_exit(work: impl FnOnce() + Send + 'static) {
    static EXIT_HOOK: Once = Once::new();
    EXIT_HOOK.call_once(|| sys::at_exit(wait_for_unfinished_work));
    let previous = WORKING_PROCESS.swap(process::id(), Ordering::SeqCst);
    if previous != 0 && previous != process::id() {
        // This is a fork, and the work that is counted so far was its parent's.
        UNFINISHED.store(0, Ordering::SeqCst);
    }
    UNFINISHED.fetch_add(1, Ordering::SeqCst);

    spawn_or_run_here("unwedge-finish", || {
        let result = catch_unwind(AssertUnwindSafe(work));
        UNFINISHED.fetch_sub(1, Ordering::SeqCst);
        if let Err(panic) = result {
            resume_unwind(panic);
        }
    });
}

/// Does `work` on a new thread, and gives its result. The work goes ahead even if the future is dropped.
///
/// If no thread can be started, it does the work on the calling thread.
pub(crate) fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = T> + Send + Sync {
    struct Slot<T> {
        result: Option<thread::Result<T>>,
        waker: WakerSlot,
    }

    let slot = Arc::new(Mutex::new(Slot { result: None, waker: WakerSlot::default() }));
    let for_thread = Arc::clone(&slot);
    spawn_or_run_here("unwedge-work", move || {
        let result = catch_unwind(AssertUnwindSafe(work));
        let mut slot = lock(&for_thread);
        slot.result = Some(result);
        let waker = slot.waker.take();
        drop(slot);
        waker.wake();
    });

    poll_fn(move |cx| {
        let mut slot = lock(&slot);
        match slot.result.take() {
            Some(Ok(value)) => Poll::Ready(value),
            Some(Err(panic)) => resume_unwind(panic),
            None => {
                slot.waker.register(cx);
                Poll::Pending
            }
        }
    })
}

fn spawn_or_run_here(name: &str, work: impl FnOnce() + Send + 'static) {
    // A spawn that fails drops its closure. The work is shared, so that it can still be done then.
    let shared_work = Arc::new(Mutex::new(Some(work)));
    let run_work = move || {
        let work = lock(&shared_work).take();
        if let Some(work) = work {
            work();
        }
    };

    if let Err(error) = spawn(name, run_work.clone()) {
        tracing::debug!(%error, "no thread can be started, so the caller's thread is blocked instead");
        run_work();
    }
}

/// Runs when this process exits.
///
/// It polls and takes no lock. It also runs when a `fork` of this process exits, and in a fork a lock
/// may be held by a thread that was not copied.
extern "C" fn wait_for_unfinished_work() {
    if WORKING_PROCESS.load(Ordering::SeqCst) != process::id() {
        return;
    }
    let start = Instant::now();
    while UNFINISHED.load(Ordering::SeqCst) > 0 && start.elapsed() < EXIT_TIMEOUT {
        thread::sleep(EXIT_POLL_INTERVAL);
    }
}
