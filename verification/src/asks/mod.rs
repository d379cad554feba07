//! Schedules of asks, judged by an independent oracle.
//!
//! One [`Action`] type drives the exhaustive search, the property tests and the fuzzer. Each step
//! goes to the [`Oracle`] and to the shipped code, and `assertions` compares the two.

mod action;
mod assertions;
mod ledger;
mod observed;
mod oracle;
mod router;
mod schedule;
mod search;

pub use action::{Action, Seat, Ticks, WaitNo};
pub use ledger::LedgerRig;
pub(crate) use oracle::closure;
pub use oracle::{Oracle, Step, Verdict, Wait};
pub use router::RouterRig;
pub(crate) use schedule::with_counterexample;
pub use schedule::{Checked, Rig, Tally, play};
pub use search::{Bounds, Explored, explore};
