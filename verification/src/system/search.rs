//! Every schedule of a few steps, for two clients.

use unwedge_core::session::Direction;
use unwedge_protocol::store::JobQueue;

use super::action::{Action, Crash, Role, Side};
use super::oracle::Reached;
use super::simulation::Simulation;
use crate::asks::{Mix, with_counterexample};

/// How many more steps of each kind a schedule may have.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// What users do.
    pub requests: usize,
    /// Whether that is about a lock, and not about messages.
    pub mix: Mix,
    /// What breaks, and time that passes.
    pub faults: usize,
    /// Steps of any kind, also those that move bytes or end a job.
    pub steps: usize,
}

/// Plays every schedule within the budget, and the quiet phase after each. Returns how many.
///
/// # Panics
/// With the schedule, when a property fails.
pub fn explore(roles: [Role; 2], budget: Budget, reached: &mut Reached) -> usize {
    let mut count = 0;
    with_counterexample(format_args!("{roles:?}"), &mut Vec::new(), |schedule| {
        count = visit(&Simulation::new(&roles), budget, schedule, reached);
    });
    count
}

fn visit(
    state: &Simulation,
    budget: Budget,
    schedule: &mut Vec<Action>,
    reached: &mut Reached,
) -> usize {
    reached.extend(state.clone().drain());
    let Some(steps) = budget.steps.checked_sub(1) else { return 1 };
    let budget = Budget { steps, ..budget };
    let kinds = [
        (
            budget.requests.checked_sub(1).map(|requests| Budget { requests, ..budget }),
            requests(state, budget.mix),
        ),
        (
            budget.faults.checked_sub(1).map(|faults| Budget { faults, ..budget }),
            faults(budget.mix),
        ),
        (Some(budget), moves(state, budget.mix)),
    ];
    let mut count = 1;
    for (left, actions) in kinds.into_iter().filter_map(|(left, all)| Some((left?, all))) {
        for action in actions {
            let mut next = state.clone();
            schedule.push(action);
            count += if next.step(action) { visit(&next, left, schedule, reached) } else { 0 };
            schedule.pop();
        }
    }
    count
}

fn requests(state: &Simulation, mix: Mix) -> Vec<Action> {
    let of = |by: usize| {
        let to = state.session(1 - by).expect("both have registered");
        if mix == Mix::Pools {
            let lock = Action::Acquire { by, pool: 0, seconds: Some(600) };
            return vec![
                lock,
                Action::Ask { by, to, seconds: 600 },
                Action::Withdraw { by, pick: 0 },
            ];
        }
        vec![
            Action::Ask { by, to, seconds: 2 },
            Action::Send { by, to, padding: 0 },
            Action::Declare { by, other: to, direction: Direction::WaitsFor, by_name: true },
            Action::Reply { by, and_ask: false },
            Action::Reply { by, and_ask: true },
            Action::Withdraw { by, pick: 0 },
            Action::Release { by, pick: 0 },
        ]
    };
    (0..2).flat_map(of).collect()
}

fn faults(mix: Mix) -> Vec<Action> {
    let of = |process| {
        let cuts = [Side::Both, Side::Client, Side::Broker].map(|side| Action::Cut(process, side));
        [Action::Close(process), Action::Kill(process)].into_iter().chain(cuts)
    };
    let time = Action::Time { millis: 2000, timers: true };
    (0..2)
        .flat_map(of)
        .chain([
            Action::Start(Role::Lasting(0)),
            Action::Crash(if mix == Mix::Pools { Crash::Kill } else { Crash::PowerCut }),
            Action::Crash(Crash::Clean),
            time,
        ])
        .collect()
}

fn moves(state: &Simulation, mix: Mix) -> Vec<Action> {
    let queue = if mix == Mix::Pools { JobQueue::Quick } else { JobQueue::Durable };
    let choices = state.choices();
    let bytes = choices
        .sockets
        .iter()
        .flat_map(|&socket| [Action::Up(socket, usize::MAX), Action::Down(socket, usize::MAX)]);
    let connects = choices.processes.iter().map(|&process| Action::Connect(process));
    bytes.chain(connects).chain([Action::Job { queue, fail: false }]).collect()
}
