//! The router, the client and the guard on fake time: every short schedule, and many long ones.

mod broker;
mod guard;
mod random;
mod system;

use random::{scripts, seeded};
use unwedge_verification::system::Reached;

fn assert_reached(reached: &Reached, wanted: &str) {
    wanted.split(", ").for_each(|word| assert!(reached.contains(word), "no user saw '{word}'"));
}
