//! The system calls that have no safe wrapper. No other module has `unsafe`.

#![allow(unsafe_code)]

mod calls;
mod hooks;
mod keeper;
mod limits;
#[cfg(target_os = "linux")]
mod pidfd;
mod signals;
#[cfg(target_os = "linux")]
mod spawn;

pub use calls::*;
pub(crate) use hooks::*;
pub(crate) use keeper::*;
pub(crate) use limits::*;
#[cfg(target_os = "linux")]
pub(crate) use pidfd::*;
pub use signals::*;
#[cfg(target_os = "linux")]
pub(crate) use spawn::{Leads, Spawn};
