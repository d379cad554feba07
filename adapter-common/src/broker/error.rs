//! `BindError`.

use std::path::PathBuf;

use crate::place::PlaceError;

/// Why a broker could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BindError {
    /// Another broker, ours or pi-intercom's, has the folder.
    #[error(
        "a broker is already running in {}{}",
        folder.display(), pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default()
    )]
    #[non_exhaustive]
    AlreadyRunning {
        /// The folder.
        folder: PathBuf,
        /// Its process id, if that can be found out.
        pid: Option<u32>,
    },
    /// The place is only a socket.
    #[error(
        "a broker needs a folder, but only a socket was named; give --dir or UNWEDGE_DIR instead"
    )]
    NoFolder,
    /// The folder cannot be used.
    #[error(transparent)]
    Place(#[from] PlaceError),
}
