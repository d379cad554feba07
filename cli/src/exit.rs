//! How a command ends: its exit code, and the message and JSON for each error.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use serde_json::{Value, json};
use unwedge_cli_common::escape_controls;
use unwedge_cli_common::report::{CANNOT_EXECUTE, NOT_FOUND, shell_status, signal_status};
use unwedge_cli_common::signals::Signal;
use unwedge_tokio::{AskError, ConnectError, Outcome, Report, SpawnError, show_duration};

use crate::output::{json, stderr};

/// An error that has no code of its own.
pub const ERROR: u8 = 1;
/// The arguments are wrong.
pub const USAGE: u8 = 2;
/// A wait was refused, as it would deadlock.
const DEADLOCK: u8 = 3;
/// No single connected session has the given name.
const NO_SESSION: u8 = 4;
/// The peer, the broker or a slot was lost.
pub const LOST: u8 = 5;
/// A timeout has passed. `timeout(1)` uses 124 and 125 as we do.
pub const TIMED_OUT: u8 = 124;
/// A command that runs a program has failed itself, as opposed to that program.
pub const RUN_FAILED: u8 = 125;

/// The code that stands for `signal` in a shell.
pub const fn of_signal(signal: Signal) -> u8 {
    signal_status(signal.as_raw()) as u8
}

/// The code for a program that could not be started, as a shell would give it.
pub fn not_started(error: &SpawnError) -> u8 {
    match error {
        SpawnError::NotFound { .. } => NOT_FOUND,
        SpawnError::NotExecutable { .. } => CANNOT_EXECUTE,
        _ => RUN_FAILED,
    }
}

/// The code for a run that has ended. Only the caller knows why a run was cancelled, so it gives the
/// code for that case.
pub fn of_run(report: &Report, cancel_code: u8) -> i32 {
    match report.outcome() {
        Outcome::TimedOut | Outcome::IdleTimedOut => TIMED_OUT.into(),
        Outcome::Cancelled => cancel_code.into(),
        // As if the kernel had killed the program for a lack of memory.
        Outcome::MemoryExceeded => of_signal(Signal::KILL).into(),
        // The program's own status, which on Windows has 32 bits. If that is unknown, it must not read as
        // success.
        _ => shell_status(report).unwrap_or(RUN_FAILED.into()),
    }
}

/// The result with which a command exits with `code`, and prints nothing more.
pub fn with_code(code: impl Into<i32>) -> Result<(), Failure> {
    match code.into() {
        0 => Ok(()),
        code => Err(Failure { code, ..Failure::quiet(0) }),
    }
}

/// Why a command ends early, or with a code other than 0. Ending early can have the code 0, as after
/// `--help`.
#[derive(Debug)]
pub struct Failure {
    code: i32,
    /// The text for stderr, if any.
    message: Option<String>,
    /// The object that `ask --json` and `send --json` print.
    json: Value,
}

impl Failure {
    pub fn new(code: u8, cause: impl Display) -> Self {
        let json = json!({"outcome": "error", "error": cause.to_string()});
        Self { code: code.into(), message: Some(format!("unwedge: {cause}")), json }
    }

    /// A failure with the general code, [`ERROR`].
    pub fn other(cause: impl Display) -> Self {
        Self::new(ERROR, cause)
    }

    /// A failure that prints nothing.
    pub fn quiet(code: u8) -> Self {
        Self { code: code.into(), message: None, json: Value::Null }
    }

    /// A failure that reads like `timed out: no reply within 10m`, followed by `advice`.
    pub fn timed_out(what_happened: &str, timeout: Duration, advice: &str) -> Self {
        let cause = format!("timed out: {what_happened} within {}{advice}", show_duration(timeout));
        Self::new(TIMED_OUT, cause).with_outcome("timed_out")
    }

    /// Sets the `outcome` of the JSON object, which is `error` at first.
    pub fn with_outcome(self, outcome: &str) -> Self {
        self.with_field("outcome", outcome)
    }

    fn with_field(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.json[key] = value.into();
        self
    }

    /// Adds a line to the message, which is also the `note` of the JSON object.
    pub fn with_note(mut self, note: impl Display) -> Self {
        let note = note.to_string();
        if let Some(message) = &mut self.message {
            message.push('\n');
            message.push_str(&note);
        }
        self.with_field("note", note)
    }

    /// Replaces the codes 1 and 4 with [`RUN_FAILED`]. `lock` passes on its program's exit code,
    /// and a script could not tell our 1 from the program's. Only [`DEADLOCK`] and [`LOST`] keep
    /// their low codes, so that they mean the same as for `ask`.
    pub fn with_lock_codes(mut self) -> Self {
        if [ERROR, NO_SESSION].map(i32::from).contains(&self.code) {
            self.code = RUN_FAILED.into();
        }
        self
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    /// Prints the message, and returns the exit code.
    pub fn report(self) -> i32 {
        if let Some(message) = self.message {
            stderr::write(message + "\n");
        }
        self.code
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::other(error)
    }
}

impl From<ConnectError> for Failure {
    fn from(error: ConnectError) -> Self {
        match error {
            ConnectError::NoBroker { .. } | ConnectError::Unresponsive { .. } => {
                Self::new(LOST, error).with_outcome("broker_lost")
            }
            _ => Self::other(error),
        }
    }
}

impl From<AskError> for Failure {
    fn from(error: AskError) -> Self {
        // The error may quote another session, so the message for the terminal is escaped. JSON has
        // escapes of its own, and gets the original text.
        let text = error.to_string();
        let escaped = escape_controls(&text);
        let failure = |code, outcome| {
            Self::new(code, &escaped).with_outcome(outcome).with_field("error", text.as_str())
        };

        match &error {
            AskError::Deadlock { cycle, .. } => {
                let mut failure = failure(DEADLOCK, "deadlock");
                // Scripts and models match on how this message starts, so it has no prefix.
                failure.message = Some(text.clone());
                failure.with_field("cycle", json::peers(cycle.sessions()))
            }
            AskError::NotFound { suggestion, .. } => {
                failure(NO_SESSION, "not_found").with_field("suggestion", json!(suggestion))
            }
            // The lines after the first list the candidates, which have their own field in JSON.
            AskError::Ambiguous { candidates, .. } => failure(NO_SESSION, "ambiguous")
                .with_field("error", text.lines().next())
                .with_field("candidates", json::peers(candidates)),
            AskError::NotConnected { .. } => failure(NO_SESSION, "not_connected"),
            AskError::Unconfirmed { .. } => failure(LOST, "unconfirmed"),
            AskError::PeerLeft { peer, .. } => {
                failure(LOST, "peer_left").with_field("from", json::peer(peer))
            }
            AskError::BrokerLost | AskError::Closed => failure(LOST, "broker_lost"),
            AskError::Failed { peer, reason, .. } => failure(ERROR, "failed")
                .with_field("from", json::peer(peer))
                .with_field("text", json!(reason)),
            AskError::Cancelled => failure(ERROR, "cancelled"),
            AskError::TimedOut { .. } => failure(TIMED_OUT, "timed_out"),
            _ => failure(ERROR, "error"),
        }
    }
}
