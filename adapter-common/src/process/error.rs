//! The errors of starting a command.

use std::io;
use std::path::PathBuf;

/// Why a command did not start. What happens after the start is in its [`Report`](crate::Report).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SpawnError {
    /// There is no such program. A shell would exit with 127.
    #[error("cannot run {program:?}: program not found")]
    #[non_exhaustive]
    NotFound {
        /// The program, as it was given.
        program: PathBuf,
    },
    /// The program exists, but cannot be executed. A shell would exit with 126.
    #[error("cannot execute {program:?}: {cause}")]
    #[non_exhaustive]
    NotExecutable {
        /// The program, as it was given.
        program: PathBuf,
        /// Why not.
        cause: io::Error,
    },
    /// The working folder cannot be entered.
    #[error("cannot use {path:?} as the working directory: {cause}")]
    #[non_exhaustive]
    Folder {
        /// The folder.
        path: PathBuf,
        /// Why not.
        cause: io::Error,
    },
    /// The spill file cannot be created.
    #[error("cannot write the spill file {path:?}: {cause}")]
    #[non_exhaustive]
    Spill {
        /// The file.
        path: PathBuf,
        /// Why not.
        cause: io::Error,
    },
    /// Something else, such as a lack of descriptors or a NUL in an argument.
    #[error("cannot start {program:?}: {cause}")]
    #[non_exhaustive]
    Other {
        /// The program, as it was given.
        program: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
}
