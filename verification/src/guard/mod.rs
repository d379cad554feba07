//! Runs the shipped guard on fake time, between a client and a series of servers that do anything in
//! any order.
//!
//! A schedule is a list of `Step`s. The `Rig` acts out each step in real bytes, and the `Oracle` works
//! out what the guard must do in return.
//!
//! # Properties
//!
//! Either side may ask, answer late or twice, cancel, reuse an id, stop reading or leave, and a
//! server may also report progress, garble an answer, log a secret, use the processor or crash.
//! Most schedules have short limits, and some have opencode's defaults.
//!
//! 1. Each request gets exactly one answer, at the tick and with the cause that the oracle expects,
//!    and never another's. One that is cancelled gets none.
//! 2. What the guard has no reason to change arrives byte for byte, and notifications in order.
//! 3. No tool call reaches a server twice, before the handshake, or after we have said that it did
//!    not. One that times out is cancelled.
//! 4. A server is started, measured and stopped exactly when the oracle says. Each loss of state is
//!    told once, and each subscription is repeated.
//! 5. Once the client has left, the guard ends, with no request open and no timer set.
//! 6. No failure quotes the secret.

mod oracle;
mod rig;
mod step;

use self::oracle::{Method, Times};
use self::rig::{Ids, Revision, Rig};
use self::step::{Crashes, Step};
use crate::asks::with_counterexample;
use crate::system::Reached;

/// Reads any bytes as a schedule, and checks the guard after each step. Then the client leaves.
///
/// The bits of the first byte choose the setup, and each further pair of bytes is a step.
///
/// # Panics
/// With the steps so far, when a property fails.
pub fn play(bytes: &[u8], reached: &mut Reached) {
    let Some((&setup, rest)) = bytes.split_first() else { return };
    let ids = if setup & 0b1 == 0 { Ids::Unique } else { Ids::Reused };
    let crashes = if setup & 0b10 == 0 { Crashes::Often } else { Crashes::Seldom };
    let revision = if setup & 0b100 == 0 { Revision::Stateless } else { Revision::Handshake };
    let opens_at_once = setup & 0b1000 == 0;
    // Only a few schedules have a real client's timeouts, since those take far more ticks.
    let times = if setup < 0b1000 { Times::OPENCODE } else { Times::SHORT };

    let mut steps = Vec::new();
    if opens_at_once && revision == Revision::Handshake {
        steps.extend([Step::ClientRequest(Method::Initialize), Step::ServerResponse(0)]);
    } else if times.follows_opencode {
        // The guard learns the client's name from its first request.
        steps.push(Step::ClientRequest(Method::List));
    }
    for &[kind, argument] in rest.as_chunks().0 {
        steps.push(match Step::decode(kind, argument, crashes) {
            Step::Wait(ticks @ ..20) if times.follows_opencode => Step::Wait(ticks * 20),
            step => step,
        });
    }

    let mut rig = Rig::new(times, ids, revision, reached);
    with_counterexample(format_args!("{ids:?}, {setup:#b}"), &mut Vec::new(), |done| {
        for step in steps {
            done.push(step);
            rig.step(step);
        }
        rig.finish();
    });
}
