//! Windows has no limit on open files that a process could raise.

/// There is nothing to do.
pub fn raise_limit(_ceiling: u64) {}
