//! `Container`: a run's processes, as its driver sees them. It starts a thread for its sweeper when
//! there is more to do than to reap the child, so that `/proc` holds up no runtime and no other run.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Waker};
use std::time::Duration;

use rustix::process::Signal;
use unwedge_core::Instant;
use unwedge_core::run::internal::{Account, Order};

use super::child::{Child, Remaining};
use super::sweeper::{Findings, Request, Sweeper};
use super::system::{from_core, to_core};
use super::threads;
use crate::clock::real_now;
use crate::sync::lock;

/// At the finish, how long killed processes get to die, and how long SIGKILL may take to be sent.
const TIME_TO_DIE: Duration = Duration::from_millis(100);
const TIME_TO_KILL: Duration = Duration::from_secs(5);

/// Who gives the sweeper its turns.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turns {
    NotNeeded,
    OwnThread,
    /// The caller does, as there is no thread to be had. A fork bomb does that.
    Caller,
}

pub(super) struct Container {
    child: Arc<Child>,
    shared: Arc<Shared>,
    turns: Turns,
    killed: bool,
}

struct Shared {
    sweeper: Mutex<Sweeper>,
    inbox: Mutex<Inbox>,
    changed: Condvar,
}

#[derive(Default)]
struct Inbox {
    requests: VecDeque<Request>,
    findings: Findings,
    driver: Option<Waker>,
    closed: bool,
}

/// How a container stands.
pub(super) struct Status {
    /// Whether a request is not yet carried out.
    pub(super) busy: bool,
    pub(super) empty: bool,
    pub(super) over_memory: bool,
    /// When to poll again, if nothing will wake the caller.
    pub(super) due: Option<Instant>,
}

impl Container {
    pub(super) fn new(child: Arc<Child>, sweeper: Sweeper) -> Self {
        let (sweeper, inbox, changed) = (Mutex::new(sweeper), Mutex::default(), Condvar::new());
        let shared = Arc::new(Shared { sweeper, inbox, changed });
        Self { child, shared, turns: Turns::NotNeeded, killed: false }
    }

    /// Gives the sweeper its turns from now on.
    pub(super) fn start_sweeper(&mut self) {
        if self.turns == Turns::NotNeeded {
            let shared = Arc::clone(&self.shared);
            self.turns = match threads::spawn("unwedge-sweep", move || shared.sweep()) {
                Ok(()) => Turns::OwnThread,
                Err(_) => Turns::Caller,
            };
        }
    }

    pub(super) fn request(&mut self, request: Request) {
        self.killed |= request == Request::Order(Order::Kill);
        let mut inbox = lock(&self.shared.inbox);
        inbox.requests.push_back(request);
        (inbox.findings.busy, inbox.findings.empty) = (true, false);
        drop(inbox);
        self.shared.changed.notify_all();
        self.start_sweeper();
    }

    /// Whether only the pipes can lead to any process, now that the child is reaped. After a clean
    /// exit, this one system call is all that it costs.
    pub(super) fn has_no_leads(&self) -> bool {
        self.is_idle() && !self.child.signal_group(None)
    }

    /// Whether [`Self::close`] would not block.
    pub(super) fn is_idle(&self) -> bool {
        self.turns == Turns::NotNeeded && self.child.subreaper().is_none()
    }

    pub(super) fn poll(&self, cx: &mut Context<'_>) -> Status {
        let due = self.take_turn();
        let mut inbox = lock(&self.shared.inbox);
        inbox.driver.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        let Findings { busy, empty, over_memory, .. } = inbox.findings;
        Status { busy, empty, over_memory, due }
    }

    /// Kills all with no grace. The group stops at once, before this returns.
    pub(super) fn abort(&mut self) {
        self.child.signal_job(Signal::STOP);
        self.request(Request::Order(Order::Kill));
    }

    /// Ends the containment. It blocks for the moment that its requests take, and that killed
    /// processes need to die.
    pub(super) fn close(self) -> Account {
        let (mut until, mut dying) = (real_now() + TIME_TO_KILL, false);
        let mut inbox = loop {
            let due = self.take_turn();
            let (inbox, now) = (lock(&self.shared.inbox), real_now());
            let Findings { busy, empty, .. } = inbox.findings;
            if !busy && !std::mem::replace(&mut dying, true) {
                until = now + TIME_TO_DIE;
            }
            if now >= until || (!busy && (empty || !self.killed)) {
                break inbox;
            }
            drop(self.shared.wait(inbox, Some(due.map_or(until, |due| due.min(until)))));
        };
        inbox.closed = true;
        let (Findings { busy, empty, mut account, .. }, _driver) =
            (std::mem::take(&mut inbox.findings), inbox.driver.take());
        drop(inbox);
        self.shared.changed.notify_all();
        if busy && self.killed {
            // The sweeper is stuck in `/proc`, or starved.
            account.escalated |= self.child.signal_job(Signal::KILL);
            until = real_now() + TIME_TO_DIE;
        }
        // Its last census may be old.
        while self.recheck(&mut account) && self.killed && real_now() < until {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.child.release(if self.killed && !empty {
            Remaining::Killed
        } else {
            Remaining::LiveOn
        });
        account
    }

    /// Counts the survivors that have died meanwhile as ended, and tells whether any remain.
    fn recheck(&self, Account { survivors, ended, .. }: &mut Account) -> bool {
        let has_died = |pid: &mut _| !from_core(*pid).is_some_and(|pid| self.child.is_alive(pid));
        *ended += survivors
            .extract_if(.., has_died)
            .filter(|pid| *pid != to_core(self.child.pid()))
            .count();
        !survivors.is_empty()
    }

    fn take_turn(&self) -> Option<Instant> {
        (self.turns == Turns::Caller).then(|| self.shared.turn()).flatten()
    }
}

impl Shared {
    fn sweep(&self) {
        loop {
            let due = self.turn();
            let busy = lock(&self.sweeper).is_busy();
            let inbox = lock(&self.inbox);
            match (busy, inbox.requests.is_empty()) {
                (false, true) if inbox.closed => return,
                (false, false) => {}
                _ => drop(self.wait(inbox, due)),
            }
        }
    }

    /// Gives the sweeper a request and a turn, and tells when its next is due.
    fn turn(&self) -> Option<Instant> {
        let mut sweeper = lock(&self.sweeper);
        let request = (!sweeper.is_busy()).then(|| lock(&self.inbox).requests.pop_front());
        request.flatten().into_iter().for_each(|request| sweeper.take(request));
        let (mut due, mut findings) = (sweeper.turn(), sweeper.findings());
        drop(sweeper);

        let mut inbox = lock(&self.inbox);
        if !inbox.requests.is_empty() {
            due = if findings.busy { due } else { Some(Instant::ZERO) };
            (findings.busy, findings.empty) = (true, false);
        }
        if findings != inbox.findings {
            inbox.findings = findings;
            let driver = inbox.driver.clone();
            drop(inbox);
            self.changed.notify_all();
            driver.into_iter().for_each(Waker::wake);
        }
        due
    }

    fn wait<'a>(
        &self,
        inbox: MutexGuard<'a, Inbox>,
        until: Option<Instant>,
    ) -> MutexGuard<'a, Inbox> {
        let span = until.map_or(Duration::MAX, |until| until.duration_since(real_now()));
        self.changed.wait_timeout(inbox, span).unwrap_or_else(PoisonError::into_inner).0
    }
}
