//! `unwedge guard`: turns its flags into the relay's options, and the outcome into an exit code.

use std::ffi::OsString;
use std::time::Duration;

use unwedge_cli_common::limits::parse_memory;
use unwedge_cli_common::signals::StopSignals;
use unwedge_mcp::budget::Budget;
use unwedge_mcp::relay::{self, GuardError, LastServer, Options, StartError};
use unwedge_mcp::secrets::Secrets;
use unwedge_tokio::{Command, Keep, parse_duration};

use super::program::{DaemonFate, command_of};
use crate::exit::{self, Failure};
use crate::flags;
use crate::output::stderr;

const AFTER_HELP: &str = "\
Put it before a server's command in your client's config. The server gets our whole environment.
Each timeout can be `none`. By default, --timeout and --startup-timeout follow the client: 55s for
opencode, 290s for Codex, 590s for Gemini CLI, 10m for Claude Code, and 2m for any other.

Examples:
  unwedge guard -- npx -y @modelcontextprotocol/server-filesystem ~/notes
  unwedge guard --timeout 10m --max-memory 2GiB --result-budget 20kB -- uvx mcp-server-git";

/// The default of `--detached`. On other systems, the guard cannot find a server's daemons to kill them.
const DEFAULT_DETACHED: &str =
    if cfg!(any(target_os = "linux", target_os = "macos", windows)) { "kill" } else { "auto" };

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
    #[arg(long, value_name = "SIZE", value_parser = parse_memory, allow_hyphen_values = true)]
    max_answer: Option<u64>,
    /// Time from closing the server's stdin to SIGTERM, and from that to SIGKILL
    // Codex kills the guard 2 s after its SIGTERM. The default lets the server be gone before that.
    #[arg(long, value_name = "TIME", default_value = "1.5s", allow_hyphen_values = true)]
    #[arg(value_parser = parse_duration)]
    grace: Duration,
    /// Restart the server once its processes together hold more memory than this
    #[arg(long, value_name = "SIZE", value_parser = parse_memory, allow_hyphen_values = true)]
    max_memory: Option<u64>,
    /// What becomes of the server's daemons, such as a browser, when it ends
    #[arg(long, value_name = "FATE", default_value = DEFAULT_DETACHED, ignore_case = true)]
    detached: DaemonFate,
    /// The server and its arguments
    #[arg(value_name = "SERVER", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

pub async fn run(args: GuardArgs) -> Result<(), Failure> {
    let mut signals = StopSignals::listen().map_err(Failure::other)?;
    let options = Options {
        command: &|| args.server_command(),
        timeout: args.timeout,
        max_time: args.max_time,
        startup_timeout: args.startup_timeout,
        grace: args.grace,
        max_answer: args.max_answer,
        result_budget: args.result_budget,
        secrets: Secrets::of_this_process(&args.words),
        write_stderr: stderr::relay_or_drop,
    };

    // If a signal stops the guard, that decides the exit code, however the server then ends.
    let mut signal_exit_code = None;
    let stop = async { signal_exit_code = Some(exit::of_signal(signals.recv().await)) };
    let last_server = relay::serve(options, stop).await.map_err(to_failure)?;

    exit::with_code(signal_exit_code.map_or(exit_code(&last_server), i32::from))
}

/// A server that exited by itself passes on its own exit code. The second argument of `of_run` is
/// for a server that the guard had to stop: that is an error while serving, but normal at shutdown.
fn exit_code(last_server: &LastServer) -> i32 {
    match last_server {
        LastServer::EndedWhileServing(report) => exit::of_run(report, exit::ERROR),
        LastServer::EndedDuringShutdown(report) => exit::of_run(report, 0),
        LastServer::NotStarted(error) => start_exit_code(error).into(),
    }
}

fn start_exit_code(error: &StartError) -> u8 {
    match error {
        StartError::Pipe(_) => exit::RUN_FAILED,
        StartError::Spawn(error) => exit::not_started(error),
    }
}

fn to_failure(error: GuardError) -> Failure {
    match error {
        GuardError::FirstStart(error) => Failure::new(start_exit_code(&error), error),
        GuardError::Stdio(_) => Failure::other(error),
    }
}

impl GuardArgs {
    fn server_command(&self) -> Command {
        // The guard connects its own pipes to the server's stdin and stdout, so the run captures
        // only stderr. The guard passes that on as it comes, so the run need keep only the latest
        // part, and no more than our queue for stderr can take.
        let command = command_of(&self.words)
            .inherit_env()
            .no_timeout()
            .keep(Keep::Tail)
            .max_output(stderr::MAX_UNWRITTEN)
            .grace(self.grace)
            .detached(self.detached.into());
        match self.max_memory {
            Some(limit) => command.max_memory(limit),
            None => command,
        }
    }
}
