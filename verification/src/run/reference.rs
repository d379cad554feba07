//! What a supervisor should do, worked out from when things happened. It has no phases, and shares
//! no logic with the core.

use unwedge_core::run::{Action, Cause};

/// Time, in the smallest unit that the checks use.
pub type Ticks = u64;

/// A run's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Policy {
    /// From the start to SIGTERM.
    pub timeout: Ticks,
    /// The longest silence.
    pub idle: Option<Ticks>,
    /// From SIGTERM to SIGKILL.
    pub grace: Ticks,
    /// The wait after the exit or SIGKILL.
    pub linger: Ticks,
    /// Whether leftovers live on.
    pub keep: bool,
}

/// Something that happens to a run. Any of them can come at any time, and any number of times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    /// The child prints.
    Output,
    /// The streams end.
    Close,
    /// The child ends.
    Exit,
    /// The driver finds no process left.
    Gone,
    /// Leftovers wait for the caller to read.
    Backpressure,
    /// The caller cancels.
    Cancel,
    /// The memory limit is passed.
    Memory,
    /// The driver is still sending SIGTERM.
    LateSigterm,
    /// The timer fires, on time or not.
    Timer,
    /// Time passes, and the supervisor is not told.
    Advance(Ticks),
}

/// When each thing that matters happened to a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct History {
    pub(super) now: Ticks,
    last_output: Ticks,
    closed: bool,
    exited: Option<Ticks>,
    terminated: Option<Ticks>,
    /// How much longer the grace has become, for a late SIGTERM.
    extra_grace: Ticks,
    killed: Option<Ticks>,
    pub(super) finished: bool,
    pub(super) cause: Option<Cause>,
}

impl History {
    /// Notes the event, and gives the actions that must follow it.
    pub(super) fn record(&mut self, policy: Policy, event: Event) -> Vec<Action> {
        match event {
            Event::Advance(ticks) => {
                self.now += ticks;
                return Vec::new();
            }
            Event::LateSigterm => {
                // Ticks are far too short to reach the cap on this delay.
                if let Some((kill_at, Action::Kill, _)) = self.next(policy) {
                    self.extra_grace += (self.now + policy.grace / 2).saturating_sub(kill_at);
                }
                return Vec::new();
            }
            Event::Output if self.cause.is_none() => self.last_output = self.now,
            Event::Backpressure if self.terminated.or(self.killed).is_none() && !self.finished => {
                self.exited = self.exited.map(|_| self.now);
            }
            Event::Close => self.closed = true,
            Event::Exit => {
                self.exited.get_or_insert(self.now);
                self.cause.get_or_insert(Cause::Exit);
            }
            _ => {}
        }
        let all_over = event == Event::Gone && self.only_processes_remain();
        let left_alone = self.keeps_leftovers(policy) && (self.closed || event == Event::Cancel);
        let mut actions = Vec::new();
        while let Some((at, action, cause)) = self.next(policy) {
            let (action, cause) = if all_over || left_alone {
                (Action::Finish, None)
            } else if self.now >= at {
                (action, cause)
            } else if event == Event::Cancel && action == Action::Terminate {
                (action, Some(Cause::Cancel))
            } else if event == Event::Memory && action != Action::Finish {
                (Action::Kill, Some(Cause::Memory))
            } else {
                break;
            };
            self.cause = self.cause.or(cause);
            match action {
                Action::Terminate => self.terminated = Some(self.now),
                Action::Kill => self.killed = Some(self.now),
                _ => self.finished = true,
            }
            actions.push(action);
        }
        actions
    }

    /// When time alone brings the next action, which that is, and the cause that it would set.
    pub(super) fn next(&self, policy: Policy) -> Option<(Ticks, Action, Option<Cause>)> {
        let silent_until = policy.idle.map(|idle| self.last_output + idle);
        if self.finished {
            return None;
        }
        Some(match (self.killed, self.terminated, self.exited, silent_until) {
            (Some(killed), ..) => (killed + policy.linger, Action::Finish, None),
            (_, Some(terminated), ..) => {
                (terminated + policy.grace + self.extra_grace, Action::Kill, None)
            }
            (_, _, Some(exited), _) => {
                let action = if policy.keep { Action::Finish } else { Action::Terminate };
                (policy.timeout.min(exited + policy.linger), action, None)
            }
            (.., Some(at)) if at < policy.timeout => (at, Action::Terminate, Some(Cause::Idle)),
            _ => (policy.timeout, Action::Terminate, Some(Cause::Timeout)),
        })
    }

    pub(super) fn only_processes_remain(&self) -> bool {
        !self.finished
            && self.exited.is_some()
            && (self.closed || self.terminated.or(self.killed).is_some())
    }

    pub(super) fn keeps_leftovers(&self, policy: Policy) -> bool {
        policy.keep && self.cause == Some(Cause::Exit)
    }
}
