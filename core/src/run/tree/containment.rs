//! `Containment`, the state machine that signals all of a run's processes, tells when none is left,
//! and names those that stay.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::time::Duration;

use super::census::{Census, Roots, Stops, Walk};
use super::process_info::ProcessInfo;
use super::processes::{Pid, Process, Processes, Signal, Since, State};
use crate::Instant;
use crate::run::Reach;

/// What to do to all of a run's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// Send SIGTERM, and let them run.
    Terminate,
    /// Send SIGKILL, also to any that are found later.
    Kill,
    /// Leave them stopped.
    Pause,
    /// Name those that are left running on purpose.
    List,
}

/// What a containment has found and done.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// What was alive at the first signal.
    pub running: Vec<ProcessInfo>,
    /// How many processes besides the child have ended since then.
    pub ended: usize,
    /// Those that are still alive after an order to end them.
    pub survivors: Vec<Pid>,
    /// Whether SIGKILL found anything to kill.
    pub escalated: bool,
    /// What [`Order::List`] found.
    pub kept: Vec<ProcessInfo>,
    /// The same processes, as the [`Roots::known`] of a containment that is to end them later.
    pub known: Vec<Process>,
}

/// An order that waits for the right moment.
#[derive(Clone, Copy, Debug)]
struct Pending {
    order: Order,
    /// When it is carried out in any case.
    until: Instant,
}

/// While this lasts, processes that are found stopped get SIGCONT.
#[derive(Clone, Copy, Debug)]
struct Continuing {
    next: Instant,
    until: Instant,
}

/// Signals all of a run's processes, and tells when none is left.
///
/// A list of processes that run is out of date at once. So an order first freezes them: each step
/// sends SIGSTOP to those that it finds, until a step finds them all stopped and nothing new.
#[derive(Clone, Debug)]
pub struct Containment {
    roots: Roots,
    reach: Reach,
    census: Census,
    /// Whether `census` is from before the last order, or there is none.
    outdated: bool,
    pending: Option<Pending>,
    /// The last of SIGTERM and SIGKILL that was sent.
    sent: Option<Signal>,
    paused: bool,
    continuing: Option<Continuing>,
    empty: bool,
    /// The processes besides the child that were alive at or after the first signal.
    signalled: BTreeSet<Pid>,
    /// Whether it has begun a freeze. Until then, no stop is its doing.
    has_frozen: bool,
    /// The daemons that someone else had stopped before that.
    stopped_by_others: BTreeSet<Pid>,
    /// All but `ended` and `survivors`, which follow from the census.
    account: Account,
    due: Instant,
    interval: Duration,
}

impl Containment {
    /// The longest that an order waits for the processes to stop. One that is stuck in the kernel
    /// never does.
    pub const PATIENCE: Duration = Duration::from_millis(250);

    /// The longest that a list waits for a new process to `exec`, and so to get its own name.
    const TIME_TO_START: Duration = Duration::from_millis(100);

    /// After a pause, for how long processes are kept from stopping. A parent still gets SIGCHLD for
    /// its child's stop, and some, such as `script`, then stop themselves.
    const AFTER_PAUSE: Duration = Duration::from_secs(1);

    /// Nothing announces that a process has stopped or a group has emptied, so steps come at
    /// growing intervals between these two.
    const SHORTEST_INTERVAL: Duration = Duration::from_micros(250);
    const LONGEST_INTERVAL: Duration = Duration::from_millis(50);

    /// The most processes that are named as running.
    const MAX_RUNNING: usize = 32;

    /// The containment of a run that has started.
    pub fn new(roots: Roots, reach: Reach) -> Self {
        Self {
            roots,
            reach,
            census: Census::default(),
            outdated: true,
            pending: None,
            sent: None,
            paused: false,
            continuing: None,
            empty: false,
            signalled: BTreeSet::new(),
            has_frozen: false,
            stopped_by_others: BTreeSet::new(),
            account: Account::default(),
            due: Instant::ZERO,
            interval: Self::SHORTEST_INTERVAL,
        }
    }

    /// Sets whether daemons count as members from now on.
    pub fn set_reach(&mut self, reach: Reach) {
        self.reach = reach;
    }

    /// Begins an order, which later steps carry out. The last one must be done.
    pub fn order(&mut self, now: Instant, order: Order) {
        assert!(!self.is_busy(), "an order is under way");
        if order == Order::List {
            if self.empty && self.census.spared.is_empty() && !self.census.missed_spared {
                return;
            }
            self.pending = Some(Pending { order, until: now + Self::TIME_TO_START });
        } else {
            self.pending = Some(Pending { order, until: now + Self::PATIENCE });
            self.outdated = true;
            self.continuing = None;
            if !self.has_frozen {
                self.has_frozen = true;
                self.stopped_by_others = self.stopped_spared().map(|process| process.pid).collect();
            }
        }
        self.empty = false;
        self.hurry(now);
    }

    /// Ends a pause.
    pub fn resume(&mut self, now: Instant, system: &mut impl Processes) {
        if core::mem::take(&mut self.paused) {
            self.continue_all(now, Self::AFTER_PAUSE, system);
        }
    }

    /// Makes the next step due, as something has happened.
    pub fn hurry(&mut self, now: Instant) {
        self.due = now;
        self.interval = Self::SHORTEST_INTERVAL;
    }

    /// Takes a census, and acts on it.
    pub fn step(&mut self, now: Instant, system: &mut impl Processes) {
        let freezing = self.pending.is_some_and(|pending| pending.order != Order::List);
        let walk = Walk {
            since: if self.outdated { Since::Start } else { Since::LastScan },
            reach: self.reach,
            // Until it is first stopped, a daemon is free to detach.
            holds_members: self.sent.is_some() || self.paused || (freezing && !self.outdated),
            stops: self.stops(now),
        };
        let census = Census::take(&self.roots, walk, &self.census, system);
        let confirmed = !self.outdated && census.confirms(&self.census);
        self.census = census;
        self.outdated = false;
        let none_seen = self.census.alive().next().is_none();
        let none_left = none_seen && !self.has_unseen_members(system);
        self.empty = confirmed && none_left && !self.is_busy();

        if self.sent == Some(Signal::Kill) {
            self.signal_all(Signal::Kill, system);
        } else if !freezing {
            self.keep_continuing(now, system);
        }
        if let Some(Pending { order, until }) = self.pending
            && (now >= until || (confirmed && self.is_ready_for(order)))
        {
            self.pending = None;
            self.carry_out(now, order, none_left, system);
            self.hurry(now);
        }
        if self.sent.is_some() {
            self.count_signalled();
            self.continue_spared(system);
        }

        if !confirmed && (freezing || none_seen) {
            self.hurry(now);
        } else {
            self.due = now + self.interval;
            if let Some(pending) = self.pending {
                self.due = self.due.min(pending.until);
            }
            self.interval = Self::LONGEST_INTERVAL.min(self.interval * 2);
        }
    }

    /// When to step, for a caller that waits for an order or for the end. `None` once it is empty.
    pub fn poll_timeout(&self) -> Option<Instant> {
        if self.empty { None } else { Some(self.due) }
    }

    /// Whether an order is under way.
    pub fn is_busy(&self) -> bool {
        self.pending.is_some()
    }

    /// Whether it needs steps, even if nobody waits for the end.
    pub fn is_active(&self) -> bool {
        self.is_busy() || self.continuing.is_some()
    }

    /// Whether none of the run's members is left.
    pub fn is_empty(&self) -> bool {
        self.empty
    }

    /// The members that were alive at the last step.
    pub fn alive(&self) -> impl Iterator<Item = &Process> {
        self.census.alive()
    }

    /// What it has found and done so far.
    pub fn account(&self) -> Account {
        let is_ending = self.sent.is_some()
            || self
                .pending
                .is_some_and(|next| matches!(next.order, Order::Terminate | Order::Kill));
        let mut survivors = BTreeSet::new();
        if is_ending {
            survivors.extend(self.alive().map(|process| process.pid));
        }
        Account {
            ended: self.signalled.difference(&survivors).count(),
            survivors: survivors.into_iter().collect(),
            ..self.account.clone()
        }
    }

    fn stops(&self, now: Instant) -> Stops {
        match self.pending {
            None | Some(Pending { order: Order::List, .. }) => {
                let stays_frozen = self.paused || self.sent == Some(Signal::Kill);
                if stays_frozen { Stops::Everybody } else { Stops::Nobody }
            }
            Some(Pending { order: Order::Kill, .. }) => Stops::Everybody,
            // Only a signal to the group catches processes that fork and exit without end.
            Some(Pending { until, .. }) if now + Self::PATIENCE / 2 >= until => Stops::Everybody,
            Some(_) => Stops::ParentsFirst,
        }
    }

    fn is_ready_for(&self, order: Order) -> bool {
        match order {
            Order::List => {
                !self.census.missed_spared
                    && !self.left_running().any(|process| process.is_starting)
            }
            Order::Terminate | Order::Kill | Order::Pause => self.census.stopping.is_empty(),
        }
    }

    /// The live processes that nobody has tried to end.
    fn left_running(&self) -> impl Iterator<Item = &Process> {
        let leftovers = self.census.alive().filter(|_| self.sent.is_none());
        leftovers.chain(&self.census.spared)
    }

    /// Whether the group answers, and zombies do not explain it.
    fn has_unseen_members(&self, system: &mut impl Processes) -> bool {
        let in_group = |member: &Process| member.group == self.roots.group;
        self.census.grouped && !(self.census.members.iter().any(in_group) && system.sees_all())
    }

    fn carry_out(
        &mut self,
        now: Instant,
        order: Order,
        none_left: bool,
        system: &mut impl Processes,
    ) {
        match order {
            Order::Terminate => {
                self.send(Signal::Terminate, system);
                self.continue_all(now, Duration::MAX, system);
            }
            Order::Kill => {
                self.send(Signal::Kill, system);
                self.account.escalated |= !none_left;
            }
            Order::Pause => {
                self.paused = true;
                // For the members that cannot be seen.
                system.signal_group(Some(Signal::Stop));
            }
            Order::List => {
                self.account.kept = ProcessInfo::list(self.left_running(), usize::MAX, system);
                self.account.known = self.left_running().copied().collect();
            }
        }
    }

    fn send(&mut self, signal: Signal, system: &mut impl Processes) {
        if self.sent.is_none() {
            self.account.running = ProcessInfo::list(self.alive(), Self::MAX_RUNNING, system);
        }
        self.sent = Some(signal);
        self.paused = false;
        self.signal_all(signal, system);
    }

    fn count_signalled(&mut self) {
        for process in self.census.alive() {
            if Some(process.pid) != self.roots.group && !process.is_keeper {
                self.signalled.insert(process.pid);
            }
        }
    }

    /// Sends SIGCONT, and for a while sends it again to any that stop.
    fn continue_all(&mut self, now: Instant, span: Duration, system: &mut impl Processes) {
        self.signal_all(Signal::Continue, system);
        self.continuing =
            Some(Continuing { next: now + Self::LONGEST_INTERVAL, until: now + span });
    }

    fn keep_continuing(&mut self, now: Instant, system: &mut impl Processes) {
        let Some(Continuing { until, .. }) = self.continuing.take_if(|due| now >= due.next) else {
            return;
        };
        for process in self.census.alive().rev().filter(|process| process.state == State::Stopped) {
            system.signal(process, Signal::Continue);
        }
        self.continue_spared(system);
        if now < until {
            self.continuing = Some(Continuing { next: now + Self::LONGEST_INTERVAL, until });
        }
    }

    /// A daemon that detached with our SIGSTOP on its way would otherwise stay stopped for ever.
    fn continue_spared(&self, system: &mut impl Processes) {
        for process in self.stopped_spared() {
            if !self.stopped_by_others.contains(&process.pid) {
                system.signal(process, Signal::Continue);
            }
        }
    }

    fn stopped_spared(&self) -> impl Iterator<Item = &Process> {
        self.census.spared.iter().filter(|process| process.state == State::Stopped)
    }

    /// Signals every member. Children go first, so that no parent wakes to find them stopped.
    fn signal_all(&self, signal: Signal, system: &mut impl Processes) {
        // Some take a second SIGTERM as a call to skip their clean-up, so each gets it in one way.
        // On its own is better, since a group's signal goes to any of a stopped process's threads.
        let once = signal == Signal::Terminate;
        let through_group = !once || !system.sees_all();
        for process in self.census.alive().rev() {
            let in_group = process.group.is_some() && process.group == self.roots.group;
            if process.is_keeper {
                // It must live to end its host's runs. It can have been stopped while it started.
                system.signal(process, Signal::Continue);
            } else if !(once && through_group && in_group) {
                system.signal(process, signal);
            }
        }
        if through_group {
            system.signal_group(Some(signal));
        }
    }
}
