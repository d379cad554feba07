//! All that the commands write. This module has stdout, and `stderr` has the other stream.

pub mod json;
pub mod log;
pub mod progress;
pub mod stderr;
pub mod terminal;

use std::io::{self, Write};

use serde_json::Value;

use crate::exit::Failure;

/// Writes to stdout. An error ends the command as [`stdout_failure`] says.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<(), Failure> {
    write_stdout(bytes.as_ref()).map_err(stdout_failure)
}

/// How a failed write to stdout ends a command. If the reader has merely gone, as `head` does, the
/// command ends quietly and with the code 0.
pub fn stdout_failure(error: io::Error) -> Failure {
    if error.kind() == io::ErrorKind::BrokenPipe {
        Failure::quiet(0)
    } else {
        Failure::other(format_args!("cannot write to stdout: {error}"))
    }
}

/// Prints one JSON object, on one line.
pub fn print_json(value: &Value) -> Result<(), Failure> {
    print(format!("{value}\n"))
}

/// Writes to stdout where a failure to do so must not change how the command goes on or ends.
pub fn print_best_effort(bytes: impl AsRef<[u8]>) {
    if let Err(error) = write_stdout(bytes.as_ref()) {
        tracing::debug!("cannot write to stdout: {error}");
    }
}

/// Writes to stdout, and flushes it.
pub fn write_stdout(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes)?;
    stdout.flush()
}

/// Runs blocking I/O on another thread, so that we still handle signals while a stream has stalled.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(Failure::other)?
}
