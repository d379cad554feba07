//! The errors of starting a command, and of talking to its child.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use unwedge_core::show_duration;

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

/// Why [`Running::write`](crate::Running::write) took no input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// The command was spawned without a stdin that stays open.
    #[error("the child's stdin was not kept open; use open_stdin or pty")]
    NotOpen,
    /// We or the child have closed it, or the run has ended.
    #[error("the child's stdin is closed")]
    Closed,
    /// A mebibyte of earlier input is still waiting for the child to read it.
    #[error("the child is not reading its stdin")]
    Full,
}

/// Why [`Chunks::read_until`](crate::Chunks::read_until) did not find its text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The time passed. The run goes on.
    #[error("{}", describe_timeout(text, *patience, *missed))]
    #[non_exhaustive]
    TimedOut {
        /// The text.
        text: String,
        /// How long it was waited for.
        patience: Duration,
        /// How many bytes could not be searched because of the cap. The text may have been in them.
        missed: u64,
    },
    /// The run ended first.
    #[error("{}", describe_end(text, *missed))]
    #[non_exhaustive]
    Ended {
        /// The text.
        text: String,
        /// How many bytes could not be searched because of the cap. The text may have been in them.
        missed: u64,
    },
}

fn describe_timeout(text: &str, patience: Duration, missed: u64) -> String {
    let patience = show_duration(patience);
    if missed == 0 {
        return format!("{text:?} did not appear within {patience}");
    }
    format!("{text:?} was not seen within {patience}, but {}", describe_missed(missed))
}

fn describe_end(text: &str, missed: u64) -> String {
    if missed == 0 {
        return format!("the run ended before {text:?} appeared");
    }
    format!("{text:?} was not seen before the run ended, but {}", describe_missed(missed))
}

fn describe_missed(missed: u64) -> String {
    format!("{missed} bytes of output were missed because of the cap")
}
