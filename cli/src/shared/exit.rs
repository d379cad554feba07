//! How a command ends: its output, its error message and its exit code.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::{Value, json};
use unwedge_tokio::{AskError, ConnectError, Outcome, Report, SpawnError};

use super::{json, log, terminal};

pub const ERROR: u8 = 1;
pub const USAGE: u8 = 2;
const DEADLOCK: u8 = 3;
const NO_SESSION: u8 = 4;
pub const LOST: u8 = 5;
pub const TIMED_OUT: u8 = 124;
/// We have failed, as opposed to our child.
pub const RUN_FAILED: u8 = 125;
pub const CANNOT_EXECUTE: u8 = 126;
pub const NOT_FOUND: u8 = 127;
/// As after the kernel's own SIGKILL for a lack of memory.
const OUT_OF_MEMORY: u8 = 128 + 9;

/// The code for a program that could not be started, as a shell's.
pub fn not_started(error: &SpawnError) -> u8 {
    match error {
        SpawnError::NotFound { .. } => NOT_FOUND,
        SpawnError::NotExecutable { .. } => CANNOT_EXECUTE,
        _ => RUN_FAILED,
    }
}

/// The code for a run that has ended.
pub fn of_run(report: &Report, cancel_code: u8) -> u8 {
    let own = report.code().or(report.signal().map(|signal| 128 + signal));
    match report.outcome() {
        Outcome::TimedOut | Outcome::IdleTimedOut => TIMED_OUT,
        Outcome::Cancelled => cancel_code,
        Outcome::MemoryExceeded => OUT_OF_MEMORY,
        _ => own.and_then(|code| code.try_into().ok()).unwrap_or(RUN_FAILED),
    }
}

/// A command's failure: an exit code, a message for stderr, and an object for `ask --json`.
#[derive(Debug)]
pub struct Failure {
    code: u8,
    message: Option<String>,
    json: Value,
}

impl Failure {
    pub fn new(code: u8, cause: impl Display) -> Self {
        let json = json!({"outcome": "error", "error": cause.to_string()});
        Self { code, message: Some(format!("unwedge: {cause}")), json }
    }

    /// One that has no exit code of its own.
    pub fn other(cause: impl Display) -> Self {
        Self::new(ERROR, cause)
    }

    /// One that prints nothing.
    pub fn quiet(code: u8) -> Self {
        Self { code, message: None, json: Value::Null }
    }

    /// Itself, for a command whose low codes are those of a program, but for a few that it names.
    pub fn beside_a_program(self) -> Self {
        Self {
            code: if [ERROR, NO_SESSION].contains(&self.code) { RUN_FAILED } else { self.code },
            ..self
        }
    }

    /// Sets a field of the JSON object.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.json[key] = value.into();
        self
    }

    /// Adds a line to the message.
    pub fn with_note(self, note: impl Display) -> Self {
        let message = self.message.map(|message| format!("{message}\n{note}"));
        Self { message, ..self }.with("note", note.to_string())
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    pub fn report(self) -> ExitCode {
        if let Some(message) = self.message {
            log::say(message + "\n");
        }
        self.code.into()
    }
}

impl From<ConnectError> for Failure {
    fn from(error: ConnectError) -> Self {
        match error {
            ConnectError::NoBroker { .. } | ConnectError::Unresponsive { .. } => {
                Self::new(LOST, error).with("outcome", "broker_lost")
            }
            _ => Self::other(error),
        }
    }
}

impl From<AskError> for Failure {
    fn from(error: AskError) -> Self {
        let text = terminal::inert_lines(&error.to_string());
        let failure = |code, outcome| {
            Self::new(code, &text).with("outcome", outcome).with("error", error.to_string())
        };
        match &error {
            AskError::Deadlock { cycle, .. } => {
                // Scripts and models match on how this message starts, so it has no prefix.
                Self { message: Some(error.to_string()), ..failure(DEADLOCK, "deadlock") }
                    .with("cycle", cycle.sessions().iter().map(json::peer).collect::<Value>())
            }
            AskError::NotFound { suggestion, .. } => {
                failure(NO_SESSION, "not_found").with("suggestion", json!(suggestion))
            }
            AskError::Ambiguous { candidates, .. } => failure(NO_SESSION, "ambiguous")
                .with("error", text.lines().next())
                .with("candidates", candidates.iter().map(json::peer).collect::<Value>()),
            AskError::Unconfirmed { .. } => failure(LOST, "unconfirmed"),
            AskError::NotConnected { .. } => failure(NO_SESSION, "not_connected"),
            AskError::PeerLeft { peer, .. } => {
                failure(LOST, "peer_left").with("from", json::peer(peer))
            }
            AskError::Failed { peer, reason, .. } => {
                failure(ERROR, "failed").with("from", json::peer(peer)).with("text", json!(reason))
            }
            AskError::BrokerLost | AskError::Closed => failure(LOST, "broker_lost"),
            AskError::TimedOut { .. } => failure(TIMED_OUT, "timed_out"),
            _ => failure(ERROR, "error"),
        }
    }
}

/// Prints a line on stderr that is no failure.
pub fn notice(text: impl Display) {
    log::say(format!("unwedge: {text}\n"));
}

/// Runs `work` on a thread, so that a stream that has stalled cannot make us deaf to signals.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(Failure::other)?
}

/// Writes to stdout. If its reader has gone, as `head` does, the command ends quietly.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<(), Failure> {
    write_stdout(bytes.as_ref()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::quiet(0),
        _ => Failure::other(format_args!("cannot write to stdout: {error}")),
    })
}

pub fn write_stdout(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes)?;
    stdout.flush()
}

/// Prints one JSON object, on one line.
pub fn print_json(value: &Value) -> Result<(), Failure> {
    print(format!("{value}\n"))
}
