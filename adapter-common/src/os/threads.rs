//! Threads for the work that must not hold up a runtime.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::thread;
use std::time::{Duration, Instant};

use crate::os::sys;
use crate::sync::lock;

/// How long this process's exit waits for what [`finish_aside`] has begun.
const EXIT_PATIENCE: Duration = Duration::from_secs(6);

static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

/// Starts a thread that takes no signal. So it takes none of the host's, and a write past the file
/// size limit only fails.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let work = || {
        sys::block_signals();
        work();
    };
    thread::Builder::new().name(name.into()).spawn(work).map(drop)
}

/// Does `work` on a thread that this process's exit waits for. If there is no thread to be had, as
/// beside a fork bomb, it does it here.
pub(crate) fn finish_aside(work: impl FnOnce() + Send + 'static) {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| sys::at_exit(await_unfinished));
    UNFINISHED.fetch_add(1, Ordering::SeqCst);
    let work = Arc::new(Mutex::new(Some(work)));
    let run = move || {
        lock(&work).take().into_iter().for_each(|work| work());
        UNFINISHED.fetch_sub(1, Ordering::SeqCst);
    };
    if spawn("unwedge-finish", run.clone()).is_err() {
        run();
    }
}

/// It takes no lock, since a copy of this process may exit too.
extern "C" fn await_unfinished() {
    let start = Instant::now();
    while UNFINISHED.load(Ordering::SeqCst) > 0 && start.elapsed() < EXIT_PATIENCE {
        thread::sleep(Duration::from_micros(200));
    }
}
