//! Deadlock-free asks between agents, and tool processes that always end, on tokio.
//!
//! # Running a process
//!
//! A timeout is a report, not an error, and it has what the child printed.
//!
//! ```
//! use std::time::Duration;
//! use unwedge_tokio::{Command, Outcome};
//!
//! # #[tokio::main] async fn main() -> Result<(), unwedge_tokio::SpawnError> {
//! let command = Command::shell("echo working; sleep 60").timeout(Duration::from_secs(1));
//! let report = command.run().await?;
//! assert_eq!(report.outcome(), Outcome::TimedOut);
//! assert_eq!(report.stdout().text(), "working\n");
//! # Ok(()) }
//! ```
//!
//! [`Running`] is a handle on one that goes on in the background, such as a dev server.
//!
//! ```
//! use unwedge_tokio::{Chunk, Command, Outcome};
//!
//! # #[tokio::main] async fn main() -> Result<(), unwedge_tokio::SpawnError> {
//! let server = Command::shell("echo listening; sleep 60").spawn()?;
//! if let Some(Chunk::Data { bytes, .. }) = server.chunks().next().await {
//!     assert_eq!(bytes, b"listening\n");
//! }
//! assert_eq!(server.cancel().await.outcome(), Outcome::Cancelled);
//! # Ok(()) }
//! ```
//!
//! # Asking
//!
//! A [`Hub`] joins sessions in one process. The ask that would close a cycle is refused at once.
//!
//! ```
//! use unwedge_tokio::{AskError, Hub};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let hub = Hub::new();
//! let (planner, worker) = (hub.join("planner")?, hub.join("worker")?);
//! tokio::spawn(async move {
//!     let question = worker.recv().await.unwrap();
//!     let Err(AskError::Deadlock { cycle, .. }) = worker.ask("planner", "why?").await else { return };
//!     worker.reply(&question, format!("I could not ask: {cycle}")).await.unwrap();
//! });
//! let reply = planner.ask("worker", "status?").await?;
//! assert_eq!(reply.text(), "I could not ask: worker → planner → worker");
//! # Ok(()) }
//! ```
//!
//! A [`Broker`] joins them across processes, with the same [`Session`]. `Session::connect("planner")`
//! finds the one that the `unwedge` command uses; here is a private one.
//!
//! ```
//! use unwedge_tokio::{Broker, Place, Session};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let place = Place::in_folder(&folder);
//! tokio::spawn(Broker::bind(place.clone()).await?.run());
//!
//! let parent = Session::builder(place.clone()).name("parent").connect().await?;
//! let child = Session::builder(place).name("child").connect().await?;
//! let _waiting = parent.wait_for("child").await?;
//! assert!(child.ask("parent", "may I?").await.is_err());
//! child.send("parent", "done").await?;
//! assert_eq!(parent.recv().await.unwrap().text(), "done");
//! # Ok(()) }
//! ```

#[cfg(unix)]
mod io;
mod runtime;

unwedge_adapter::export_api!(runtime::Tokio);
