//! The limits on a run, as flags and tool files give them.

use std::time::Duration;

use unwedge_tokio::{Command, parse_duration, parse_size};

/// The limits that a user has chosen. `None` leaves a limit at its default.
#[derive(Clone, Copy, Debug)]
pub struct RunLimits {
    /// The time from the start to SIGTERM.
    pub timeout: Option<Duration>,
    /// The time from SIGTERM to SIGKILL.
    pub grace: Option<Duration>,
    /// The time that leftovers get to end by themselves.
    pub linger: Option<Duration>,
    /// How many bytes of each stream are kept.
    pub max_output: Option<u64>,
}

impl RunLimits {
    /// Sets the limits that were given, and leaves the rest as `command` has them.
    pub fn apply(self, mut command: Command) -> Command {
        if let Some(timeout) = self.timeout {
            command = command.timeout(timeout);
        }
        if let Some(grace) = self.grace {
            command = command.grace(grace);
        }
        if let Some(linger) = self.linger {
            command = command.linger(linger);
        }
        if let Some(cap) = self.max_output {
            // On a 32-bit system, a cap beyond the address space is the same as the largest one.
            command = command.max_output(cap.try_into().unwrap_or(usize::MAX));
        }
        command
    }
}

/// Parses a duration, which must not be zero.
pub fn parse_timeout(text: &str) -> Result<Duration, String> {
    match parse_duration(text) {
        Ok(Duration::ZERO) => Err("it must be more than zero; try 500ms, 1.5s or 1h30m".into()),
        Ok(duration) => Ok(duration),
        Err(error) => Err(error.to_string()),
    }
}

/// Parses a size, which must not be zero.
pub fn parse_memory(text: &str) -> Result<u64, String> {
    match parse_size(text) {
        Ok(0) => Err("it must be more than zero; try 512MiB or 2G".into()),
        Ok(size) => Ok(size),
        Err(error) => Err(error.to_string()),
    }
}
