//! What the subcommands share. It imports none of them.

pub mod exit;
pub mod flags;
pub mod json;
pub mod log;
pub mod signals;
pub mod terminal;
