//! Runs on fake time: the shipped supervisor and capture, each beside a naive reference.
//!
//! One [`Event`] type drives the exhaustive search, the property tests and the fuzzer.
//!
//! # Properties
//!
//! In every order of output, end of stream, exit, cancel, a memory limit, back-pressure, a late
//! SIGTERM and time, the supervisor agrees with a naive reference. It finishes within timeout +
//! grace + linger, plus the lateness of its timer and of SIGTERM, and never signals after finishing.
//!
//! The capture agrees with its own reference at any chunking. Readers get both streams in order at
//! any size and time, each byte given or told as missed, and a search stops at the first match.
//! Clean text has no controls, does not depend on chunking, and leaves plain text alone.

mod capture;
mod reference;
mod search;
mod supervisor;

pub use capture::CaptureRig;
pub use reference::{Event, Policy, Ticks};
pub use search::{Explored, explore};
pub use supervisor::SupervisorRig;
use unwedge_core::run::Keep;

use crate::asks::with_counterexample;

/// Reads any bytes as a run's limits, its events and its output, and checks the supervisor and the
/// capture after each event. Then lets time run out.
///
/// # Panics
/// With the events so far, when a property fails.
pub fn play(bytes: &[u8]) {
    let Some((&[timeout, idle, grace, linger, cap, choices], mut rest)) = bytes.split_first_chunk()
    else {
        return;
    };
    let policy = Policy {
        timeout: timeout.into(),
        idle: (choices & 1 != 0).then_some(idle.into()),
        grace: (grace % 32).into(),
        linger: (linger % 32).into(),
        keep: choices & 2 != 0,
    };
    let keep = [Keep::Ends, Keep::Head, Keep::Tail][usize::from(choices >> 2) % 3];
    let mut run = SupervisorRig::new(policy);
    let mut capture = CaptureRig::new(cap.into(), keep);
    with_counterexample(format_args!("{policy:?}"), &mut Vec::new(), |events| {
        while let Some((&[kind, size], after)) = rest.split_first_chunk() {
            rest = after;
            let event = match kind % 16 {
                0 => Event::Close,
                1 => Event::Exit,
                2 if kind & 16 == 0 => Event::Gone,
                2 => Event::Backpressure,
                3 if kind & 16 == 0 => Event::Cancel,
                3 => Event::Memory,
                4 if kind & 16 == 0 => Event::LateSigterm,
                4..7 => Event::Timer,
                7..11 => Event::Advance((size % 32).into()),
                _ => {
                    let chunk = rest.split_off(..rest.len().min(size.into())).unwrap_or_default();
                    capture.write(chunk, if kind & 16 == 0 { 0 } else { usize::MAX });
                    if kind & 32 == 0 {
                        capture.follow();
                    }
                    Event::Output
                }
            };
            events.push(event);
            run.step(event);
        }
        run.run_out();
        capture.finish();
    });
}
