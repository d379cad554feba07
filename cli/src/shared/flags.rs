//! Flags and value parsers that more than one subcommand uses.

use std::time::Duration;

use unwedge_tokio::{Command, parse_duration, parse_size};

// The limits on a run. A doc comment here would replace the subcommand's own in `--help`.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Limits {
    /// Send SIGTERM after this long, or never for `none` [default: 60s] [env: UNWEDGE_RUN_TIMEOUT]
    #[arg(long, value_name = "TIME", value_parser = timeout_or_none, allow_hyphen_values = true)]
    pub timeout: Option<Duration>,
    /// Time from SIGTERM to SIGKILL [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, allow_hyphen_values = true)]
    pub grace: Option<Duration>,
    /// Time that leftover processes get after the program exits [default: 500ms]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, allow_hyphen_values = true)]
    pub linger: Option<Duration>,
    /// Keep this much of each stream [default: 1MiB] [env: UNWEDGE_MAX_OUTPUT]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, allow_hyphen_values = true)]
    pub max_output: Option<u64>,
}

impl Limits {
    /// Sets the limits that were given, and leaves the rest as `command` has them.
    pub fn apply(self, mut command: Command) -> Command {
        let cap = self.max_output.map(|cap| cap.try_into().unwrap_or(usize::MAX));
        command = cap.into_iter().fold(command, Command::max_output);
        command = self.timeout.into_iter().fold(command, Command::timeout);
        command = self.grace.into_iter().fold(command, Command::grace);
        self.linger.into_iter().fold(command, Command::linger)
    }
}

/// Parses a duration, which must not be zero.
pub fn timeout(text: &str) -> Result<Duration, String> {
    match parse_duration(text) {
        Ok(Duration::ZERO) => Err("it must be more than zero; try 500ms, 1.5s or 1h30m".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

/// As [`timeout`], or `none` for no limit.
pub fn timeout_or_none(text: &str) -> Result<Duration, String> {
    if text.trim().eq_ignore_ascii_case("none") { Ok(Duration::MAX) } else { timeout(text) }
}

/// Parses a size, which must not be zero.
pub fn memory(text: &str) -> Result<u64, String> {
    match parse_size(text) {
        Ok(0) => Err("it must be more than zero; try 512MiB or 2G".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

/// Parses a session's name.
pub fn name(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|name| !name.is_empty()).ok_or("it is blank; try worker")
}
