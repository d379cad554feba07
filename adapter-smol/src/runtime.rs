//! The `Runtime` trait, implemented on smol.

use std::sync::Once;
use std::time::Instant;

use async_executor::Executor;
use unwedge_adapter::internal::Runtime;

/// smol's reactor, which works under any executor.
#[derive(Clone, Debug, Default)]
pub struct Smol;

impl Runtime for Smol {
    #[cfg(unix)]
    type Io = crate::io::SmolIo;
    type Timer = async_io::Timer;

    fn timer(deadline: Instant) -> Self::Timer {
        async_io::Timer::at(deadline)
    }

    /// A smol program has no executor that a library can find, so ours gets a thread on first use.
    fn spawn(task: impl Future<Output = ()> + Send + 'static) {
        static EXECUTOR: Executor<'static> = Executor::new();
        static STARTED: Once = Once::new();
        STARTED.call_once(|| {
            let run = || async_io::block_on(EXECUTOR.run(std::future::pending::<()>()));
            let thread = std::thread::Builder::new().name("unwedge".into());
            thread.spawn(run).expect("cannot start unwedge's executor thread");
        });
        EXECUTOR.spawn(task).detach();
    }
}
