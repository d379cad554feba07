//! Badly behaved children, as real processes. One suite, compiled once for each runtime.

#![cfg(unix)]
#![allow(clippy::duplicate_mod)]

mod listing;
mod processes;
#[cfg(all(target_os = "linux", not(feature = "like-macos")))]
mod stuck;
mod support;

#[path = "suite"]
mod on_smol {
    use smol::block_on;
    use smol::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
    use smol::process::Command as NativeCommand;
    use unwedge_smol as unwedge;

    async fn reap(child: &mut smol::process::Child) {
        child.status().await.unwrap();
    }

    include!("suite/mod.rs");
}

#[path = "suite"]
mod on_tokio {
    use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
    use tokio::process::Command as NativeCommand;
    use unwedge_tokio as unwedge;

    async fn reap(child: &mut tokio::process::Child) {
        child.wait().await.unwrap();
    }

    /// One thread, which is where a run could starve others most easily.
    fn block_on<F: Future>(test: F) -> F::Output {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test)
    }

    include!("suite/mod.rs");

    #[tokio::test(start_paused = true)]
    async fn a_child_runs_on_the_real_clock_while_tokios_is_paused() {
        let command = || Command::shell("sleep 0.2; echo done").idle_timeout(AGES);
        check(&command().run().await.unwrap(), Outcome::Exited, "done\n");
        check(&command().spawn().unwrap().wait_for(AGES).await.unwrap(), Outcome::Exited, "done\n");
        let report = Command::shell("sleep 60").timeout(TIMEOUT).run().await.unwrap();
        assert!(report.outcome() == Outcome::TimedOut && report.duration() >= TIMEOUT);
    }

    #[test]
    fn a_runtime_that_shuts_down_ends_its_runs() {
        let (site, runtime) = (Site::new(), tokio::runtime::Runtime::new().unwrap());
        let script = "trap '' TERM; setsid sleep 60 & echo ready; wait";
        let running = runtime.block_on(when_ready(site.shell(script)));
        runtime.spawn(site.shell("touch polled; sleep 60").run());
        eventually("the second run starts", || site.path("polled").exists());
        drop(runtime);
        eventually("both runs end", || site.processes().is_empty());
        let report = smol::block_on(running.wait());
        assert_eq!((report.outcome(), &*report.stdout().text()), (Outcome::Cancelled, "ready\n"));
    }
}
