//! Deadlock-free asks between agents, and tool processes that always end, on tokio.
//!
//! ```
//! #[tokio::main]
//! async fn main() -> Result<(), unwedge_tokio::SpawnError> {
//!     let report = unwedge_tokio::Command::shell("echo hello").run().await?;
//!     assert_eq!(report.stdout().text(), "hello\n");
//!     Ok(())
//! }
//! ```
#![doc = unwedge_adapter::overview!()]
#![warn(clippy::let_underscore_must_use, clippy::unused_result_ok, clippy::unwrap_used)]

#[cfg(all(unix, feature = "adopt"))]
mod child;
#[cfg(unix)]
mod io;
mod runtime;

#[cfg(all(unix, feature = "adopt"))]
pub use child::adopt;

unwedge_adapter::export_api!(runtime::Tokio);
