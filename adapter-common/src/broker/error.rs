//! [`BindError`].

use std::path::PathBuf;

use crate::place::PlaceError;

/// Why a broker could not start.
///
/// ```
/// # use std::error::Error; use std::io; use unwedge_tokio::{BindError, PlaceError};
/// let full = PlaceError::io("/home/me/agents", io::ErrorKind::StorageFull.into());
/// let error = BindError::from(full);
/// assert!(error.source().is_some_and(|source| source.is::<io::Error>()));
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BindError {
    /// Another broker, ours or pi-intercom's, has the folder.
    #[error("a broker is already running in {}{}", folder.display(), pid_suffix(*pid))]
    #[non_exhaustive]
    AlreadyRunning {
        /// The folder.
        folder: PathBuf,
        /// That broker's process id, if it can be found out.
        pid: Option<u32>,
    },
    /// The settings name only a socket, and no folder.
    #[error(
        "a broker needs a folder, but only a socket was named; give --dir or UNWEDGE_DIR instead"
    )]
    NoFolder,
    /// The folder cannot be used. If the system has refused something, its error is the `source`.
    #[error(transparent)]
    Place(#[from] PlaceError),
}

impl BindError {
    /// Makes an [`AlreadyRunning`](Self::AlreadyRunning), as for a test.
    pub fn already_running(folder: impl Into<PathBuf>, pid: Option<u32>) -> Self {
        Self::AlreadyRunning { folder: folder.into(), pid }
    }
}

fn pid_suffix(pid: Option<u32>) -> String {
    match pid {
        Some(pid) => format!(" (pid {pid})"),
        None => String::new(),
    }
}
