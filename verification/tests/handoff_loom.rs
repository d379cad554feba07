//! Every interleaving of a run's driver and the thread that scans its processes, on the shipped hand-off
//! compiled with loom's lock. No timeout ever passes here, so a lost wake-up is a deadlock that loom
//! reports.

#![cfg(unix)]

#[path = "../../adapter-common/src/os/tree/handoff.rs"]
mod handoff;

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use loom::sync::Arc;
use unwedge_core::Instant;
use unwedge_core::run::Reach;
use unwedge_core::run::internal::{Circumstances, Tense, TreeCommand, TreeReport};

mod sync {
    pub(crate) use loom::sync::{Condvar, Mutex, MutexGuard};

    pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }
}

mod clock {
    pub(crate) fn real_now() -> unwedge_core::Instant {
        unwedge_core::Instant::ZERO
    }
}

use handoff::{Handoff, TreeRequest, TreeStatus, Worker};

type Log = std::sync::Arc<std::sync::Mutex<Vec<TreeRequest>>>;

const TERMINATE: TreeRequest = TreeRequest::Command(TreeCommand::Terminate);
const KILL: TreeRequest = TreeRequest::Command(TreeCommand::Kill);

/// A worker that carries out each request at once, and then finds the tree empty.
struct InstantWorker(Log);

impl Worker for InstantWorker {
    fn begin(&mut self, request: TreeRequest, _: Reach) {
        self.0.lock().unwrap().push(request);
    }

    fn run_turn(&mut self) -> Option<Instant> {
        None
    }

    fn status(&self) -> TreeStatus {
        TreeStatus { busy: false, empty: !self.0.lock().unwrap().is_empty(), over_memory: false }
    }

    fn report(&self) -> TreeReport {
        TreeReport { ended: self.0.lock().unwrap().len(), ..TreeReport::default() }
    }
}

/// Runs `driver` against the worker's thread, which must end after the close with `expected` done.
fn model(expected: &'static [TreeRequest], driver: fn(&Handoff<InstantWorker>, &Log)) {
    let count = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let counter = count.clone();
    let mut builder = loom::model::Builder::new();
    // Without a bound, a driver that waits twice takes over ten minutes.
    builder.preemption_bound = Some(5);
    builder.check(move || {
        counter.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let log = Log::default();
        let handoff = Arc::new(Handoff::new(InstantWorker(log.clone())));
        let worker = handoff.clone();
        let thread = loom::thread::spawn(move || worker.run_worker());
        driver(&handoff, &log);
        thread.join().unwrap();
        assert_eq!(*log.lock().unwrap(), expected, "a request was lost");
    });
    println!("{count:?} interleavings");
}

fn wait_until_empty(handoff: &Handoff<InstantWorker>) {
    loom::future::block_on(poll_fn(|cx| {
        if handoff.poll_status(cx.waker()).empty { Poll::Ready(()) } else { Poll::Pending }
    }));
}

#[test]
fn a_driver_is_woken_and_never_sees_what_was_found_before_it_asked() {
    model(&[TreeRequest::Watch, KILL], |handoff, log| {
        handoff.request(TreeRequest::Watch, Reach::All);
        handoff.request(KILL, Reach::All);
        wait_until_empty(handoff);
        assert_eq!(log.lock().unwrap().len(), 2, "stale findings");
        handoff.close();
    });
}

#[test]
fn a_request_wakes_a_worker_that_has_gone_to_sleep() {
    const SERVER: Circumstances =
        Circumstances { prompt: None, serves_stdin: true, tense: Tense::Past };
    static EXPECTED: [TreeRequest; 3] =
        [TreeRequest::Diagnose(SERVER), TERMINATE, TreeRequest::Resume];
    model(&EXPECTED, |handoff, _| {
        handoff.request(TreeRequest::Diagnose(SERVER), Reach::All);
        handoff.request(TERMINATE, Reach::All);
        wait_until_empty(handoff);
        handoff.request(TreeRequest::Resume, Reach::All);
        wait_until_empty(handoff);
        handoff.close();
    });
}

#[test]
fn the_finish_waits_for_all_commands_and_gets_their_report() {
    model(&[TERMINATE, KILL], |handoff, _| {
        handoff.request(TERMINATE, Reach::All);
        handoff.request(KILL, Reach::All);
        assert!(handoff.block_until(Instant::ZERO + Duration::from_secs(1), |status| !status.busy));
        assert!(handoff.last_turn().is_some(), "it would pass for stuck");
        assert_eq!(handoff.close().ended, 2, "an old report");
    });
}

#[test]
fn commands_are_carried_out_after_a_driver_has_given_up() {
    model(&[TERMINATE, KILL], |handoff, _| {
        handoff.request(TERMINATE, Reach::All);
        handoff.request(KILL, Reach::All);
        handoff.close();
    });
}
