//! The clients and the router together.

use unwedge_core::session::Direction;
use unwedge_protocol::store::JobQueue;
use unwedge_verification::asks::Mix;
use unwedge_verification::system::{
    Action, Budget, Crash, Reached, Role, Side, Simulation, explore, play,
};

use crate::assert_reached;

const TWO_SESSIONS: [Role; 2] = [Role::Lasting(0), Role::Lasting(1)];
const WITH_A_ONE_SHOT: [Role; 2] = [Role::Lasting(0), Role::OneShot];
const LOOKUP: Action = Action::Job { queue: JobQueue::Lookup, fail: false };
const FLOW: Action = Action::Flow { piece: usize::MAX, fast: true };

fn search(roles: [Role; 2], budget: Budget, wanted: &str) {
    let mut reached = Reached::new();
    println!("{roles:?}, {budget:?}: {} schedules", explore(roles, budget, &mut reached));
    assert_reached(&reached, wanted);
}

#[test]
fn long_schedules() {
    assert_reached(
        &crate::scripts::<3, _>(1000, 120, |bytes, reached| play(Mix::Asks, bytes, reached)),
        "reply, late reply, delivered, queued, mail again, declared, deadlock, timed out, \
         peer left, broker lost, closed, reconnected, not found, \
         not connected, ambiguous, not asked, disk full, handled at a later attempt, dead letter, \
         no mailbox, declared by a call, call ended, no such call",
    );
}

#[test]
fn long_schedules_with_pools() {
    assert_reached(
        &crate::scripts::<3, _>(500, 120, |bytes, reached| play(Mix::Pools, bytes, reached)),
        "granted, no slot, timed out, reclaimed, slot lost, declared for any, blocking again, \
         deadlock, disk full, queued again, a first answer",
    );
}

#[test]
fn long_schedules_with_tasks() {
    assert_reached(
        &crate::scripts::<3, _>(500, 120, |bytes, reached| play(Mix::Tasks, bytes, reached)),
        "granted to a task, a task refused, reclaimed, queued again, declared by a call",
    );
}

#[test]
fn search_a_lock_between_a_session_and_a_one_shot_client() {
    let budget = Budget { requests: 2, mix: Mix::Pools, faults: 1, steps: 5 };
    search(WITH_A_ONE_SHOT, budget, "granted, deadlock, reclaimed, queued again");
}

#[test]
fn search_two_sessions() {
    let wanted = "reply, queued, deadlock, peer left, broker lost, closed, reconnected";
    search(TWO_SESSIONS, Budget { requests: 2, mix: Mix::Asks, faults: 1, steps: 4 }, wanted);
}

#[test]
#[ignore = "it takes half a minute"]
fn deep_search_a_session_and_a_one_shot_client() {
    let wanted = "reply, deadlock, peer left, not found";
    search(WITH_A_ONE_SHOT, Budget { requests: 2, mix: Mix::Asks, faults: 1, steps: 5 }, wanted);
}

fn after(roles: &[Role], schedule: &[Action]) -> Reached {
    let mut simulation = Simulation::new(roles);
    for &action in schedule {
        assert!(simulation.step(action), "{action:?} did nothing");
    }
    simulation.drain()
}

/// The waiter returns first, and so its wait is not in the graph when the other asks it.
#[test]
fn a_wait_that_is_declared_again_can_be_refused() {
    let wait = Action::Declare { by: 0, other: 1, direction: Direction::WaitsFor, by_name: false };
    let ask = Action::Ask { by: 1, to: 0, seconds: 600 };
    let soon = Action::Time { millis: 60, timers: true };
    let restart = [Action::Crash(Crash::Kill), Action::Restart, FLOW, soon];
    let returns = [Action::Connect(0), Action::Up(2, usize::MAX), LOOKUP];
    let declares = [Action::Down(2, usize::MAX), Action::Up(2, usize::MAX), FLOW];
    let schedule = [&[wait, FLOW][..], &restart, &returns, &declares, &[ask, FLOW]].concat();
    assert_reached(&after(&TWO_SESSIONS, &schedule), "deadlock on declaring again");
}

/// The broker dies before or after its held-slots file is written, and a rival is back before a remote holder.
#[test]
fn a_slot_is_not_granted_twice_across_a_crash() {
    let claim = |by| Action::Acquire { by, pool: 0, seconds: Some(600) };
    for fast in [false, true] {
        let first = [claim(1), Action::Flow { piece: usize::MAX, fast }];
        let soon = Action::Time { millis: 60, timers: true };
        let restart = [Action::Crash(Crash::Kill), Action::Restart, FLOW, soon];
        let rival = [Action::Connect(1), Action::Delay(2), FLOW, claim(0), FLOW];
        let schedule = [&first[..], &restart, &rival].concat();
        assert_reached(
            &after(&TWO_SESSIONS, &schedule),
            if fast { "reclaimed" } else { "queued again" },
        );
    }
}

/// Only the broker knows of the cut. The holder on its machine keeps the slot, and the remote one
/// has stopped by the time that it passes on.
#[test]
fn a_slot_is_not_granted_twice_after_a_cut_that_its_holder_does_not_see() {
    let claim = |by| Action::Acquire { by, pool: 0, seconds: Some(600) };
    let time = [Action::Time { millis: 250, timers: true }, FLOW].repeat(20);
    for (holder, outcome) in [(0, "reclaimed"), (1, "slot lost")] {
        let start =
            [claim(holder), FLOW, claim(1 - holder), FLOW, Action::Cut(holder, Side::Broker)];
        assert_reached(&after(&TWO_SESSIONS, &[&start[..], &time].concat()), outcome);
    }
}

/// The holder is frozen for a minute, in which the broker dies and another starts.
#[test]
fn a_frozen_holder_on_the_brokers_machine_keeps_its_slot_across_a_crash() {
    let claim = |by| Action::Acquire { by, pool: 0, seconds: Some(600) };
    let crash = [claim(0), FLOW, Action::Crash(Crash::Kill), Action::Restart];
    let rival =
        [Action::Start(Role::Lasting(2)), Action::Start(Role::Lasting(1)), FLOW, claim(2), FLOW];
    let minute = [Action::Time { millis: 60_000, timers: false }, claim(2), FLOW];
    let schedule = [&crash[..], &rival, &minute].concat();
    assert_reached(&after(&[Role::Lasting(0)], &schedule), "reclaimed");
}

#[test]
fn an_asker_is_told_when_its_target_returns_from_a_cut_on_its_own_side() {
    let ask = Action::Ask { by: 0, to: 1, seconds: 600 };
    let soon = Action::Time { millis: 60, timers: true };
    let schedule = [ask, Action::Up(0, usize::MAX), Action::Cut(1, Side::Client), FLOW, soon, FLOW];
    assert_reached(&after(&TWO_SESSIONS, &schedule), "peer left");
}

/// A reader is given 8 MiB at a time, and reading brings the rest.
#[test]
fn credit_follows_reading_across_a_reconnect() {
    let mut simulation = Simulation::new(&TWO_SESSIONS);
    let send = |simulation: &mut Simulation, count| {
        for _ in 0..count {
            simulation.step(Action::Send { by: 0, to: 1, padding: 1_000_000 });
            simulation.step(FLOW);
        }
    };
    send(&mut simulation, 12);
    assert_eq!(simulation.unread(1), 9);
    simulation.step(Action::Read { by: 1 });
    simulation.step(FLOW);
    assert_eq!(simulation.unread(1), 9);
    // What comes again on a new connection is known, and so is credited at once.
    simulation.step(Action::Cut(1, Side::Both));
    simulation.step(Action::Calm);
    assert_eq!(simulation.unread(1), 11);
    simulation.drain();
}
