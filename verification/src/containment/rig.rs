//! The shipped containment on fake time, and the properties that it must have.

use std::collections::BTreeSet;
use std::time::Duration;

use unwedge_core::Instant;
use unwedge_core::run::Reach;
use unwedge_core::run::internal::{Containment, Order, Pid, Roots};

use super::choices::Choices;
use super::kernel::{Event, Kernel};
use super::table::{CHILD, Entry, Kind, Life, PIPE, System, Table, Tree};
use crate::asks::with_counterexample;

/// Far more than an order takes, with as many moves as a schedule has.
const MAX_STEPS: usize = 200;

/// What the driver asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Script {
    /// SIGTERM, a grace, and SIGKILL, as at a timeout.
    Timeout,
    /// Only SIGKILL, as at a drop.
    Drop,
    /// A watch, and then SIGKILL, as with a memory limit or leftovers.
    Watch,
    /// A pause and its end, and then SIGKILL.
    Pause,
    /// The host dies in the midst of a freeze, and its keeper sends SIGKILL.
    DeathInFreeze,
    /// The host dies during a pause, and its keeper sends SIGKILL.
    DeathInPause,
}

/// All that is fixed before the processes move.
#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    /// The kind of system.
    pub system: System,
    /// The processes at the start.
    pub tree: Tree,
    /// The driver's orders.
    pub script: Script,
}

impl Scenario {
    /// Every combination.
    pub fn all() -> Vec<Self> {
        use Script::{DeathInFreeze, DeathInPause, Drop, Pause, Timeout, Watch};
        use Tree::{Alone, Broker, Daemon, Foreign, Hidden, Job, Nested, Orphan, Regrouped};
        let mut all = Vec::new();
        for tree in [Alone, Regrouped, Orphan, Nested, Daemon, Hidden, Job, Foreign, Broker] {
            for bits in 0..8 {
                let [lists_children, is_slow, takes_daemons] = [1, 2, 4].map(|bit| bits & bit != 0);
                let reach = if takes_daemons { Reach::All } else { Reach::Attached };
                let system = System { lists_children, is_slow, reach };
                let scripts = [Timeout, Drop, Watch, Pause, DeathInFreeze, DeathInPause];
                all.extend(scripts.map(|script| Self { system, tree, script }));
            }
        }
        all
    }

    pub(super) fn play(self, mut choices: Choices) -> Choices {
        with_counterexample(format_args!("{self:?}"), &mut Vec::new(), |events| {
            let table = Table::new(self.system, self.tree);
            let mut rig = Rig::new(Kernel::new(table, std::mem::take(&mut choices), events));
            match self.script {
                Script::Timeout => {
                    rig.order(Order::Terminate);
                    rig.watch(2);
                }
                Script::Drop => {}
                Script::Watch => rig.watch(3),
                Script::Pause => {
                    rig.order(Order::Pause);
                    rig.kernel.assert_frozen();
                    rig.shipped.resume(rig.now, &mut rig.kernel);
                    rig.assert_none_stopped();
                }
                Script::DeathInFreeze => {
                    rig.shipped.order(rig.now, Order::Terminate);
                    rig.step();
                    rig.lose_the_host();
                }
                Script::DeathInPause => {
                    rig.order(Order::Pause);
                    rig.lose_the_host();
                }
            }
            rig.order(Order::Kill);
            rig.finish();
            choices = rig.kernel.choices;
        });
        choices
    }
}

struct Rig<'a> {
    shipped: Containment,
    kernel: Kernel<'a>,
    now: Instant,
    /// Those that were the run's when it was sent SIGTERM or SIGKILL.
    doomed: BTreeSet<usize>,
    has_signalled: bool,
}

impl<'a> Rig<'a> {
    fn new(kernel: Kernel<'a>) -> Self {
        let shipped = Self::containment(&kernel.table);
        Self { shipped, kernel, now: Instant::ZERO, doomed: BTreeSet::new(), has_signalled: false }
    }

    fn containment(table: &Table) -> Containment {
        let session = if table.tree == Tree::Job { Some(CHILD) } else { None };
        let roots = Roots { group: Some(CHILD), session, pipes: vec![PIPE], known: Vec::new() };
        Containment::new(roots, table.system.reach)
    }

    /// The keeper begins afresh. It knows the run's roots, and nothing of what the host had found.
    fn lose_the_host(&mut self) {
        self.kernel.events.push(Event::HostDied);
        self.shipped = Self::containment(&self.kernel.table);
    }

    fn order(&mut self, order: Order) {
        if !self.has_signalled {
            self.kernel.table.free_the_detached();
        }
        let began = self.now;
        self.kernel.is_discreet = order != Order::Kill;
        self.shipped.order(began, order);
        for _ in 0..MAX_STEPS {
            self.kernel.doomed = None;
            self.step();
            if !self.shipped.is_busy() {
                break;
            }
        }
        assert!(!self.shipped.is_busy(), "an order was never carried out");
        assert!(self.now < began + Containment::PATIENCE, "it waited for what cannot stop");
        if order == Order::Pause {
            return;
        }
        let doomed = self.kernel.doomed.clone().unwrap_or_else(|| self.kernel.table.attached());
        if order == Order::Terminate {
            let is_signalled = |it: &Entry| !matches!(it.kind, Kind::Foreign | Kind::Keeper);
            for it in self.entries(&doomed).filter(is_signalled) {
                assert_eq!(it.sigterms, 1, "{it:?} did not get one SIGTERM");
            }
            self.assert_none_stopped();
        }
        if !std::mem::replace(&mut self.has_signalled, true) {
            let running = self.shipped.account().running;
            for it in self.entries(&doomed).filter(is_named) {
                assert!(running.iter().any(|named| named.pid() == it.pid.0), "{it:?} is not named");
            }
        }
        self.doomed.extend(doomed);
    }

    fn watch(&mut self, steps: usize) {
        (0..steps).for_each(|_| self.step());
    }

    fn step(&mut self) {
        let Some(due) = self.shipped.poll_timeout() else { return };
        assert!(due <= self.now + Duration::from_millis(50), "the next step is too late");
        if due > self.now {
            self.now = due;
            self.kernel.table.let_time_pass();
        }
        self.kernel.events.push(Event::Step);
        self.shipped.step(self.now, &mut self.kernel);
        if self.shipped.is_empty() {
            assert_eq!(self.left(), [], "it is taken for empty");
        }
    }

    /// Checks the account, once SIGKILL has had its time.
    fn finish(&mut self) {
        self.watch(if self.kernel.table.tree == Tree::Foreign { 4 } else { MAX_STEPS });
        let (account, left) = (self.shipped.account(), self.left());
        let table = &self.kernel.table;
        let is_foreign =
            |pid| table.find(pid).is_some_and(|at| table.entries[at].kind == Kind::Foreign);
        assert!(left.iter().all(|pid| is_foreign(*pid)), "a process is left: {left:?}");
        assert!(left.iter().all(|pid| account.survivors.contains(pid)), "a survivor is not named");
        assert!(account.survivors.iter().all(|pid| is_foreign(*pid)), "a false survivor");
        // Where processes may be hidden, a zombie that keeps the group answering could be one.
        let in_group = |it: &Entry| it.group == CHILD && it.life == Life::Zombie;
        let is_unsure = table.tree == Tree::Hidden && table.entries.iter().any(in_group);
        let is_empty = account.survivors.is_empty() && !is_unsure;
        assert_eq!(self.shipped.is_empty(), is_empty, "it is not taken for empty");
        self.assert_none_stopped();

        let has_ended = |it: &Entry| it.pid != CHILD && !it.is_alive();
        let fewest = self.entries(&self.doomed).filter(|it| has_ended(it) && is_named(it));
        let most = self.kernel.table.entries.iter().filter(|it| has_ended(it));
        assert!((fewest.count()..=most.count()).contains(&account.ended), "the wrong count");
        self.check_kept();
    }

    /// Each live process of the run's that was not to be ended is named, and no other.
    fn check_kept(&mut self) {
        // A list is of one moment, so nothing moves while it is made.
        let choices = std::mem::take(&mut self.kernel.choices);
        self.shipped.order(self.now, Order::List);
        for _ in 0..MAX_STEPS {
            if self.shipped.is_busy() {
                self.step();
            }
        }
        self.kernel.choices = choices;
        let named: BTreeSet<u32> = self.shipped.account().kept.iter().map(|it| it.pid()).collect();
        let alive = self.kernel.table.entries.iter().filter(|it| it.is_alive() && it.is_marked());
        assert_eq!(
            named,
            alive.map(|it| it.pid.0).collect(),
            "the wrong processes are named as kept"
        );
    }

    /// The processes that must not outlive the run, and are alive.
    fn left(&self) -> Vec<Pid> {
        let all = &self.kernel.table.attached() | &self.doomed;
        self.entries(&all).filter(Entry::is_alive).map(|it| it.pid).collect()
    }

    fn assert_none_stopped(&self) {
        for it in &self.kernel.table.entries {
            assert!(!it.is_stopped(), "{it:?} is left stopped");
        }
    }

    fn entries(&self, places: &BTreeSet<usize>) -> impl Iterator<Item = Entry> {
        places.iter().map(|&at| self.kernel.table.entries[at])
    }
}

/// Whether a report must name and count it.
fn is_named(entry: &Entry) -> bool {
    !matches!(entry.kind, Kind::Hidden | Kind::Keeper)
}
