//! `unwedge mcp`: starts the MCP server.
//!
//! MCP clients pass few environment variables on to their servers, so every setting has a flag.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use unwedge_cli_common::limits::parse_timeout;
use unwedge_cli_common::signals::StopSignals;
use unwedge_mcp::budget::Budget;
use unwedge_mcp::server::{self, Mode, Options, ParentCall, Wake};
use unwedge_mcp::tools::Source;
use unwedge_tokio::Settings;

use crate::exit::{self, Failure};
use crate::flags::{self, Limits};

const AFTER_HELP: &str = "\
Stdout carries only the protocol, and warnings go to stderr. The server ends with its stdin.

Examples:
  unwedge setup claude -- --as claude --tools ~/tools    # prints the client's config
  unwedge mcp --wake-command 'tmux send-keys -t \"$TMUX_PANE\" \"$(cat)\" Enter'
  unwedge mcp --tools ~/tools --timeout 9m --block 9m    # for a client that waits 10 minutes";

// These replace the help of two flags of `Limits`, whose defaults and meaning differ for tools.
const TIMEOUT_HELP: &str =
    "Stop a tool that sets no timeout after this long [default: 50s] [env: UNWEDGE_RUN_TIMEOUT]";
const MAX_OUTPUT_HELP: &str = "Keep this much of each stream, unless the tool sets a cap [default: 1MiB] [env: UNWEDGE_MAX_OUTPUT]";

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP, args_override_self = true)]
#[command(mut_arg("timeout", |arg| arg.help(TIMEOUT_HELP)))]
#[command(mut_arg("max_output", |arg| arg.help(MAX_OUTPUT_HELP)))]
pub struct McpArgs {
    /// A folder of .json and .toml tool files, or one file. Changes take effect at once
    #[arg(long, value_name = "PATH")]
    tools: Option<PathBuf>,
    /// The session's name [default: the working folder's name, with an ending that is the same after a restart]
    #[arg(long = "as", value_name = "NAME", value_parser = flags::name)]
    name: Option<String>,
    /// Let the model add and remove tools in the folder, and so run any command as you
    #[arg(long, requires = "tools")]
    allow_register: bool,
    /// How long ask and wait block, a call may queue, and in model mode a tool runs before it goes on in the background. Keep it below the client's timeout
    #[arg(long, value_name = "TIME", default_value = "50s", allow_hyphen_values = true)]
    #[arg(value_parser = parse_timeout)]
    block: Duration,
    /// How long an ask stays open [default: 10m] [env: UNWEDGE_ASK_TIMEOUT, PI_INTERCOM_ASK_TIMEOUT_MS]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, allow_hyphen_values = true)]
    ask_timeout: Option<Duration>,
    /// Whom the results are for
    #[arg(long, default_value = "auto", ignore_case = true)]
    mode: ModeFlag,
    /// The most that one result for a model holds
    #[arg(long, value_name = "SIZE", default_value = "10000", allow_hyphen_values = true)]
    #[arg(value_parser = Budget::parse)]
    result_budget: Budget,
    /// Start a turn in an idle Claude Code or Codex when something comes for it, which costs tokens
    #[arg(long)]
    wake: bool,
    /// Wake any other client by running this with bash -c, with a wake-up line on its stdin
    #[arg(long, value_name = "CODE")]
    wake_command: Option<String>,
    /// Do not count the tool or handler that has started this agent as waiting for it
    #[arg(long)]
    no_parent: bool,
    /// Where windows share this server, one that has made no call for this long leaves the list
    #[arg(long, value_name = "TIME", default_value = "1h", allow_hyphen_values = true)]
    #[arg(value_parser = parse_timeout)]
    forget_after: Duration,
    /// How many tools run at once. Further calls queue
    #[arg(long, value_name = "COUNT", default_value = "16", allow_hyphen_values = true)]
    #[arg(value_parser = parse_count, help_heading = "Running tools")]
    concurrency: NonZeroU16,
    #[command(flatten, next_help_heading = "Running tools")]
    limits: Limits,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum ModeFlag {
    /// model for Claude Code, Codex, Gemini CLI and opencode, and raw for other clients
    Auto,
    /// Clean text within the budget, and slow tools go on in the background
    Model,
    /// Whole and unchanged, for programs
    Raw,
}

pub async fn run(args: McpArgs, settings: &Settings) -> Result<(), Failure> {
    let mut stop = StopSignals::listen().map_err(Failure::other)?;

    let source = args.tools.as_deref().map(Source::new);
    if args.allow_register && source.as_ref().is_some_and(|source| source.path().is_file()) {
        return Err(Failure::new(exit::USAGE, "--allow-register needs a folder for --tools"));
    }

    let options = Options {
        settings: settings.clone(),
        name: args.name,
        allow_register: args.allow_register,
        block: args.block,
        ask_timeout: args.ask_timeout,
        mode: match args.mode {
            ModeFlag::Auto => Mode::Auto,
            ModeFlag::Model => Mode::Model,
            ModeFlag::Raw => Mode::Raw,
        },
        budget: args.result_budget,
        wake: Wake { natively: args.wake, command: args.wake_command },
        parent: if args.no_parent { ParentCall::None } else { ParentCall::Inherited },
        forget_after: args.forget_after,
        concurrency: args.concurrency,
        limits: args.limits.into(),
    };
    server::serve(source, options, stop.recv()).await.map_err(Failure::other)
}

fn parse_count(text: &str) -> Result<NonZeroU16, &'static str> {
    text.trim().parse().map_err(|_| "it must be a whole number from 1 to 65535; try 16")
}
