//! How a command ends: its output, its complaint and its exit code.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

pub const ERROR: u8 = 1;
pub const USAGE: u8 = 2;
pub const DEADLOCK: u8 = 3;
pub const NO_SESSION: u8 = 4;
pub const LOST: u8 = 5;
pub const TIMED_OUT: u8 = 124;
/// `run` itself failed, as opposed to its child.
pub const RUN_FAILED: u8 = 125;

/// A command's failure: an exit code, and what to say on stderr.
#[derive(Debug)]
pub struct Failure {
    code: u8,
    message: Option<String>,
}

impl Failure {
    pub fn new(code: u8, cause: impl Display) -> Self {
        Self { code, message: Some(format!("unwedge: {cause}")) }
    }

    /// With no prefix before the message.
    pub fn bare(code: u8, message: impl Display) -> Self {
        Self { code, message: Some(message.to_string()) }
    }

    pub fn quiet(code: u8) -> Self {
        Self { code, message: None }
    }

    /// Adds a line to the message.
    pub fn with_note(self, note: impl Display) -> Self {
        Self { message: self.message.map(|message| format!("{message}\n{note}")), ..self }
    }

    pub fn code(&self) -> u8 {
        self.code
    }

    pub fn report(self) -> ExitCode {
        if let Some(message) = self.message {
            let _ = writeln!(io::stderr(), "{message}");
        }
        self.code.into()
    }
}

/// Says something on stderr that is no failure.
pub fn remark(text: impl Display) {
    let _ = writeln!(io::stderr(), "unwedge: {text}");
}

/// Runs `write` on a thread, so that a reader that has stalled cannot make us deaf to signals.
pub async fn aside<T: Send + 'static>(
    write: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(write).await.map_err(|panic| Failure::new(ERROR, panic))?
}

/// Writes to stdout. If its reader has gone, as `head` does, the command ends quietly.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()).map_err(|error| {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Failure::quiet(0),
            _ => Failure::new(ERROR, format_args!("cannot write to stdout: {error}")),
        }
    })
}
