//! The ledger on fake time: every short schedule, and many long ones.

mod asks;
mod pools;
mod proved;
#[path = "../../../tests/schedules/random.rs"]
mod random;
mod slab_indices;
mod tasks;

use random::scripts;
