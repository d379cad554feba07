//! `unwedge guard`: its flags, and the server's command.

use std::ffi::OsString;
use std::time::Duration;

use unwedge_mcp::budget::Budget;
use unwedge_mcp::guard::Config;
use unwedge_mcp::relay::{self, GuardError, Guarded, LastServer, StartError};
use unwedge_mcp::secrets::Secrets;
use unwedge_tokio::{Command, Keep, parse_duration};

use super::program::{DaemonFate, command_of};
use crate::shared::exit::{self, Failure};
use crate::shared::signals::StopSignals;
use crate::shared::{flags, log};

const AFTER_HELP: &str = "\
Put it before a server's command in your client's config. The server gets our whole environment.
Each timeout can be `none`. By default, --timeout and --startup-timeout follow the client: 55s for
opencode, 290s for Codex, 590s for Gemini CLI, 10m for Claude Code, and 2m for any other.

Examples:
  unwedge guard -- npx -y @modelcontextprotocol/server-filesystem ~/notes
  unwedge guard --timeout 10m --max-memory 2GiB --result-budget 20kB -- uvx mcp-server-git";

/// Only Linux can find them.
const DETACHED: &str = if cfg!(target_os = "linux") { "kill" } else { "auto" };

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP, args_override_self = true)]
#[command(override_usage = "unwedge guard [OPTIONS] -- <SERVER> [ARG]...")]
pub struct GuardArgs {
    /// Fail a request this long after it was sent or last reported progress [default: by the client]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    #[arg(value_parser = flags::timeout_or_none)]
    timeout: Option<Duration>,
    /// Fail a request after this long, whatever its progress
    #[arg(long, value_name = "TIME", default_value = "30m", allow_hyphen_values = true)]
    #[arg(value_parser = flags::timeout_or_none)]
    max_time: Duration,
    /// Stop a server whose first answer takes longer [default: by the client]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    #[arg(value_parser = flags::timeout_or_none)]
    startup_timeout: Option<Duration>,
    /// Cut a tool's result to this size, and save all of it in a file
    #[arg(long, value_name = "SIZE", value_parser = Budget::parse, allow_hyphen_values = true)]
    result_budget: Option<Budget>,
    /// Fail a request whose answer is longer, as that would overflow the client [default: by the client]
    #[arg(long, value_name = "SIZE", value_parser = flags::memory, allow_hyphen_values = true)]
    max_answer: Option<u64>,
    /// Time from closing the server's stdin to SIGTERM, and from that to SIGKILL
    // Codex kills us 2 s after its SIGTERM, and by then the server is to be gone.
    #[arg(long, value_name = "TIME", default_value = "1.5s", allow_hyphen_values = true)]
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
    let mut signals = StopSignals::listen().map_err(Failure::other)?;
    let config = Config {
        timeout: args.timeout,
        max_time: args.max_time,
        startup_timeout: args.startup_timeout,
        grace: args.grace,
        max_answer: args.max_answer.map(|size| size.try_into().unwrap_or(usize::MAX)),
        has_budget: args.result_budget.is_some(),
        client_is_javascript: relay::client_is_javascript(),
        max_line: Config::MAX_LINE,
        max_open: Config::MAX_OPEN,
    };
    let guarded = Guarded {
        command: &|| args.command(),
        config,
        budget: args.result_budget,
        secrets: Secrets::of_this_process(&args.words),
        log: log::relay_or_drop,
    };
    let mut signal_code = None;
    let stop = async { signal_code = Some(signals.next().await) };
    let servers_code = match relay::serve(guarded, stop).await {
        Ok(LastServer::EndedEarly(report)) => exit::of_run(&report, exit::ERROR),
        Ok(LastServer::EndedAfterTheClient(report)) => exit::of_run(&report, 0),
        Ok(LastServer::NotStarted(error)) => not_started(&error),
        Err(GuardError::FirstStart(error)) => return Err(Failure::new(not_started(&error), error)),
        Err(error @ GuardError::Stdio(_)) => return Err(Failure::other(error)),
    };
    match signal_code.unwrap_or(servers_code) {
        0 => Ok(()),
        code => Err(Failure::quiet(code)),
    }
}

fn not_started(error: &StartError) -> u8 {
    match error {
        StartError::Pipe(_) => exit::RUN_FAILED,
        StartError::Spawn(error) => exit::not_started(error),
    }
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
