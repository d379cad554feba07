//! The command line, with a module for each subcommand.
//!
//! clap turns the doc comments of the argument types into `--help`, so those are written for users.
//!
//! Two of clap's settings recur. `allow_hyphen_values` lets a value such as `-5s` reach our parser,
//! which says that it cannot be negative, where clap would report an unknown flag.
//! `args_override_self` lets a flag be repeated, and the last one counts.

mod ask;
mod bridge;
mod broker;
mod cancel;
mod graph;
mod guard;
mod hook;
mod inbox;
mod list;
mod lock;
mod mcp;
mod one_shot;
mod program;
mod run;
mod serve;
mod setup;
#[cfg(unix)]
mod shell;
mod status;
mod tools;
mod why;

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use unwedge_tokio::{Place, Settings};

use crate::exit::{self, Failure};
use crate::output::log::{self, LogStyle};
use crate::output::{self, stderr, terminal};

/// Keeps AI agents from hanging: on each other, or on a tool.
#[derive(Debug, Parser)]
#[command(name = "unwedge", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    command: Subcommand,
    #[command(flatten)]
    place: PlaceFlags,
}

// With `defer`, clap builds only the flags of the subcommand that is used, which speeds up the start.
#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
enum Subcommand {
    /// Run a program, with limits on its time and output
    Run(Box<run::RunArgs>),
    /// Say what a process and its descendants are waiting for
    Why(why::WhyArgs),
    /// Stand in for the shell of an agent's built-in tool, so that its commands neither hang nor leak
    #[cfg(unix)]
    Shell(shell::ShellArgs),
    /// Stand in for an agent's shell. This needs Unix
    #[cfg(windows)]
    #[command(hide = true)]
    Shell(Ignored),
    /// Ask a session, and print its reply. An ask that would deadlock is refused at once
    Ask(ask::AskArgs),
    /// Send a session a message, without waiting
    Send(ask::SendArgs),
    /// Run a program while holding a lock, or one of several slots. A wait that would deadlock is refused at once
    Lock(lock::LockArgs),
    /// Be a session that runs a program for each message
    Serve(Box<serve::ServeArgs>),
    /// Answer the agents' asks yourself, and hear when one waits for permission
    Inbox(inbox::InboxArgs),
    /// End a session's asks and its waits for slots
    Cancel(cancel::CancelArgs),
    /// List the sessions, and what each is waiting for
    List(list::ListArgs),
    /// Show who waits for whom
    Graph(graph::GraphArgs),
    /// Show which broker is used and why, with its limits and counters
    Status(status::StatusArgs),
    /// Be an MCP server on stdio, with your own tools and asks between agents
    Mcp(Box<mcp::McpArgs>),
    /// Run a stdio MCP server so that it cannot hang its client, and restart it if it dies
    Guard(guard::GuardArgs),
    /// Set up Claude Code, Codex, Gemini CLI, opencode or pi, or print the config for that
    Setup(setup::SetupArgs),
    /// Be the hook that `setup` gives a client
    #[command(hide = true)]
    Hook(hook::HookArgs),
    /// Serve the Python or TypeScript package that has started this process
    #[command(hide = true)]
    Bridge(bridge::BridgeArgs),
    /// Work with the tool files that `mcp` serves
    #[command(subcommand)]
    Tools(tools::ToolsCommand),
    /// Run the broker in the foreground
    Broker(broker::BrokerArgs),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(unwedge completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[cfg(windows)]
#[derive(Debug, clap::Args)]
struct Ignored {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    _words: Vec<std::ffi::OsString>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Which broker")]
struct PlaceFlags {
    /// The broker's folder [env: UNWEDGE_DIR]
    #[arg(long, global = true, value_name = "FOLDER")]
    dir: Option<PathBuf>,
    /// Connect to this socket, and never start a broker [env: UNWEDGE_SOCKET]
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// See only the sessions of this scope [env: UNWEDGE_SCOPE, PI_INTERCOM_SCOPE_ID]
    #[arg(long, global = true, value_name = "NAME")]
    scope: Option<String>,
}

impl PlaceFlags {
    /// The environment's settings, with these flags on top.
    fn settings(self) -> Settings {
        let mut settings = Settings::from_env();
        if let Some(socket) = self.socket {
            settings = settings.with_place(Place::at_socket(socket));
        } else if let Some(folder) = self.dir {
            settings = settings.with_place(Place::in_folder(folder));
        }
        if let Some(scope) = self.scope {
            settings = settings.with_scope(scope);
        }
        settings
    }
}

impl Cli {
    /// Parses the process's arguments. On a usage error, and for `--help` and `--version`, it prints
    /// the text and returns the exit code in a `Failure`, even if that code is 0.
    pub fn from_env() -> Result<Self, Failure> {
        let cli = Self::try_parse().map_err(|error| print_parse_error(&error))?;

        // clap misses a conflict between a flag before the subcommand and one after it.
        if cli.place.dir.is_some() && cli.place.socket.is_some() {
            let message = "--dir cannot be used with --socket";
            let error = Self::command().error(ErrorKind::ArgumentConflict, message);
            return Err(print_parse_error(&error));
        }
        Ok(cli)
    }

    pub fn run(self) -> Result<(), Failure> {
        let settings = self.place.settings();
        match self.command {
            // These two log nothing, as their stderr goes to an agent.
            #[cfg(unix)]
            Subcommand::Shell(args) => return shell::run(&args, &settings),
            #[cfg(windows)]
            Subcommand::Shell(_) => {
                let cause = "`unwedge shell` needs Unix; `unwedge run` bounds a command here";
                return Err(Failure::new(exit::RUN_FAILED, cause));
            }
            Subcommand::Hook(args) => {
                hook::run(&args, &settings);
                return Ok(());
            }
            Subcommand::Broker(_) => log::install(LogStyle::Broker),
            _ => log::install(LogStyle::Command),
        }
        crate::block_on(self.command.run(settings))
    }
}

impl Subcommand {
    async fn run(self, settings: Settings) -> Result<(), Failure> {
        match self {
            Subcommand::Shell(_) | Subcommand::Hook(_) => unreachable!("`Cli::run` has run these"),
            Subcommand::Inbox(args) => inbox::run(args, &settings).await,
            Subcommand::Cancel(args) => cancel::run(args, &settings).await,
            Subcommand::Run(args) => run::run(*args, &settings).await,
            Subcommand::Why(args) => why::run(args).await,
            Subcommand::Ask(args) => ask::ask(args, &settings).await,
            Subcommand::Send(args) => ask::send(args, &settings).await,
            Subcommand::Lock(args) => lock::run(args, &settings).await,
            Subcommand::Serve(args) => serve::run(*args, &settings).await,
            Subcommand::List(args) => list::run(args, &settings).await,
            Subcommand::Graph(args) => graph::run(args, &settings).await,
            Subcommand::Status(args) => status::run(args, &settings).await,
            Subcommand::Mcp(args) => mcp::run(*args, &settings).await,
            Subcommand::Guard(args) => guard::run(args).await,
            Subcommand::Tools(command) => tools::run(command).await,
            Subcommand::Setup(args) => setup::run(&args, &settings).await,
            Subcommand::Bridge(args) => bridge::run(&args).await,
            Subcommand::Broker(args) => broker::run(args, &settings).await,
            Subcommand::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "unwedge", &mut script);
                output::print(script)
            }
        }
    }
}

/// Prints a usage error, or the text for `--help` or `--version`, which clap also gives as an error.
fn print_parse_error(error: &clap::Error) -> Failure {
    let is_usage_error = error.use_stderr();
    let subcommand = attempted_subcommand();
    // To a client, a hook's code 2 means that the tool call is denied.
    if is_usage_error && subcommand.as_deref() == Some("hook") {
        return Failure::quiet(0);
    }
    if !is_usage_error {
        return match error.print() {
            Ok(()) => Failure::quiet(0),
            Err(error) => output::stdout_failure(error),
        };
    }

    if terminal::supports_styles(std::io::stderr()) {
        stderr::write(error.render().ansi().to_string());
    } else {
        stderr::write(error.render().to_string());
    }
    match subcommand.as_deref() {
        // These pass on their program's exit code, so they need one that a program is unlikely to have.
        Some("run" | "lock" | "shell") => Failure::quiet(exit::RUN_FAILED),
        _ => Failure::quiet(exit::USAGE),
    }
}

/// clap's error does not name the subcommand, so this parses again, and ignores the mistake.
fn attempted_subcommand() -> Option<String> {
    let matches = Cli::command().ignore_errors(true).try_get_matches().ok()?;
    matches.subcommand_name().map(String::from)
}
