//! What only Linux has.

mod brokers;
mod limits;
mod memory;
pub(crate) mod procfs;
mod scan;
mod system;
mod view;

pub(super) use system::Linux;
