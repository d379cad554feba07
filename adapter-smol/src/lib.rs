//! Deadlock-free asks between agents, and tool processes that always end, on smol.
//!
//! ```
//! let report = smol::block_on(unwedge_smol::Command::shell("echo hello").run())?;
//! assert_eq!(report.stdout().text(), "hello\n");
//! # Ok::<(), unwedge_smol::SpawnError>(())
//! ```
//!
//! This crate needs no runtime to be set up. Its futures work under any executor, so a program
//! without one can wait for them with any `block_on`.
#![doc = unwedge_adapter::overview!()]
#![warn(clippy::let_underscore_must_use, clippy::unused_result_ok, clippy::unwrap_used)]

#[cfg(all(unix, feature = "adopt"))]
mod child;
#[cfg(unix)]
mod io;
mod runtime;

pub use futures_io;
#[cfg(all(unix, feature = "adopt"))]
pub use {async_process, child::adopt};

unwedge_adapter::export_api!(runtime::Smol);
