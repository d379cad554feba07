//! The hub's lock. The loom tests compile the hub against their own version of this module.

pub(crate) use std::sync::Mutex;
