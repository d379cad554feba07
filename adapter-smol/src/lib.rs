//! Deadlock-free asks between agents, and tool processes that always end, on smol.
//!
//! # Running a process
//!
//! A timeout is a report, not an error, and it has what the child printed.
//!
//! ```
//! use std::time::Duration;
//! use unwedge_smol::{Command, Outcome};
//!
//! # fn main() -> Result<(), unwedge_smol::SpawnError> { smol::block_on(async {
//! let command = Command::shell("echo working; sleep 60").timeout(Duration::from_secs(1));
//! let report = command.run().await?;
//! assert_eq!(report.outcome(), Outcome::TimedOut);
//! assert_eq!(report.stdout().text(), "working\n");
//! # Ok(()) }) }
//! ```
//!
//! [`Running`] is a handle on one that goes on in the background, such as a dev server.
//!
//! ```
//! use unwedge_smol::{Chunk, Command, Outcome};
//!
//! # fn main() -> Result<(), unwedge_smol::SpawnError> { smol::block_on(async {
//! let server = Command::shell("echo listening; sleep 60").spawn()?;
//! if let Some(Chunk::Data { bytes, .. }) = server.chunks().next().await {
//!     assert_eq!(bytes, b"listening\n");
//! }
//! assert_eq!(server.cancel().await.outcome(), Outcome::Cancelled);
//! # Ok(()) }) }
//! ```

#![cfg(unix)]

mod runtime;

unwedge_adapter::export_api!(runtime::Smol);
