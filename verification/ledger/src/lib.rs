//! Schedules of asks, waits and claims, judged by an independent oracle.
//!
//! One [`Action`] type drives the exhaustive search, the property tests and the fuzzer. Each step
//! goes to the [`Oracle`] and to the shipped code, and [`assertions`] compares the two.
//!
//! It needs only the core, so that a fault or a mutant there is rebuilt in seconds.

mod action;
pub mod assertions;
mod oracle;
mod rig;
mod schedule;
mod search;
pub mod state;

pub use action::{Action, Mix, Seat, Ticks, WaitNo};
pub use oracle::{Oracle, Step, Verdict};
pub use rig::{LedgerRig, real_pool};
pub use schedule::{Checked, Rig, Tally, USUAL_CASES, play, with_counterexample};
pub use search::{Bounds, Explored, Kinds, explore};
pub use state::{AnyWait, Claim, POOLS, PoolNo, Seats, State, Wait};
