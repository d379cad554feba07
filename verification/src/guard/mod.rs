//! The shipped guard on fake time, between a client and a row of servers that do anything in any order.

mod oracle;
mod rig;

use self::oracle::{Method, Ticks, Times};
use self::rig::{Ids, Rig, Step};
use crate::asks::with_counterexample;
use crate::system::Reached;

/// Reads any bytes as a schedule, and checks the guard after each step. Then the client leaves.
///
/// # Panics
/// With the steps so far, when a property fails.
pub fn play(bytes: &[u8], reached: &mut Reached) {
    let Some((first, rest)) = bytes.split_first() else { return };
    let ids = if first & 1 == 0 { Ids::Unique } else { Ids::Reused };
    // A few have a client's own timeout, which takes far more ticks.
    let times = if first >> 4 == 0 && first & 8 == 0 { Times::OPENCODE } else { Times::SHORT };
    let mut steps = Vec::new();
    if first & 12 == 4 {
        steps.extend([Step::Call(Method::Initialize), Step::Answer(0)]);
    } else if times.follows_opencode {
        steps.push(Step::Call(Method::List));
    }
    for &[kind, arg] in rest.as_chunks().0 {
        // Some have few crashes, so that a server gets old enough to freeze.
        match step(kind, arg, first & 2 == 0) {
            Step::Wait(ticks @ ..20) if times.follows_opencode => {
                steps.push(Step::Wait(ticks * 20))
            }
            step => steps.push(step),
        }
    }
    let mut rig = Rig::new(times, ids, first & 4 == 0, reached);
    with_counterexample(format_args!("{ids:?}, {first:#b}"), &mut Vec::new(), |done| {
        for step in steps {
            done.push(step);
            rig.step(step);
        }
        rig.run_out();
    });
}

fn step(kind: u8, arg: u8, crashes_often: bool) -> Step {
    let pick = usize::from(arg);
    match kind % 51 {
        0..5 => Step::Call(Method::Tool),
        5 => Step::Call(Method::List),
        6 => Step::Call(if arg & 1 == 0 { Method::Listen } else { Method::Initialize }),
        7 => Step::Batch,
        8 | 9 => Step::Cancel(pick),
        10..15 => Step::Answer(pick),
        15 => Step::AnswerAll,
        16 => Step::Garble(pick),
        17 | 18 => Step::Progress(pick),
        19 | 20 => Step::AnswerGuard { refuses: arg < 32 },
        21 => Step::Ask(["elicitation/create", "roots/list", "ping"][pick % 3]),
        22 | 23 => Step::Reply(pick),
        24 => Step::Withdraw(pick),
        25 => Step::ClientNote,
        26 => Step::ServerNote,
        27 => Step::Stray,
        28 if arg < 96 => Step::StopReading { within_a_line: arg < 48 },
        28 if arg < 192 => Step::Idle,
        28 | 29 => Step::Read,
        30 => Step::Stall(arg < 64),
        31 if arg < 8 => Step::Close,
        31 if arg < 12 => Step::Signal,
        31 if arg < 48 => Step::ClosePipe,
        32 => Step::Exit,
        33..37 if crashes_often => Step::Crash,
        37 if arg < 24 => Step::Wait(240),
        37 | 38 => Step::Wait(Ticks::from(arg % 20)),
        48 => Step::Log,
        49 if arg < 32 => Step::Tell(arg < 16),
        49 => Step::Work(arg < 144),
        50 if arg < 64 => Step::AnswerAtLength(pick),
        50 => Step::Glue,
        _ => Step::Wait(Ticks::from(arg % 4)),
    }
}
