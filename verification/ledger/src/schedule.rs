//! Playing a schedule, and counting what it reached.

use std::collections::BTreeSet;
use std::fmt::{Debug, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};

use unwedge_core::{Dependency, Ending};

use super::{Action, Mix, Oracle, Seat, Step, Verdict, assertions};

/// Shipped code in step with an oracle.
pub trait Rig {
    /// Every seat is taken, and nobody waits.
    fn new(seats: usize) -> Self;

    /// What the state should be.
    fn oracle(&self) -> &Oracle;

    /// Gives the action to both, and panics if they differ.
    fn step(&mut self, action: Action) -> Checked;

    /// Panics if anything remains. Everyone has left.
    fn assert_empty(self);
}

/// A step on which the shipped code and the oracle agreed.
#[derive(Debug)]
pub struct Checked {
    /// The action, as the shipped code got it.
    pub action: Action,
    /// What it did.
    pub step: Step,
    /// How each session waits for the next, in the cycle that a refusal named.
    pub how: Vec<Dependency<Seat>>,
    /// Whether a task is in that cycle.
    pub through_a_task: bool,
}

/// The cases of [`Tally::assert_reached`] that need no pause and no attached ask: first those of
/// slots, and then those of waits for any.
pub const USUAL_CASES: [&str; 8] = [
    "a grant",
    "no slot",
    "a refused lock",
    "a refused slot",
    "a cycle through a queue",
    "a refused wait for any",
    "a cycle through a wait for any",
    "a refused return to blocking",
];

/// The outcomes that were reached, so that a check cannot pass by never meeting the hard cases.
#[derive(Debug, Default)]
pub struct Tally {
    verdicts: BTreeSet<Verdict>,
    endings: BTreeSet<Ending>,
    cycles: BTreeSet<usize>,
    /// What only slots and waits for any can bring about.
    cases: BTreeSet<&'static str>,
}

impl Tally {
    pub(super) fn count(&mut self, checked: &Checked) {
        self.verdicts.insert(checked.step.verdict);
        self.endings.extend(checked.step.ended.iter().map(|&(_, ending)| ending));
        self.cycles.insert(checked.how.len());
        self.cases.extend((!checked.step.granted.is_empty()).then_some("a grant"));
        for (at, how) in checked.how.iter().enumerate() {
            self.cases.insert(match (at, how) {
                (0, Dependency::Any { .. }) => "a refused wait for any",
                (_, Dependency::Any { .. }) => "a cycle through a wait for any",
                (_, Dependency::Slot { slots, holders, .. }) if holders.len() < *slots => {
                    "a cycle through a paused queue"
                }
                (0, Dependency::Slot { slots: 1, .. }) => "a refused lock",
                (0, Dependency::Slot { .. }) => "a refused slot",
                (_, Dependency::Slot { .. }) => "a cycle through a queue",
                _ => continue,
            });
        }
        self.cases.extend(checked.through_a_task.then_some("a cycle through a task"));
        self.cases.extend(match (checked.action, checked.step.verdict) {
            (Action::HandOver { .. }, Verdict::Deadlock) => Some("a refused hand-over"),
            (Action::Reclaim { .. }, Verdict::Deadlock) => Some("a refused reclaim"),
            (Action::Block { .. }, Verdict::Deadlock) => Some("a refused return to blocking"),
            (Action::BlockAny { .. }, Verdict::Admitted) => Some("a wait for any ask"),
            (_, Verdict::NoSlot) => Some("no slot"),
            _ => None,
        });
    }

    /// Panics unless each of these cases was reached.
    pub fn assert_reached(&self, cases: &[&str]) {
        for case in cases {
            assert!(self.cases.contains(case), "never {case}");
        }
    }

    /// Panics unless every ending, every verdict but `except`, and a refusal of each length of
    /// cycle up to `longest` were reached.
    pub fn assert_complete(&self, longest: usize, except: &[Verdict]) {
        use {Ending::*, Verdict::*};
        for ending in [Replied, Cancelled, TimedOut, WaiterLeft, TargetLeft] {
            assert!(self.endings.contains(&ending), "no wait ended as {ending:?}");
        }
        for verdict in [Done, Admitted, Deadlock, UnknownSession, NotOpen, WrongSession, NotAnAsk] {
            let reached = self.verdicts.contains(&verdict) || except.contains(&verdict);
            assert!(reached, "no action was answered {verdict:?}");
        }
        for length in 1..=longest {
            assert!(self.cycles.contains(&length), "no cycle of {length} was refused");
        }
    }
}

/// Reads any bytes as a schedule for 2 to 48 sessions, or with pools for up to 9, plays it, and then drains what is left.
///
/// # Panics
/// With the schedule so far, when a property fails.
pub fn play<R: Rig>(mix: Mix, bytes: &[u8], tally: &mut Tally) {
    // Too few to reach a limit on open waits, or for a broker to forget an ask.
    const LONGEST: usize = 800;
    let Some((&seats, steps)) = bytes.split_first() else { return };
    let seats = usize::from(seats) % if mix == Mix::Asks { 47 } else { 8 } + 2;
    with_counterexample(format_args!("{seats} sessions"), &mut Vec::new(), |schedule| {
        let mut rig = R::new(seats);
        for &step in steps.as_chunks().0.iter().take(LONGEST) {
            let action = Action::decode(step, mix, rig.oracle());
            schedule.push(action);
            tally.count(&rig.step(action));
        }
        assertions::drains(rig, schedule);
    });
}

/// Runs `check`, and adds to a panic the steps that it had noted by then.
pub fn with_counterexample<A: Debug>(
    setting: impl Display,
    schedule: &mut Vec<A>,
    check: impl FnOnce(&mut Vec<A>),
) {
    let Err(panic) = catch_unwind(AssertUnwindSafe(|| check(schedule))) else { return };
    let literal = panic.downcast_ref::<&str>().copied();
    let cause = literal.or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or_default();
    let steps: Vec<_> = schedule.iter().map(|step| format!("  {step:?}")).collect();
    panic!("{cause}\ncounterexample, with {setting}:\n{}", steps.join("\n"));
}
