//! The ledger's schedules and their oracle, and the same schedules through the router.
//!
//! # Properties
//!
//! The same schedules go through the broker's routing, with pi clients and ours, and are seen there
//! only through frames, without tasks, pauses and attached asks. That adds who hears of each
//! ending, the three seconds that a pi asker waits for a dropped target, and whether a reply
//! arrives on time, late or as mail.

mod observed;
mod router;

pub use router::RouterRig;
pub use unwedge_ledger_checks::*;
