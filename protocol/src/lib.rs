//! Internal: unwedge's wire protocol, with both of its ends as state machines.
//!
//! Depend on `unwedge-tokio` or `unwedge-smol` instead. Anything here may change in any release.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod broker;
pub mod client;
pub mod frame;
pub mod limits;
mod pi;
pub mod store;
mod types;

pub use types::{ConnId, Now};
