//! The ledger's schedules and their oracle, and the same schedules through the router.

mod observed;
mod router;

pub use router::RouterRig;
pub use unwedge_ledger_checks::*;
