//! The system calls that have no safe wrapper. No other module has `unsafe`.

#![allow(unsafe_code)]

mod calls;
mod hooks;
mod signals;
#[cfg(target_os = "linux")]
mod spawn;

pub use calls::*;
pub(crate) use hooks::*;
pub use signals::*;
#[cfg(target_os = "linux")]
pub(crate) use spawn::Spawn;
