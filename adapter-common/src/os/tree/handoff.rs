//! `Handoff`: all that passes between a run's driver and the thread that sweeps its processes.
//!
//! The loom tests compile this very file. It keeps two invariants:
//!
//! - From a request until the worker has carried it out, the findings are busy and not empty. So the
//!   driver never acts on what was found before it asked.
//! - Each request is carried out, in order, also if the driver closes meanwhile.

use std::collections::VecDeque;
use std::sync::PoisonError;
use std::task::Waker;
use std::time::Duration;

use unwedge_core::Instant;
use unwedge_core::run::Reach;
use unwedge_core::run::internal::{Account, Order};

use crate::clock::real_now;
use crate::sync::{Condvar, Mutex, MutexGuard, lock};

/// What a worker is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Request {
    /// Look now, and go on looking until none is left.
    Watch,
    Order(Order),
    Resume,
}

/// How a tree stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Status {
    /// Whether a request is not yet carried out.
    pub(crate) busy: bool,
    pub(crate) empty: bool,
    pub(crate) over_memory: bool,
}

/// The side that may block.
pub(super) trait Worker {
    /// Begins a request, which is for the processes within `reach`. It is not busy.
    fn take(&mut self, request: Request, reach: Reach);

    /// Does what is due, and tells when more is.
    fn turn(&mut self) -> Option<Instant>;

    fn status(&self) -> Status;

    fn account(&self) -> Account;
}

pub(super) struct Handoff<W> {
    /// Locked only by whoever gives it its turns, so nobody waits for that.
    worker: Mutex<W>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    requests: VecDeque<(Request, Reach)>,
    status: Status,
    account: Account,
    driver: Option<Waker>,
    closed: bool,
}

/// The driver's side. None of it waits for the worker, but for [`Self::wait`].
impl<W: Worker> Handoff<W> {
    pub(super) fn new(worker: W) -> Self {
        let state = Mutex::new(State::default());
        Self { worker: Mutex::new(worker), state, changed: Condvar::new() }
    }

    pub(super) fn request(&self, request: Request, reach: Reach) {
        let mut state = lock(&self.state);
        state.requests.push_back((request, reach));
        state.status.busy = true;
        state.status.empty = false;
        drop(state);
        self.changed.notify_all();
    }

    /// `waker` is woken when this next changes.
    pub(super) fn poll(&self, waker: &Waker) -> Status {
        let mut state = lock(&self.state);
        let replaced = state.driver.replace(waker.clone());
        let status = state.status;
        // Dropping a waker may drop a task, and its run with it.
        drop(state);
        drop(replaced);
        status
    }

    /// Blocks until `is_done` holds or the time has come, and tells whether it holds.
    pub(super) fn wait(&self, until: Instant, is_done: impl Fn(Status) -> bool) -> bool {
        let mut state = lock(&self.state);
        while !is_done(state.status) {
            if real_now() >= until {
                return false;
            }
            state = self.sleep(state, Some(until));
        }
        true
    }

    /// Gives the latest account. The worker's thread ends once it has carried out all requests.
    pub(super) fn close(&self) -> Account {
        let mut state = lock(&self.state);
        state.closed = true;
        let account = std::mem::take(&mut state.account);
        let driver = state.driver.take();
        drop(state);
        drop(driver);
        self.changed.notify_all();
        account
    }
}

/// The worker's side.
impl<W: Worker> Handoff<W> {
    /// Gives the worker its turns, until the driver has closed and nothing is left to do.
    pub(super) fn work(&self) {
        loop {
            let due = self.turn();
            let is_busy = lock(&self.worker).status().busy;
            let state = lock(&self.state);
            if !is_busy && !state.requests.is_empty() {
                continue;
            }
            if !is_busy && state.closed {
                return;
            }
            drop(self.sleep(state, due));
        }
    }

    /// Gives the worker one request and one turn, and tells when its next is due.
    pub(super) fn turn(&self) -> Option<Instant> {
        let mut worker = lock(&self.worker);
        if !worker.status().busy {
            let next = lock(&self.state).requests.pop_front();
            if let Some((request, reach)) = next {
                worker.take(request, reach);
            }
        }
        let mut due = worker.turn();
        let mut status = worker.status();
        let account = worker.account();
        drop(worker);

        let mut state = lock(&self.state);
        if !state.requests.is_empty() {
            if !status.busy {
                due = Some(Instant::ZERO);
            }
            status.busy = true;
            status.empty = false;
        }
        state.account = account;
        if status != state.status {
            state.status = status;
            let driver = state.driver.take();
            drop(state);
            self.changed.notify_all();
            if let Some(driver) = driver {
                driver.wake();
            }
        }
        due
    }

    fn sleep<'a>(
        &self,
        state: MutexGuard<'a, State>,
        until: Option<Instant>,
    ) -> MutexGuard<'a, State> {
        let span = until.map_or(Duration::MAX, |until| until.duration_since(real_now()));
        self.changed.wait_timeout(state, span).unwrap_or_else(PoisonError::into_inner).0
    }
}
