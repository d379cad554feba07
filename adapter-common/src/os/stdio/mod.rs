//! The pipes and the terminal of a child.

pub(crate) mod pipe;
pub(crate) mod terminal;
