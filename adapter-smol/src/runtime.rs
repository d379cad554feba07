//! The `Runtime` trait, implemented on smol.

use std::future::pending;
use std::sync::Once;
use std::thread;
use std::time::Instant;

use async_executor::Executor;
use unwedge_adapter::internal::Runtime;

/// Runs our background tasks. A library cannot find the executor of a smol program, so this one gets
/// a thread of its own on first use.
static EXECUTOR: Executor<'static> = Executor::new();

/// smol's reactor, which works under any executor.
#[derive(Clone, Debug, Default)]
pub struct Smol;

impl Runtime for Smol {
    #[cfg(unix)]
    type Io = crate::io::SmolIo;
    #[cfg(windows)]
    type Io = unwedge_adapter::internal::Pipe;
    type Timer = async_io::Timer;

    fn timer(deadline: Instant) -> Self::Timer {
        async_io::Timer::at(deadline)
    }

    fn spawn(task: impl Future<Output = ()> + Send + 'static) {
        static STARTED: Once = Once::new();
        STARTED.call_once(start_executor_thread);
        EXECUTOR.spawn(task).detach();
    }
}

fn start_executor_thread() {
    let run_forever = || async_io::block_on(EXECUTOR.run(pending::<()>()));
    let builder = thread::Builder::new().name("unwedge".into());
    builder.spawn(run_forever).expect("cannot start unwedge's executor thread");
}
