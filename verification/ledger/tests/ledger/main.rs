//! The ledger on fake time: every short schedule, and many long ones.

mod asks;
mod places;
mod pools;
#[path = "../../../tests/schedules/random.rs"]
mod random;
mod tasks;

use random::scripts;
