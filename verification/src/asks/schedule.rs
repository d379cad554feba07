//! Playing a schedule, and counting what it reached.

use std::collections::BTreeSet;
use std::fmt::{Debug, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};

use unwedge_core::Ending;

use super::{Action, Oracle, Step, Verdict, assertions};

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
    /// What it did.
    pub step: Step,
    /// The length of the cycle that a refusal named, or zero.
    pub cycle: usize,
}

/// The outcomes that were reached, so that a check cannot pass by never meeting the hard cases.
#[derive(Debug, Default)]
pub struct Tally {
    verdicts: BTreeSet<Verdict>,
    endings: BTreeSet<Ending>,
    cycles: BTreeSet<usize>,
}

impl Tally {
    pub(super) fn count(&mut self, checked: &Checked) {
        self.verdicts.insert(checked.step.verdict);
        self.endings.extend(checked.step.ended.iter().map(|&(_, ending)| ending));
        self.cycles.insert(checked.cycle);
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

/// Reads any bytes as a schedule for 2 to 48 sessions, plays it, and then drains what is left.
///
/// # Panics
/// With the schedule so far, when a property fails.
pub fn play<R: Rig>(bytes: &[u8], tally: &mut Tally) {
    // Too few to reach a limit on open waits, or for a broker to forget an ask.
    const LONGEST: usize = 800;
    let Some((&seats, steps)) = bytes.split_first() else { return };
    let seats = usize::from(seats) % 47 + 2;
    with_counterexample(format_args!("{seats} sessions"), &mut Vec::new(), |schedule| {
        let mut rig = R::new(seats);
        for &step in steps.as_chunks().0.iter().take(LONGEST) {
            let action = Action::decode(step, rig.oracle());
            schedule.push(action);
            tally.count(&rig.step(action));
        }
        assertions::drains(rig, schedule);
    });
}

/// Runs `check`, and adds to a panic the steps that it had noted by then.
pub(crate) fn with_counterexample<A: Debug>(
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
