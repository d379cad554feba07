//! Cancelling with grace, deadlines and pauses.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Instant;

use super::*;

#[test]
fn a_job_whose_asker_gives_up_gets_to_clean_up_and_is_reported() {
    let site = Site::new();
    block_on(async {
        let hub = Hub::new();
        let (planner, worker) = (hub.join("planner").unwrap(), hub.join("worker").unwrap());
        let give_up = async {
            while !site.path("lock").exists() {
                pause(Duration::from_millis(5)).await;
            }
        };
        let ask = futures_lite::future::or(async { drop(planner.ask("worker", "go").await) }, give_up);
        let work = async {
            let job = worker.recv().await.unwrap();
            let script = "trap 'rm lock; echo bye; exit' TERM; (touch lock; exec sleep 60) & wait";
            site.shell(script).grace(AGES).run_until(worker.unwanted(&job)).await.unwrap()
        };
        let ((), report) = futures_lite::future::zip(ask, work).await;
        check(&report, Outcome::Cancelled, "bye\n");
        assert!(!site.path("lock").exists() && !report.escalated());
    });
}

#[test]
fn a_run_that_is_cancelled_already_does_not_start() {
    let report = block_on(Command::new("no-such-program").run_until(async {})).unwrap();
    check(&report, Outcome::Cancelled, "");
}

#[test]
fn the_earlier_of_a_deadline_and_a_timeout_counts() {
    let (site, soon) = (Site::new(), Duration::from_millis(50));
    let command = || site.shell("sleep 60");
    check(&run(command().no_timeout().deadline(Instant::now() + soon)), Outcome::TimedOut, "");
    check(&run(command().timeout(soon).deadline(Instant::now() + AGES)), Outcome::TimedOut, "");
    assert!(Command::new("true").deadline(Instant::now() + AGES * 9).get_timeout() > AGES * 8);
    check(&run(Command::new("echo").no_timeout()), Outcome::Exited, "\n");
}

#[test]
fn a_pause_stops_every_process_and_the_clock() {
    let (site, timeout) = (Site::new(), Duration::from_secs(3));
    block_on(async {
        let script = "setsid bash -c 'echo ready; until [ -e go ]; do :; done; echo done' & wait";
        let running = when_ready(site.shell(script).timeout(timeout)).await;
        running.pause().await;
        std::fs::write(site.path("go"), "").unwrap();
        assert!(running.wait_for(timeout).await.is_none());
        assert_eq!((site.processes().len(), &*running.stdout().text()), (2, "ready\n"));
        running.resume();
        check(&running.wait().await, Outcome::Exited, "ready\ndone\n");
    });
}

#[test]
fn a_paused_run_can_be_cancelled_or_dropped() {
    let site = Site::new();
    block_on(async {
        let script = "trap 'echo bye; exit' TERM; setsid sh -c 'echo ready; exec sleep 60' & wait";
        let (kept, dropped) = (when_ready(site.shell(script)).await, when_ready(site.shell(script)).await);
        futures_lite::future::zip(kept.pause(), dropped.pause()).await;
        drop(dropped);
        check(&kept.cancel().await, Outcome::Cancelled, "ready\nbye\n");
    });
    eventually("both have ended", || site.processes().is_empty());
}

#[test]
fn a_waker_is_dropped_with_its_future() {
    struct Task;
    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }
    let site = Site::new();
    block_on(async {
        let running = site.shell("sleep 60").spawn().unwrap();
        let (task, mut chunks) = (Arc::new(Task), running.chunks());
        let waker = Waker::from(task.clone());
        let cx = &mut Context::from_waker(&waker);
        assert!(Box::pin(running.wait_for(AGES)).as_mut().poll(cx).is_pending());
        assert!(Box::pin(chunks.next()).as_mut().poll(cx).is_pending());
        drop((waker, chunks));
        assert_eq!(Arc::strong_count(&task), 1);
    });
}

#[test]
fn a_parent_does_not_find_its_child_stopped_by_a_pause() {
    let site = Site::new();
    block_on(async {
        let script = "set -m; sh -c 'echo ready; until [ -e go ]; do :; done'; echo status $?";
        let running = when_ready(site.shell(script)).await;
        running.pause().await;
        std::fs::write(site.path("go"), "").unwrap();
        running.resume();
        check(&running.wait().await, Outcome::Exited, "ready\nstatus 0\n");
    });
}

/// As `script` does when it hears that its child was stopped.
#[test]
fn one_that_stops_itself_after_the_freeze_is_continued() {
    let site = Site::new();
    block_on(async {
        let script = "trap 'kill -STOP $$; echo bye; exit' TERM; (echo ready; exec sleep 60) & wait";
        let running = when_ready(site.shell(script).grace(AGES)).await;
        check(&running.cancel().await, Outcome::Cancelled, "ready\nbye\n");
    });
}

#[test]
fn leftovers_that_are_kept_are_continued_if_the_run_ends_in_a_pause() {
    let site = Site::new();
    block_on(async {
        let script = "setsid sh -c 'echo ready; exec >&- 2>&-; touch quiet
            until [ -e go ]; do sleep 0.01; done; touch alive' & wait";
        let running = when_ready(site.shell(script).background(Background::Keep)).await;
        eventually("it has let go of the pipes", || site.path("quiet").exists());
        running.pause().await;
        let child = rustix::process::Pid::from_raw(running.id() as i32).unwrap();
        rustix::process::kill_process(child, rustix::process::Signal::KILL).unwrap();
        check(&running.wait().await, Outcome::Signaled, "ready\n");
    });
    std::fs::write(site.path("go"), "").unwrap();
    eventually("the leftover has run on", || site.path("alive").exists());
}
