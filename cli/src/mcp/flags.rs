//! The flags of `unwedge mcp`. Clients pass few variables, so every setting has one.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use unwedge_tokio::{parse_duration, parse_size};

use crate::{args, connect};

const AFTER_HELP: &str = "\
Stdout carries only the protocol, and warnings go to stderr. The server ends with its stdin.

Examples:
  claude mcp add unwedge -- unwedge mcp --as claude --tools ~/tools
  codex mcp add unwedge -- unwedge mcp --as codex --tools ~/tools --allow-register
  unwedge mcp --tools ~/tools --timeout 9m --block 9m    # for a client that waits 10 minutes";

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP, args_override_self = true)]
pub struct Args {
    /// A folder of .json and .toml tool files, or one file. Changes take effect at once
    #[arg(long, value_name = "PATH")]
    pub(super) tools: Option<PathBuf>,
    /// The session's name [default: the working folder's name, with a random ending]
    #[arg(long = "as", value_name = "NAME", value_parser = connect::name)]
    pub(super) name: Option<String>,
    /// Let the model add and remove tools in the folder, and so run any command as you
    #[arg(long, requires = "tools")]
    pub(super) allow_register: bool,
    /// How long ask and wait block, and a call may queue. Keep it below the client's timeout
    #[arg(long, value_name = "TIME", default_value = "50s", allow_hyphen_values = true)]
    #[arg(value_parser = args::timeout)]
    pub(super) block: Duration,
    /// How long an ask stays open [default: 10m] [env: UNWEDGE_ASK_TIMEOUT, PI_INTERCOM_ASK_TIMEOUT_MS]
    #[arg(long, value_name = "TIME", value_parser = args::timeout, allow_hyphen_values = true)]
    pub(super) ask_timeout: Option<Duration>,
    #[command(flatten)]
    pub(super) policy: Policy,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Running tools")]
pub struct Policy {
    /// Stop a tool that sets no timeout after this long [default: 50s] [env: UNWEDGE_RUN_TIMEOUT]
    #[arg(long, value_name = "TIME", value_parser = args::timeout, allow_hyphen_values = true)]
    pub timeout: Option<Duration>,
    /// Keep this much of each stream, unless the tool sets a cap [default: 1MiB] [env: UNWEDGE_MAX_OUTPUT]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, allow_hyphen_values = true)]
    pub max_output: Option<u64>,
    /// How many tools run at once. Further calls queue
    #[arg(long, value_name = "COUNT", default_value = "16", allow_hyphen_values = true)]
    #[arg(value_parser = count)]
    pub concurrency: NonZeroU16,
    /// Time from SIGTERM to SIGKILL [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, allow_hyphen_values = true)]
    pub grace: Option<Duration>,
    /// Time that leftover processes get after a tool exits [default: 500ms]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, allow_hyphen_values = true)]
    pub linger: Option<Duration>,
}

fn count(text: &str) -> Result<NonZeroU16, &'static str> {
    text.trim().parse().map_err(|_| "it must be a whole number from 1 to 65535; try 16")
}
