//! The whole system: the shipped sessions, clients and router, on fake sockets, disk and time.
//!
//! A schedule of [`Action`]s says what users do, which bytes move and what breaks. The `oracle` sees
//! only what the clients' users see. A quiet phase follows, in which everything must drain.

mod action;
mod cycles;
mod network;
mod oracle;
mod search;
mod simulation;
mod slots;

pub use action::{Action, Crash, Role, Side};
pub use oracle::Reached;
pub use search::{Budget, explore};
pub use simulation::{Simulation, play};
