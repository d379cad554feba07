//! The shipped supervisor in step with its reference.

use std::time::Duration;

use unwedge_core::Instant;
use unwedge_core::run::{Action, Background, Cause, Limits, Supervisor};

use super::reference::History;
use super::{Event, Policy, Ticks};

/// A supervisor, and all that is needed to judge it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SupervisorRig {
    policy: Policy,
    shipped: Supervisor,
    history: History,
    taken: Vec<Action>,
    /// The time that is not the supervisor's fault: it passed while the timer was already due, or made
    /// up for a late SIGTERM.
    lateness: Ticks,
}

/// Not zero, so that a deadline which ignores the start is caught.
const START: Ticks = 1000;

fn instant(ticks: Ticks) -> Instant {
    Instant::ZERO + Duration::from_nanos(START + ticks)
}

impl SupervisorRig {
    /// A run that has just started.
    pub fn new(policy: Policy) -> Self {
        let span = Duration::from_nanos;
        let limits = Limits::default()
            .with_timeout(span(policy.timeout))
            .with_grace(span(policy.grace))
            .with_linger(span(policy.linger))
            .with_background(if policy.keep { Background::Keep } else { Background::Kill });
        let limits = match policy.idle {
            Some(idle) => limits.with_idle_timeout(span(idle)),
            None => limits,
        };
        let shipped = Supervisor::new(instant(0), limits);
        Self { policy, shipped, history: History::default(), taken: Vec::new(), lateness: 0 }
    }

    /// Gives the event to both, and panics if they differ or a promise is broken.
    pub fn step(&mut self, event: Event) {
        let now = instant(self.history.now);
        match event {
            Event::Output => self.shipped.handle_output(now),
            Event::Close => self.shipped.handle_closed(now),
            Event::Exit => self.shipped.handle_exit(now),
            Event::Gone => self.shipped.handle_gone(now),
            Event::Backpressure => self.shipped.handle_backpressure(now),
            Event::Cancel => self.shipped.handle_cancel(now),
            Event::Memory => self.shipped.handle_memory_exceeded(now),
            Event::LateSigterm => {
                let wait_before = self.until_due().unwrap_or(0);
                self.shipped.handle_late_sigterm(now);
                self.lateness += self.until_due().unwrap_or(0).saturating_sub(wait_before);
            }
            Event::Timer => self.shipped.handle_timeout(now),
            Event::Advance(ticks) => {
                self.lateness += self.until_due().map_or(0, |wait| ticks.saturating_sub(wait));
            }
        }
        let actions: Vec<_> = std::iter::from_fn(|| self.shipped.poll_action()).collect();
        let expected = self.history.record(self.policy, event);
        self.taken.extend(&actions);
        self.assert_promises();
        self.shipped.assert_invariants();

        let Self { shipped, history, policy, .. } = self;
        assert_eq!(actions, expected, "the wrong actions");
        assert_eq!(shipped.cause(), history.cause, "the wrong cause");
        let due = history.next(*policy).map(|(at, ..)| instant(at));
        assert_eq!(shipped.poll_timeout(), due, "the wrong timer");
        assert_eq!(shipped.awaits_gone(), history.only_processes_remain(), "a needless look");
        assert_eq!(shipped.keeps_leftovers(), history.keeps_leftovers(*policy), "leftovers' fate");
    }

    /// Lets only time pass, with a punctual timer, and panics unless that finishes the run.
    pub fn run_out(mut self) {
        for _signal_or_finish in 0..3 {
            self.step(Event::Advance(self.until_due().unwrap_or(0)));
            self.step(Event::Timer);
        }
        assert_eq!(self.taken.last(), Some(&Action::Finish), "time alone did not finish the run");
    }

    /// These hold whatever the reference says.
    fn assert_promises(&self) {
        let signals = self.taken.strip_suffix(&[Action::Finish]);
        let in_order = matches!(
            signals.unwrap_or(&self.taken),
            [] | [Action::Terminate | Action::Kill] | [Action::Terminate, Action::Kill]
        );
        assert!(in_order, "actions out of order, or after the finish: {:?}", self.taken);
        if signals.is_some() {
            assert!(self.shipped.cause().is_some(), "it finished for no cause");
            return;
        }
        let bound = instant(self.bound() + self.lateness);
        let on_time = self.shipped.poll_timeout().is_some_and(|due| due <= bound);
        assert!(on_time, "the run can outlast timeout + grace + linger");
    }

    fn until_due(&self) -> Option<Ticks> {
        let wait = self.shipped.poll_timeout()?.duration_since(instant(self.history.now));
        Some(wait.as_nanos() as Ticks)
    }

    fn bound(&self) -> Ticks {
        self.policy.timeout + self.policy.grace + self.policy.linger
    }

    /// Whether the timer was late by at most `slack` in all, and the clock is at most that far
    /// past the run's bound.
    pub(super) fn is_within(&self, slack: Ticks) -> bool {
        self.lateness <= slack && self.history.now <= self.bound() + slack
    }

    /// Once the run has finished: why, and after how many signals.
    pub(super) fn ending(&self) -> Option<(Cause, usize)> {
        if !self.history.finished {
            return None;
        }
        let signals = self.taken.strip_suffix(&[Action::Finish])?;
        Some((self.shipped.cause()?, signals.len()))
    }
}
