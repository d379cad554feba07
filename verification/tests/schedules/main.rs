//! The router and the client on fake time: every short schedule, and many long ones.

mod broker;
mod client;
mod parsers;
mod random;
mod regressions;
mod system;
mod wire;

use random::{scripts, seeded};
