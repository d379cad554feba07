//! Every schedule within some bounds, breadth first, on the shipped ledger.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};

use unwedge_core::TaskKind;

use super::schedule::with_counterexample;
use super::{Action, LedgerRig, Rig, Seat, Tally, Ticks, assertions};

/// What keeps a search finite. Replies, cancels, reconnects, leaving and the timer are not bounded.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// How many sessions there are at first.
    pub sessions: usize,
    /// How many waits may be admitted in all.
    pub waits: usize,
    /// The timeouts that an ask may have.
    pub timeouts: &'static [Ticks],
    /// How far the clock may go.
    pub ticks: Ticks,
    /// How many new sessions may take an empty seat.
    pub rejoins: usize,
    /// How many of the open waits may be declared or released at one time.
    pub unusual: usize,
    /// What there is besides asks and declared waits.
    pub kinds: Kinds,
}

/// The further actions of a search.
#[derive(Clone, Copy, Debug)]
pub struct Kinds {
    /// How many of the [`POOLS`](super::POOLS) are in use.
    pub pools: usize,
    /// Whether grants can be paused, and slots reclaimed.
    pub pauses: bool,
    /// Whether there are waits for any of two.
    pub any: bool,
    /// Whether asks can start released, block again, and end a wait for any.
    pub released: bool,
    /// Whether a task can take an empty seat, and a slot can change hands.
    pub tasks: bool,
}

impl Kinds {
    /// None of them.
    pub const NONE: Self =
        Self { pools: 0, pauses: false, any: false, released: false, tasks: false };
}

/// The size of a search that ran until its frontier was empty.
#[derive(Clone, Copy, Debug)]
pub struct Explored {
    /// Distinct states.
    pub states: usize,
    /// Actions that were tried and checked.
    pub transitions: usize,
    /// The longest of the shortest schedules to each state.
    pub depth: usize,
}

/// Checks every action in every state that can be reached, and tells what it has met.
///
/// # Panics
/// With a shortest counterexample.
pub fn explore(bounds: Bounds) -> (Explored, Tally) {
    let mut seen = HashSet::from([Key::of(&LedgerRig::new(bounds.sessions))]);
    // In order of discovery, so those not yet visited are the frontier.
    let mut states: Vec<Parent> = vec![None];
    let (mut tally, mut visited, mut transitions) = (Tally::default(), 0, 0);
    while visited < states.len() {
        visit(bounds, path(&states, visited), |state, schedule| {
            for action in bounds.actions(&state) {
                schedule.push(action);
                let mut next = state.clone();
                tally.count(&next.step(action));
                transitions += 1;
                if bounds.hold(&next) && seen.insert(Key::of(&next)) {
                    states.push(Some((visited, action)));
                }
                schedule.pop();
            }
        });
        visited += 1;
    }
    // Afterwards, since draining takes several steps and would hide a shorter counterexample.
    for index in 0..states.len() {
        visit(bounds, path(&states, index), assertions::drains);
    }
    let depth = path(&states, visited - 1).len();
    (Explored { states: seen.len(), transitions, depth }, tally)
}

/// The state before a state, and the action between them. The first state has none.
type Parent = Option<(usize, Action)>;

/// Replaying a few steps is cheap beside keeping every ledger of the frontier.
fn visit(
    bounds: Bounds,
    mut schedule: Vec<Action>,
    check: impl FnOnce(LedgerRig, &mut Vec<Action>),
) {
    let mut state = LedgerRig::new(bounds.sessions);
    for &action in &schedule {
        state.step(action);
    }
    with_counterexample(format_args!("{} sessions", bounds.sessions), &mut schedule, |schedule| {
        check(state, schedule);
    });
}

fn path(parents: &[Parent], index: usize) -> Vec<Action> {
    let steps = std::iter::successors(parents[index], |&(before, _)| parents[before]);
    let mut path: Vec<_> = steps.map(|(_, action)| action).collect();
    path.reverse();
    path
}

impl Bounds {
    /// Every action, also those that step out of bounds: these are checked, but not followed.
    fn actions(&self, state: &LedgerRig) -> Vec<Action> {
        let mut actions = vec![Action::Timer, Action::Advance { ticks: 1 }];
        for seat in 0..self.sessions {
            actions.extend([Action::Join { seat }, Action::Leave { seat }]);
            actions.extend([true, false].map(|spare| Action::Reconnect { seat, spare }));
            for to in 0..self.sessions {
                let ask = |&timeout| Action::Ask { from: seat, to, timeout };
                actions.extend(self.timeouts.iter().map(ask));
                actions.push(Action::Declare { from: seat, to });
            }
            for (by, wait) in (0..state.oracle().admitted()).map(|wait| (seat, wait)) {
                actions.extend([Action::Reply { by, wait }, Action::Cancel { by, wait }]);
                actions.push(Action::Release { by, wait });
                let reply_and_ask = |&timeout| Action::ReplyAndAsk { by, wait, timeout };
                actions.extend(self.timeouts.iter().map(reply_and_ask));
            }
            actions.extend(self.further_actions(state, seat));
        }
        actions.extend(self.kinds.pauses.then_some(Action::Pause { ticks: 1 }));
        actions
    }

    fn further_actions(&self, state: &LedgerRig, by: Seat) -> Vec<Action> {
        let (Kinds { pools, pauses, any, released, tasks }, mut actions) = (self.kinds, Vec::new());
        if tasks {
            for seat in (0..self.sessions).filter(|&seat| !state.oracle().is_present(seat)) {
                let begin = |kind| Action::BeginTask { seat, parent: by, kind };
                actions.extend([TaskKind::Awaited, TaskKind::Background].map(begin));
            }
            actions.push(Action::Detach { seat: by });
            let claims = state.oracle().state().claims.iter();
            actions.extend(claims.map(|claim| Action::HandOver { claim: claim.number, to: by }));
        }
        for pool in 0..pools {
            let timeouts = self.timeouts.iter().copied().map(Some).chain([None]);
            actions.extend(timeouts.map(|timeout| Action::Acquire { by, pool, timeout }));
            actions.extend(pauses.then_some(Action::Reclaim { by, pool }));
        }
        let pairs = (0..1_u64 << self.sessions).filter(|among| any && among.count_ones() == 2);
        actions.extend(pairs.map(|among| Action::DeclareAny { from: by, among }));
        if released {
            let (timeout, oracle) = (self.timeouts[0], state.oracle());
            actions.extend((0..self.sessions).map(|to| Action::AskReleased {
                from: by,
                to,
                timeout,
            }));
            for ask in 0..oracle.admitted() {
                actions.push(Action::Block { by, wait: ask });
                let open = oracle.state().any.iter();
                actions.extend(open.map(|any| Action::Attach { by, ask, any: any.number }));
                actions.extend((0..=ask).map(|other| Action::BlockAny { by, asks: [other, ask] }));
            }
        }
        actions
    }

    fn hold(&self, state: &LedgerRig) -> bool {
        let oracle = state.oracle();
        let unusual = oracle.open().iter().filter(|w| !w.blocking || w.deadline.is_none());
        oracle.admitted() <= self.waits
            && oracle.now() <= self.ticks
            && state.rejoins() <= self.rejoins
            && unusual.count() <= self.unusual
    }
}

/// All that a state's `Hash` writes, private fields included. Unlike a hash, it cannot collide.
#[derive(PartialEq, Eq, Hash)]
struct Key(Vec<u8>);

impl Key {
    fn of(state: &LedgerRig) -> Self {
        let mut key = Self(Vec::with_capacity(128));
        state.hash(&mut key);
        key
    }
}

impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn write_u64(&mut self, number: u64) {
        self.0.push(u8::try_from(number).expect("the bounds keep every number small"));
    }

    fn write_usize(&mut self, number: usize) {
        self.write_u64(number as u64);
    }

    fn finish(&self) -> u64 {
        unreachable!("a key is compared whole")
    }
}
