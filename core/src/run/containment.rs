//! `Containment`, the state machine that signals all of a run's processes and tells when none is
//! left.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::time::Duration;

use super::census::{Census, Roots, Stops, Walk};
use super::process_info::ProcessInfo;
use super::processes::{Pid, Process, Processes, Signal, Since, State};
use crate::Instant;

/// What to do to all of a run's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// Send SIGTERM, and let them run.
    Terminate,
    /// Send SIGKILL, also to any that are found later.
    Kill,
    /// Leave them stopped.
    Pause,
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
}

/// Signals all of a run's processes, and tells when none is left.
///
/// A list of processes that run is out of date at once. So an order first freezes them: each step
/// sends SIGSTOP to those that it finds, until a step finds them all stopped and nothing new.
#[derive(Clone, Debug)]
pub struct Containment {
    roots: Roots,
    census: Census,
    /// Whether `census` is from before the last order, or there is none.
    outdated: bool,
    /// The order that waits for the freeze, and until when.
    pending: Option<(Order, Instant)>,
    /// The last of SIGTERM and SIGKILL that was sent.
    sent: Option<Signal>,
    paused: bool,
    /// When those that are stopped next get SIGCONT, and until when that goes on.
    continuing: Option<(Instant, Instant)>,
    empty: bool,
    /// The processes besides the child that were alive at or after the first signal.
    signalled: BTreeSet<Pid>,
    running: Vec<ProcessInfo>,
    escalated: bool,
    due: Instant,
    interval: Duration,
}

impl Containment {
    /// The longest that an order waits for the processes to stop. One that is stuck in the kernel
    /// never does.
    pub const PATIENCE: Duration = Duration::from_millis(250);

    /// After a pause, for how long processes are kept from stopping. A parent still gets SIGCHLD for
    /// its child's stop, and some, such as `script`, then stop themselves.
    const AFTER_PAUSE: Duration = Duration::from_secs(1);

    /// Nothing announces that a process has stopped or a group has emptied, so steps come at
    /// growing intervals between these two.
    const SHORTEST_INTERVAL: Duration = Duration::from_micros(250);
    const LONGEST_INTERVAL: Duration = Duration::from_millis(50);

    /// The containment of a run that has started.
    pub fn new(roots: Roots) -> Self {
        Self {
            roots,
            census: Census::default(),
            outdated: true,
            pending: None,
            sent: None,
            paused: false,
            continuing: None,
            empty: false,
            signalled: BTreeSet::new(),
            running: Vec::new(),
            escalated: false,
            due: Instant::ZERO,
            interval: Self::SHORTEST_INTERVAL,
        }
    }

    /// Begins an order, which later steps carry out. The last one must be done.
    pub fn order(&mut self, now: Instant, order: Order) {
        self.pending = Some((order, now + Self::PATIENCE));
        (self.outdated, self.empty, self.continuing) = (true, false, None);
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
        (self.due, self.interval) = (now, Self::SHORTEST_INTERVAL);
    }

    /// Takes a census, and acts on it.
    pub fn step(&mut self, now: Instant, system: &mut impl Processes) {
        let killing = self.sent == Some(Signal::Kill);
        let freezing = self.pending.is_some();
        let walk = Walk {
            since: if self.outdated { Since::Start } else { Since::LastScan },
            // Until it is first stopped, a daemon is free to detach.
            holds_members: self.sent.is_some() || self.paused || (freezing && !self.outdated),
            stops: self.stops(now),
        };
        let census = Census::take(&self.roots, walk, &self.census, system);
        let confirmed = !self.outdated && census.confirms(&self.census);
        (self.census, self.outdated) = (census, false);
        let none_seen = self.census.alive().next().is_none();
        let none_left = none_seen && !self.has_unseen_members(system);
        self.empty = confirmed && none_left && !freezing;

        let frozen = confirmed && self.census.stopping.is_empty();
        if let Some((order, _)) = self.pending.take_if(|(_, until)| frozen || now >= *until) {
            self.carry_out(now, order, none_left, system);
            self.hurry(now);
        } else if killing {
            self.signal_all(Signal::Kill, system);
        } else if let Some((_, until)) = self.continuing.take_if(|(due, _)| now >= *due) {
            let stopped = self.census.alive().rev().filter(|it| it.state == State::Stopped);
            stopped.for_each(|process| _ = system.signal(process, Signal::Continue));
            self.continuing = (now < until).then_some((now + Self::LONGEST_INTERVAL, until));
        }
        if self.sent.is_some() {
            let pids = self.census.alive().map(|process| process.pid);
            self.signalled.extend(pids.filter(|pid| *pid != self.roots.group));
        }

        if !confirmed && (freezing || none_seen) {
            self.hurry(now);
        } else {
            let until = self.pending.map(|(_, until)| until);
            self.due = until.into_iter().fold(now + self.interval, Instant::min);
            self.interval = Self::LONGEST_INTERVAL.min(self.interval * 2);
        }
    }

    /// When to step, for a caller that waits for an order or for the end. `None` once it is empty.
    pub fn poll_timeout(&self) -> Option<Instant> {
        (!self.empty).then_some(self.due)
    }

    /// Whether an order is under way.
    pub fn is_busy(&self) -> bool {
        self.pending.is_some()
    }

    /// Whether it needs steps, even if nobody waits for the end.
    pub fn is_active(&self) -> bool {
        self.is_busy() || self.continuing.is_some()
    }

    /// Whether none of the run's processes is left.
    pub fn is_empty(&self) -> bool {
        self.empty
    }

    /// The processes that were alive at the last step.
    pub fn alive(&self) -> impl Iterator<Item = &Process> {
        self.census.alive()
    }

    /// What it has found and done so far.
    pub fn account(&self) -> Account {
        let is_ending = self.pending.is_some_and(|(order, _)| order != Order::Pause);
        let alive = self.alive().filter(|_| is_ending || self.sent.is_some());
        let alive = BTreeSet::from_iter(alive.map(|process| process.pid));
        Account {
            running: self.running.clone(),
            ended: self.signalled.difference(&alive).count(),
            survivors: alive.into_iter().collect(),
            escalated: self.escalated,
        }
    }

    fn stops(&self, now: Instant) -> Stops {
        match self.pending {
            Some((Order::Kill, _)) => Stops::Everybody,
            // Only a signal to the group catches processes that fork and exit without end.
            Some((_, until)) if now + Self::PATIENCE / 2 >= until => Stops::Everybody,
            Some(_) => Stops::ParentsFirst,
            None if self.paused || self.sent == Some(Signal::Kill) => Stops::Everybody,
            None => Stops::Nobody,
        }
    }

    /// Whether the group answers, and zombies do not explain it.
    fn has_unseen_members(&self, system: &mut impl Processes) -> bool {
        let in_group = |member: &Process| member.group == Some(self.roots.group);
        self.census.grouped && !(self.census.members.iter().any(in_group) && system.sees_all())
    }

    fn carry_out(
        &mut self,
        now: Instant,
        order: Order,
        none_left: bool,
        system: &mut impl Processes,
    ) {
        self.paused = order == Order::Pause;
        let signal = match order {
            Order::Terminate => Signal::Terminate,
            Order::Kill => Signal::Kill,
            Order::Pause => {
                // For the members that cannot be seen.
                system.signal_group(Some(Signal::Stop));
                return;
            }
        };
        if self.sent.replace(signal).is_none() {
            self.running = ProcessInfo::list(self.census.alive(), |pid| system.command(pid));
        }
        self.signal_all(signal, system);
        if signal == Signal::Kill {
            self.escalated |= !none_left;
        } else {
            self.continue_all(now, Duration::MAX, system);
        }
    }

    /// Sends SIGCONT, and for a while sends it again to any that stop.
    fn continue_all(&mut self, now: Instant, span: Duration, system: &mut impl Processes) {
        self.signal_all(Signal::Continue, system);
        self.continuing = Some((now + Self::LONGEST_INTERVAL, now + span));
    }

    /// Signals each process once, since some take a second SIGTERM as a call to skip their
    /// clean-up. Children go first, so that no parent wakes to find them stopped.
    fn signal_all(&self, signal: Signal, system: &mut impl Processes) {
        // Only SIGTERM can do harm twice, and one that was not seen to stop may have left the group.
        let once = signal == Signal::Terminate;
        for process in self.census.alive().rev() {
            if !once || process.group != Some(self.roots.group) {
                system.signal(process, signal);
            }
        }
        system.signal_group(Some(signal));
    }
}
