//! The shipped ledger beside the model that `verification/proof` extracts from Coq.
//!
//! Both get the same schedule. After each step they must have given the same verdict, and have the
//! same open waits. The oracle judges nothing here: it only helps to choose the actions.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;
use std::process::{Command, Stdio};

use unwedge_core::TaskKind;

use super::state::members;
use super::{
    Action, LedgerRig, Mix, Oracle, POOLS, Rig, Seat, State, Verdict, with_counterexample,
};

/// How often each of the model's commands got each verdict.
pub type Agreed = BTreeMap<(&'static str, Verdict), usize>;

/// One step of a schedule, ready for both sides.
struct Step {
    action: Action,
    /// `None` if the model has nothing to do: it needs no joining, and has no clock of its own.
    command: Option<(&'static str, Vec<usize>)>,
    now: u64,
    /// The model's number for each seat's holder, after the step.
    names: Vec<usize>,
}

/// Plays the schedule that `choices` stand for on the ledger and on the program `model`.
///
/// # Panics
/// With the schedule so far, when they differ.
pub fn compare(model: &Path, seats: usize, mix: Mix, choices: &[[u8; 4]], agreed: &mut Agreed) {
    let steps = schedule(seats, mix, choices);
    let answers = ask_model(model, &steps);
    let mut answers = answers.lines();
    with_counterexample(format_args!("{seats} sessions"), &mut Vec::new(), |so_far| {
        let mut rig = LedgerRig::new(seats);
        for step in &steps {
            so_far.push(step.action);
            let verdict = rig.step_unjudged(step.action);
            let Some((verb, _)) = step.command else { continue };
            let found = describe(verdict, &rig.state(), &step.names);
            assert_eq!(Some(&*found), answers.next(), "the ledger differs from the model");
            *agreed.entry((verb, verdict)).or_default() += 1;
        }
    });
}

fn schedule(seats: usize, mix: Mix, choices: &[[u8; 4]]) -> Vec<Step> {
    let mut oracle = Oracle::new(seats);
    let mut names = Vec::from_iter(0..seats);
    let mut next_name = seats;
    let mut steps = Vec::new();
    for &choice in choices {
        let chosen = Action::decode(choice, mix, &oracle);
        // `pause_grants` is not given the time, while the model ends what is due before any command.
        let timer = matches!(chosen, Action::Pause { .. }).then_some(Action::Timer);
        for action in timer.into_iter().chain([chosen]) {
            let command = command_for(action, &oracle, &names, next_name);
            let empty_seats = Vec::from_iter((0..seats).filter(|&seat| !oracle.is_present(seat)));
            oracle.apply(action);
            if let Some(seat) = empty_seats.into_iter().find(|&seat| oracle.is_present(seat)) {
                names[seat] = next_name;
                next_name += 1;
            }
            steps.push(Step { action, command, now: oracle.now(), names: names.clone() });
        }
    }
    steps
}

/// The words that `verification/proof/main.ml` reads.
fn command_for(
    action: Action,
    oracle: &Oracle,
    names: &[usize],
    newcomer: usize,
) -> Option<(&'static str, Vec<usize>)> {
    let command = match action {
        Action::Join { .. } | Action::Advance { .. } => return None,
        Action::BeginTask { seat, .. } if oracle.is_present(seat) => return None,
        Action::BeginTask { parent, kind, .. } => {
            ("begin_task", vec![newcomer, names[parent], usize::from(kind == TaskKind::Awaited)])
        }
        Action::Detach { seat } => ("detach_task", vec![names[seat]]),
        Action::Reconnect { seat, spare } => ("disconnect", vec![names[seat], usize::from(spare)]),
        Action::Leave { seat } => ("leave", vec![names[seat]]),
        Action::Ask { from, to, timeout } => {
            ("ask", vec![names[from], names[to], timeout as usize])
        }
        Action::AskReleased { from, to, timeout } => {
            ("ask_released", vec![names[from], names[to], timeout as usize])
        }
        Action::Declare { from, to } => ("declare", vec![names[from], names[to]]),
        Action::DeclareAny { from, among } => {
            let seats = [from].into_iter().chain(members(among));
            ("declare_any", seats.map(|seat| names[seat]).collect())
        }
        Action::Reply { by, wait } => ("reply", vec![names[by], wait]),
        Action::ReplyAndAsk { by, wait, timeout } => {
            ("reply_and_ask", vec![names[by], wait, timeout as usize])
        }
        Action::Cancel { by, wait } => ("cancel", vec![names[by], wait]),
        Action::Release { by, wait } => ("release", vec![names[by], wait]),
        Action::Block { by, wait } => ("block", vec![names[by], wait]),
        Action::Attach { by, ask, any } => ("attach", vec![names[by], ask, any]),
        Action::BlockAny { by, asks } => ("block_any", vec![names[by], asks[0], asks[1]]),
        Action::Acquire { by, pool, timeout: Some(timeout) } => {
            ("acquire", vec![names[by], pool, POOLS[pool].1, timeout as usize])
        }
        Action::Acquire { by, pool, timeout: None } => {
            ("try_acquire", vec![names[by], pool, POOLS[pool].1])
        }
        Action::Reclaim { by, pool } => ("reclaim", vec![names[by], pool, POOLS[pool].1]),
        Action::HandOver { claim, to } => ("hand_over", vec![claim, names[to]]),
        Action::Pause { ticks } => ("pause_grants", vec![(oracle.now() + ticks) as usize]),
        Action::Timer => ("handle_timeout", Vec::new()),
    };
    Some(command)
}

/// The model's line for each step that has a command.
fn ask_model(model: &Path, steps: &[Step]) -> String {
    let mut commands = String::new();
    for step in steps {
        if let Some((verb, numbers)) = &step.command {
            let numbers = numbers.iter().map(|number| format!(" {number}")).collect::<String>();
            writeln!(commands, "{} {verb}{numbers}", step.now).unwrap();
        }
    }
    let mut child = Command::new(model)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("the model starts");
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(commands.as_bytes()).expect("the model reads it all"));
        child.wait_with_output().unwrap()
    });
    assert!(output.status.success(), "the model failed: {}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

/// The line that the model prints if it agrees.
fn describe(verdict: Verdict, state: &State, names: &[usize]) -> String {
    let mut waits = BTreeMap::<_, (Seat, &str, Vec<usize>)>::new();
    for wait in &state.waits {
        let aim = if wait.blocking { "awaits" } else { "released" };
        waits.insert(wait.number, (wait.from, aim, vec![names[wait.to]]));
    }
    for wait in &state.any {
        let mut among = Vec::from_iter(members(wait.among).map(|seat| names[seat]));
        among.sort_unstable();
        waits.insert(wait.number, (wait.from, "awaits", among));
    }
    for claim in &state.claims {
        let aim = if claim.deadline.is_some() { "queued" } else { "holds" };
        waits.insert(claim.number, (claim.by, aim, vec![claim.pool]));
    }

    // A wait that was admitted shows among the open ones.
    let verdict = if verdict == Verdict::Admitted { Verdict::Done } else { verdict };
    let mut line = format!("{verdict:?}");
    for (number, (waiter, aim, targets)) in waits {
        write!(line, "; #{number} {} {aim}", names[waiter]).unwrap();
        for target in targets {
            write!(line, " {target}").unwrap();
        }
    }
    line
}
