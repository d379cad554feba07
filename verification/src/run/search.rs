//! Every order of events within some bounds, breadth first, on the shipped supervisor.

use std::collections::{HashSet, VecDeque};

use unwedge_core::run::Cause;

use super::{Event, Policy, SupervisorRig, Ticks};
use crate::asks::with_counterexample;

const EVENTS: [Event; 10] = [
    Event::Output,
    Event::Close,
    Event::Exit,
    Event::Gone,
    Event::Backpressure,
    Event::Cancel,
    Event::Memory,
    Event::LateSigterm,
    Event::Timer,
    Event::Advance(1),
];

/// The size of a search that ran until its frontier was empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Explored {
    /// Combinations of limits.
    pub policies: usize,
    /// Distinct states.
    pub states: usize,
    /// Events that were tried and checked.
    pub transitions: usize,
}

/// Checks every event in every state, for every timeout and idle timeout up to `longest` ticks,
/// every grace and linger under that, and a timer that is late by up to `slack` ticks in all.
///
/// # Panics
/// With a shortest counterexample for its limits, or if some ending was never reached.
pub fn explore(longest: Ticks, slack: Ticks) -> Explored {
    let mut explored = Explored::default();
    let mut endings = HashSet::new();
    for policy in policies(longest) {
        let first = SupervisorRig::new(policy);
        let mut seen = HashSet::from([first.clone()]);
        let mut frontier = VecDeque::from([(first, Vec::new())]);
        while let Some((state, mut path)) = frontier.pop_front() {
            with_counterexample(format_args!("{policy:?}"), &mut path, |path| {
                for event in EVENTS {
                    path.push(event);
                    let mut next = state.clone();
                    next.step(event);
                    if next.is_within(slack) && seen.insert(next.clone()) {
                        frontier.push_back((next, path.clone()));
                    }
                    path.pop();
                }
                endings.extend(state.ending());
                state.run_out();
            });
        }
        explored.policies += 1;
        explored.states += seen.len();
        explored.transitions += seen.len() * EVENTS.len();
    }
    let stopped = [Cause::Exit, Cause::Timeout, Cause::Idle, Cause::Cancel];
    let signalled = stopped.into_iter().flat_map(|cause| [(cause, 1), (cause, 2)]);
    assert_eq!(
        endings,
        signalled.chain([(Cause::Exit, 0), (Cause::Memory, 1)]).collect(),
        "the endings reached"
    );
    explored
}

fn policies(longest: Ticks) -> Vec<Policy> {
    let mut all = Vec::new();
    for timeout in 0..=longest {
        for idle in (1..=longest).map(Some).chain([None]) {
            for grace in 0..longest {
                for linger in 0..longest {
                    for keep in [false, true] {
                        all.push(Policy { timeout, idle, grace, linger, keep });
                    }
                }
            }
        }
    }
    all
}
