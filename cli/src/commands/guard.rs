//! `unwedge guard`: its flags, and the server's command.

use std::ffi::OsString;
use std::time::Duration;

use unwedge_protocol::guard::Limits;
use unwedge_tokio::{Command, Keep, parse_duration};

use super::program::{DaemonFate, command_of};
use crate::guard;
use crate::shared::budget::Budget;
use crate::shared::exit::Failure;
use crate::shared::{flags, log};

const AFTER_HELP: &str = "\
Put it before a server's command in your client's config. The server gets our whole environment.
Each timeout can be `none`.

Examples:
  unwedge guard -- npx -y @modelcontextprotocol/server-filesystem ~/notes
  unwedge guard --timeout 10m --max-memory 2GiB --result-budget 20kB -- uvx mcp-server-git";

/// Only Linux can find them.
const DETACHED: &str = if cfg!(target_os = "linux") { "kill" } else { "auto" };

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP, args_override_self = true)]
#[command(override_usage = "unwedge guard [OPTIONS] -- <SERVER> [ARG]...")]
pub struct GuardArgs {
    /// Fail a request this long after it was sent or last reported progress
    #[arg(long, value_name = "TIME", default_value = "2m", allow_hyphen_values = true)]
    #[arg(value_parser = flags::timeout_or_none)]
    timeout: Duration,
    /// Fail a request after this long, whatever its progress
    #[arg(long, value_name = "TIME", default_value = "30m", allow_hyphen_values = true)]
    #[arg(value_parser = flags::timeout_or_none)]
    max_time: Duration,
    /// Stop a server whose first answer takes longer
    #[arg(long, value_name = "TIME", default_value = "30s", allow_hyphen_values = true)]
    #[arg(value_parser = flags::timeout_or_none)]
    startup_timeout: Duration,
    /// Cut the text of a tool's result to this size, and save all of it in a file
    #[arg(long, value_name = "SIZE", value_parser = Budget::parse, allow_hyphen_values = true)]
    result_budget: Option<Budget>,
    /// Time from closing the server's stdin to SIGTERM, and from that to SIGKILL
    #[arg(long, value_name = "TIME", default_value = "2s", allow_hyphen_values = true)]
    #[arg(value_parser = parse_duration)]
    grace: Duration,
    /// Restart the server once its processes together hold more memory than this
    #[arg(long, value_name = "SIZE", value_parser = flags::memory, allow_hyphen_values = true)]
    max_memory: Option<u64>,
    /// What becomes of the server's daemons, such as a browser, when it ends
    #[arg(long, value_name = "FATE", default_value = DETACHED, ignore_case = true)]
    detached: DaemonFate,
    /// The server and its arguments
    #[arg(value_name = "SERVER", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

pub async fn run(args: GuardArgs) -> Result<(), Failure> {
    let GuardArgs { timeout, max_time, startup_timeout, grace, result_budget, .. } = args;
    let (max_line, max_open) = (Limits::MAX_LINE, Limits::MAX_OPEN);
    let limits = Limits { timeout, max_time, startup_timeout, grace, max_line, max_open };
    guard::serve(limits, result_budget, &|| args.command()).await
}

impl GuardArgs {
    fn command(&self) -> Command {
        let command = command_of(&self.words)
            .inherit_env()
            .no_timeout()
            .keep(Keep::Tail)
            .max_output(log::MAX_UNWRITTEN)
            .grace(self.grace)
            .detached(self.detached.into());
        self.max_memory.into_iter().fold(command, Command::max_memory)
    }
}
