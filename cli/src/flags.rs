//! Flags and value parsers that more than one subcommand uses.

use std::time::Duration;

use unwedge_cli_common::limits::{RunLimits, parse_timeout};
use unwedge_tokio::{parse_duration, parse_size};

// The limits on a run. This is no doc comment, as clap would show that in `--help` in place of the
// subcommand's description.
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

impl From<Limits> for RunLimits {
    fn from(Limits { timeout, grace, linger, max_output }: Limits) -> Self {
        Self { timeout, grace, linger, max_output }
    }
}

/// Parses a duration that is not zero, or `none` for no limit.
pub fn timeout_or_none(text: &str) -> Result<Duration, String> {
    if text.trim().eq_ignore_ascii_case("none") { Ok(Duration::MAX) } else { parse_timeout(text) }
}

/// Parses the name of a session or a pool.
pub fn name(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("it is blank; try worker"),
        name => Ok(name.to_owned()),
    }
}
