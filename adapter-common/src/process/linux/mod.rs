//! What only Linux has.

mod brokers;
mod memory;
pub(crate) mod procfs;
mod scan;
mod subreaper;
mod system;
mod view;

pub(super) use system::Linux;
