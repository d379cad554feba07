//! The errors of starting a command, and of talking to its child.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use unwedge_core::show_duration;

/// Why a command did not start. What happens after the start is in its [`Report`](crate::Report).
///
/// Where a variant has a `cause`, that is also the error's [`source`](std::error::Error::source).
/// The error converts to an [`io::Error`] of the same [kind](Self::kind), so `?` works in a function
/// that returns `io::Result`.
#[doc = example!(start)]
/// let error = Command::new("no-such-program").run().await.unwrap_err();
/// assert!(matches!(error, SpawnError::NotFound { .. }));
/// assert_eq!(std::io::Error::from(error).kind(), std::io::ErrorKind::NotFound);
#[doc = example!(end)]
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SpawnError {
    /// There is no such program. A shell would exit with 127.
    #[error("cannot run {program:?}: program not found{}", script_advice(program))]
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
        /// The system's error.
        #[source]
        cause: io::Error,
    },
    /// The working folder cannot be entered.
    #[error("cannot use {path:?} as the working directory: {cause}")]
    #[non_exhaustive]
    Folder {
        /// The folder.
        path: PathBuf,
        /// The system's error.
        #[source]
        cause: io::Error,
    },
    /// The spill file cannot be created.
    #[error("cannot write the spill file {path:?}: {cause}")]
    #[non_exhaustive]
    Spill {
        /// The file.
        path: PathBuf,
        /// The system's error.
        #[source]
        cause: io::Error,
    },
    /// Something else, such as a lack of descriptors or a NUL in an argument.
    #[error("cannot start {program:?}: {cause}")]
    #[non_exhaustive]
    Other {
        /// The program, as it was given.
        program: PathBuf,
        /// The system's error.
        #[source]
        cause: io::Error,
    },
}

/// A name with spaces that is no path was probably meant as a command line.
fn script_advice(program: &Path) -> &'static str {
    let name = program.to_string_lossy();
    let first_word = name.split(' ').next().unwrap_or_default();
    if name.contains(' ') && !first_word.contains(['/', '\\']) {
        "; give its arguments apart, or run a script with bash -c"
    } else {
        ""
    }
}

impl SpawnError {
    /// The kind of the system's error, which is what `std::process::Command` would have failed with.
    ///
    /// A missing folder or interpreter is also of the kind `NotFound`. Match on the variant to tell
    /// those from a missing program.
    pub fn kind(&self) -> io::ErrorKind {
        match self {
            Self::NotFound { .. } => io::ErrorKind::NotFound,
            Self::NotExecutable { cause, .. }
            | Self::Folder { cause, .. }
            | Self::Spill { cause, .. }
            | Self::Other { cause, .. } => cause.kind(),
        }
    }
}

/// Constructors. They are public so that you can test code that handles these errors.
impl SpawnError {
    /// Builds [`Self::NotFound`].
    #[doc = example!(start)]
    /// let error = SpawnError::not_found("rg");
    /// assert_eq!(error.to_string(), r#"cannot run "rg": program not found"#);
    #[doc = example!(end)]
    pub fn not_found(program: impl Into<PathBuf>) -> Self {
        Self::NotFound { program: program.into() }
    }

    /// Builds [`Self::NotExecutable`].
    pub fn not_executable(program: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::NotExecutable { program: program.into(), cause }
    }

    /// Builds [`Self::Folder`].
    pub fn folder(path: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::Folder { path: path.into(), cause }
    }

    /// Builds [`Self::Spill`].
    pub fn spill(path: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::Spill { path: path.into(), cause }
    }

    /// Builds [`Self::Other`].
    pub fn other(program: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::Other { program: program.into(), cause }
    }
}

/// Keeps the [kind](SpawnError::kind) and the message. [`io::Error::downcast`] gives the
/// `SpawnError` back.
impl From<SpawnError> for io::Error {
    fn from(error: SpawnError) -> Self {
        Self::new(error.kind(), error)
    }
}

/// Why [`Running::write`](crate::Running::write) took no input. Tests can name its variants directly.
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
#[doc = example!(start)]
/// let server = Command::shell("echo port 8080 is taken; exit 1").spawn()?;
/// let error = server.chunks().read_until("listening", Duration::from_secs(30)).await.unwrap_err();
/// assert_eq!(error.to_string(), r#"the run ended before "listening" appeared"#);
/// assert_eq!(error.latest_output(), "port 8080 is taken\n");
#[doc = example!(end)]
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The time passed. The run goes on.
    #[error("{}", describe_timeout(text, *patience, *missed))]
    #[non_exhaustive]
    TimedOut {
        /// The text that was waited for.
        text: String,
        /// The timeout that was given to `read_until`.
        patience: Duration,
        /// How many bytes were dropped to keep within `max_output` before they could be searched.
        /// The text may have been in them.
        missed: u64,
        /// See [`ReadError::latest_output`].
        latest_output: String,
    },
    /// The run ended first.
    #[error("{}", describe_end(text, *missed))]
    #[non_exhaustive]
    Ended {
        /// The text that was waited for.
        text: String,
        /// How many bytes were dropped to keep within `max_output` before they could be searched.
        /// The text may have been in them.
        missed: u64,
        /// See [`ReadError::latest_output`].
        latest_output: String,
    },
}

impl ReadError {
    /// What the child printed in place of the text: the last 4 KiB of the output that the reader has
    /// not read, with both streams in their order. It often shows the reason, such as an error
    /// message or an unexpected prompt.
    ///
    /// This output stays unread. It is not part of the error's message, since it may hold secrets.
    pub fn latest_output(&self) -> &str {
        match self {
            Self::TimedOut { latest_output, .. } | Self::Ended { latest_output, .. } => {
                latest_output
            }
        }
    }
}

/// Errors for the tests of code that handles one.
impl ReadError {
    /// Builds [`Self::TimedOut`], with no output and nothing missed.
    #[doc = example!(start)]
    /// let error = ReadError::timed_out("$ ", Duration::from_secs(5)).with_latest_output("Password: ");
    /// assert_eq!(error.latest_output(), "Password: ");
    #[doc = example!(end)]
    pub fn timed_out(text: impl Into<String>, timeout: Duration) -> Self {
        Self::TimedOut {
            text: text.into(),
            patience: timeout,
            missed: 0,
            latest_output: String::new(),
        }
    }

    /// Builds [`Self::Ended`], with no output and nothing missed.
    pub fn ended(text: impl Into<String>) -> Self {
        Self::Ended { text: text.into(), missed: 0, latest_output: String::new() }
    }

    /// Sets the [latest output](Self::latest_output).
    #[must_use]
    pub fn with_latest_output(mut self, output: impl Into<String>) -> Self {
        let (Self::TimedOut { latest_output, .. } | Self::Ended { latest_output, .. }) = &mut self;
        *latest_output = output.into();
        self
    }

    /// Sets how many bytes could not be searched because of the cap.
    #[must_use]
    pub fn with_missed(mut self, count: u64) -> Self {
        let (Self::TimedOut { missed, .. } | Self::Ended { missed, .. }) = &mut self;
        *missed = count;
        self
    }
}

fn describe_timeout(text: &str, timeout: Duration, missed: u64) -> String {
    let timeout = show_duration(timeout);
    if missed == 0 {
        return format!("{text:?} did not appear within {timeout}");
    }
    format!("{text:?} was not seen within {timeout}, but {}", describe_missed(missed))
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
