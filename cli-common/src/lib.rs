//! Internal: the logic of the `unwedge` commands, and what they share with the MCP crate.
//!
//! The `unwedge` crate parses arguments, prints and chooses exit codes. What a command decides
//! between those steps is here:
//!
//! | Module | Decides |
//! | --- | --- |
//! | [`one_shot`] | How `ask`, `send` and `lock` join the broker, and which sessions wait for them |
//! | [`lock`] | How long `unwedge lock` holds its slot, and when it stops its program |
//! | [`serve`] | What `unwedge serve` does with a message once its handler has ended |
//! | [`activity`] | What the broker is told of shell commands and of a lock's program, and when |
//! | [`signals`] | Which signals stop or pause a command |
//!
//! The other modules are helpers, most of which the MCP crate uses too.
//!
//! Depend on `unwedge-tokio` or `unwedge-smol` instead. Anything here may change in any release.

#![warn(clippy::let_underscore_must_use, clippy::unused_result_ok, clippy::unwrap_used)]

pub mod activity;
pub mod agent;
pub mod connect;
pub mod departure;
pub mod disk;
pub mod json;
pub mod limits;
pub mod lock;
pub mod message;
pub mod one_shot;
mod os;
pub mod report;
pub mod serve;
mod text;
pub mod view;

pub use os::{descriptors, signals, stdio, terminal};
pub use text::{clip, escape_controls};
