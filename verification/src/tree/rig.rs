//! The shipped tracker on fake time, and the properties that it must have.

use std::collections::BTreeSet;
use std::time::Duration;

use unwedge_core::Instant;
use unwedge_core::run::Reach;
use unwedge_core::run::internal::{Pid, Roots, TreeCommand, TreeTracker};

use super::choices::Choices;
use super::kernel::{Event, Kernel};
use super::table::{CHILD, Entry, Kind, Life, PIPE, System, Table, Tree};
use crate::asks::with_counterexample;

/// Far more than a command takes, with as many moves as a schedule has.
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
    /// The driver's commands.
    pub script: Script,
}

impl Scenario {
    /// Every combination.
    pub fn all() -> Vec<Self> {
        let trees = [
            Tree::Alone,
            Tree::Regrouped,
            Tree::Orphan,
            Tree::Nested,
            Tree::Daemon,
            Tree::Hidden,
            Tree::Job,
            Tree::Foreign,
            Tree::Broker,
        ];
        let scripts = [
            Script::Timeout,
            Script::Drop,
            Script::Watch,
            Script::Pause,
            Script::DeathInFreeze,
            Script::DeathInPause,
        ];

        let mut all = Vec::new();
        for tree in trees {
            for system in all_systems() {
                all.extend(scripts.map(|script| Self { system, tree, script }));
            }
        }
        all
    }

    /// Plays a schedule, and returns it with a record of how it went.
    pub(super) fn play(self, mut choices: Choices) -> Choices {
        with_counterexample(format_args!("{self:?}"), &mut Vec::new(), |events| {
            let table = Table::new(self.system, self.tree);
            let mut rig = Rig::new(Kernel::new(table, std::mem::take(&mut choices), events));
            rig.play(self.script);
            choices = rig.kernel.choices;
        });
        choices
    }
}

fn all_systems() -> Vec<System> {
    let mut systems = Vec::new();
    for reach in [Reach::Attached, Reach::All] {
        for is_slow in [false, true] {
            for lists_children in [false, true] {
                systems.push(System { lists_children, is_slow, reach });
            }
        }
    }
    systems
}

struct Rig<'a> {
    tracker: TreeTracker,
    kernel: Kernel<'a>,
    now: Instant,
    /// The indices of the processes that were members when the run was sent SIGTERM or SIGKILL.
    signalled: BTreeSet<usize>,
    has_signalled: bool,
}

impl<'a> Rig<'a> {
    fn new(kernel: Kernel<'a>) -> Self {
        Self {
            tracker: new_tracker(&kernel.table),
            kernel,
            now: Instant::ZERO,
            signalled: BTreeSet::new(),
            has_signalled: false,
        }
    }

    fn play(&mut self, script: Script) {
        match script {
            Script::Timeout => {
                self.execute(TreeCommand::Terminate);
                self.watch(2);
            }
            Script::Drop => {}
            Script::Watch => self.watch(3),
            Script::Pause => {
                self.execute(TreeCommand::Pause);
                self.kernel.assert_frozen();
                self.tracker.resume(self.now, &mut self.kernel);
                self.tracker.assert_invariants();
                self.assert_none_stopped();
            }
            Script::DeathInFreeze => {
                self.tracker.begin(self.now, TreeCommand::Terminate);
                self.step();
                self.lose_the_host();
            }
            Script::DeathInPause => {
                self.execute(TreeCommand::Pause);
                self.lose_the_host();
            }
        }

        self.execute(TreeCommand::Kill);
        // A foreign process never ends, so a few steps show all that there is to see.
        self.watch(if self.kernel.table.tree == Tree::Foreign { 4 } else { MAX_STEPS });
        self.check_report();
        self.check_kept();
    }

    /// The keeper begins afresh. It knows the run's roots, and nothing of what the host had found.
    fn lose_the_host(&mut self) {
        self.kernel.events.push(Event::HostDied);
        self.tracker = new_tracker(&self.kernel.table);
    }

    /// Steps until a command is carried out, and checks its effect.
    fn execute(&mut self, command: TreeCommand) {
        if !self.has_signalled {
            self.kernel.table.note_the_detached();
        }
        let deadline = self.now + TreeTracker::FREEZE_TIMEOUT;
        self.kernel.must_hide_stops = command != TreeCommand::Kill;

        self.tracker.begin(self.now, command);
        for _ in 0..MAX_STEPS {
            self.kernel.members_at_signal = None;
            self.step();
            if !self.tracker.is_busy() {
                break;
            }
        }
        assert!(!self.tracker.is_busy(), "a command was never carried out");
        assert!(self.now < deadline, "it waited for what cannot stop");

        if command.ends_processes() {
            self.check_signal(command);
        }
    }

    /// Checks the SIGTERM or SIGKILL that has just been sent.
    fn check_signal(&mut self, command: TreeCommand) {
        let members = match &self.kernel.members_at_signal {
            Some(members) => members.clone(),
            None => self.kernel.table.members(),
        };

        if command == TreeCommand::Terminate {
            for entry in self.entries(&members) {
                if !matches!(entry.kind, Kind::Foreign | Kind::Keeper) {
                    assert_eq!(entry.sigterms, 1, "{entry:?} did not get one SIGTERM");
                }
            }
            self.assert_none_stopped();
        }

        if !self.has_signalled {
            let running = self.tracker.report().running;
            for entry in self.entries(&members).filter(must_be_reported) {
                let is_named = running.iter().any(|named| named.pid() == entry.pid.0);
                assert!(is_named, "{entry:?} is not named");
            }
        }
        self.has_signalled = true;
        self.signalled.extend(members);
    }

    fn watch(&mut self, steps: usize) {
        for _ in 0..steps {
            self.step();
        }
    }

    fn step(&mut self) {
        let Some(due) = self.tracker.poll_timeout() else { return };
        assert!(due <= self.now + Duration::from_millis(50), "the next step is too late");
        if due > self.now {
            self.now = due;
            self.kernel.table.let_time_pass();
        }

        self.kernel.events.push(Event::Step);
        self.tracker.step(self.now, &mut self.kernel);
        self.tracker.assert_invariants();
        if self.tracker.is_empty() {
            assert_eq!(self.remaining(), [], "it is taken for empty");
        }
    }

    /// Checks the report, once SIGKILL has had its time.
    fn check_report(&self) {
        let report = self.tracker.report();
        let remaining = self.remaining();
        let table = &self.kernel.table;
        let is_foreign = |pid: &Pid| {
            table.find(*pid).is_some_and(|index| table.entries[index].kind == Kind::Foreign)
        };
        let is_survivor = |pid: &Pid| report.survivors.contains(pid);
        assert!(remaining.iter().all(is_foreign), "a process is left: {remaining:?}");
        assert!(remaining.iter().all(is_survivor), "a survivor is not named");
        assert!(report.survivors.iter().all(is_foreign), "a false survivor");

        // Where processes may be hidden, the tracker cannot tell whether a zombie is all that keeps the
        // child's group in existence.
        let is_zombie_in_group = |entry: &Entry| entry.group == CHILD && entry.life == Life::Zombie;
        let is_unsure = table.tree == Tree::Hidden && table.entries.iter().any(is_zombie_in_group);
        let is_empty = report.survivors.is_empty() && !is_unsure;
        assert_eq!(self.tracker.is_empty(), is_empty, "it is not taken for empty");
        self.assert_none_stopped();

        let has_ended = |entry: &Entry| entry.pid != CHILD && !entry.is_alive();
        let fewest =
            self.entries(&self.signalled).filter(has_ended).filter(must_be_reported).count();
        let most = table.indices_where(has_ended).len();
        assert!((fewest..=most).contains(&report.ended), "the wrong count");
    }

    /// Checks that each live process of the run that was not to be ended is named, and no other.
    fn check_kept(&mut self) {
        // A list is of one moment, so nothing moves while it is made.
        let choices = std::mem::take(&mut self.kernel.choices);
        self.tracker.begin(self.now, TreeCommand::List);
        for _ in 0..MAX_STEPS {
            if self.tracker.is_busy() {
                self.step();
            }
        }
        self.kernel.choices = choices;

        let kept = self.tracker.report().kept;
        let named: BTreeSet<u32> = kept.iter().map(|process| process.pid()).collect();
        let alive = self.kernel.table.indices_where(|entry| entry.is_alive() && entry.is_marked());
        let expected: BTreeSet<u32> = self.entries(&alive).map(|entry| entry.pid.0).collect();
        assert_eq!(named, expected, "the wrong processes are named as kept");
    }

    /// The processes that must not outlive the run, and are alive.
    fn remaining(&self) -> Vec<Pid> {
        let must_end = &self.kernel.table.members() | &self.signalled;
        self.entries(&must_end).filter(Entry::is_alive).map(|entry| entry.pid).collect()
    }

    fn assert_none_stopped(&self) {
        for entry in &self.kernel.table.entries {
            assert!(!entry.is_stopped(), "{entry:?} is left stopped");
        }
    }

    fn entries(&self, indices: &BTreeSet<usize>) -> impl Iterator<Item = Entry> {
        indices.iter().map(|&index| self.kernel.table.entries[index])
    }
}

fn new_tracker(table: &Table) -> TreeTracker {
    let session = if table.tree == Tree::Job { Some(CHILD) } else { None };
    let roots = Roots { group: Some(CHILD), session, pipes: vec![PIPE], known: Vec::new() };
    TreeTracker::new(roots, table.system.reach)
}

/// Whether a report must name and count a process.
fn must_be_reported(entry: &Entry) -> bool {
    !matches!(entry.kind, Kind::Hidden | Kind::Keeper)
}
